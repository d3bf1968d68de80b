"""Expresses a run's resources in Ray's names and units, and checks them against the nodes."""

from __future__ import annotations

from cloudrl.core.records import Settings

AUTOSCALER_TIMEOUT = 1800  # how long runs that fit no node wait for one


def needs(settings: Settings) -> dict[str, float]:
    return {
        "CPU": settings.cpus or 1,
        "GPU": settings.gpus or 0,
        "memory": (settings.memory or 0) * 2**20,
    }


def fits(settings: Settings, node: dict[str, float]) -> bool:
    return all(node.get(name, 0) >= amount for name, amount in needs(settings).items())


def why_none_fits(settings: Settings, nodes: list[dict[str, float]]) -> str | None:
    """Returns why no node could hold a run even if it were idle, or None if one could."""
    if any(fits(settings, node) for node in nodes):
        return None
    kinds = "; ".join(sorted({_in_words(node) for node in nodes})[:5])
    return f"no node has {_in_words(needs(settings))} (they have {kinds})"


def _in_words(amounts: dict[str, float]) -> str:
    words = [f"{amounts.get('CPU', 0):g} CPUs"]
    if amounts.get("GPU"):
        words.append(f"{amounts['GPU']:g} GPUs")
    if amounts.get("memory"):
        words.append(f"{amounts['memory'] / 2**30:.4g} GiB")
    return ", ".join(words)
