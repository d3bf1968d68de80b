"""Today's names for environments that Gymnasium has retired, or RLlib has moved."""

from __future__ import annotations

import re

import gymnasium

_OLD_EXAMPLES, _EXAMPLES = "ray.rllib.examples.env.", "ray.rllib.examples.envs.classes."


def moved(name: str) -> str:
    return name.replace(_OLD_EXAMPLES, _EXAMPLES, 1) if name.startswith(_OLD_EXAMPLES) else name


def successor(name: str) -> str | None:
    """Returns the next version that Gymnasium can make, if it has retired this one."""
    parts = re.fullmatch(r"(\w+)-v(\d+)", name)
    if not parts or _is_usable(name):
        return None
    later = (spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{parts[1]}-v"))
    versions = [spec.version or 0 for spec in later if _is_usable(spec.id) and _is_own(spec.id)]
    version = min((each for each in versions if each > int(parts[2])), default=None)
    return None if version is None else f"{parts[1]}-v{version}"


def _is_usable(name: str) -> bool:
    """The versions that needed mujoco-py are still listed, with a function that only raises."""
    spec = gymnasium.registry.get(name)
    return (
        spec is not None and getattr(spec.entry_point, "__name__", "") != "_raise_mujoco_py_error"
    )


def _is_own(name: str) -> bool:
    return str(gymnasium.registry[name].entry_point).startswith("gymnasium.")
