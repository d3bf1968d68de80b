"""Reads RLlib's experiments from YAML, a Python file or a URL, and picks those to train."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.integrations.rllib import program
from cloudrl.integrations.rllib.config import why_unavailable
from cloudrl.integrations.rllib.trials import variants
from cloudrl.spec.names import as_name
from cloudrl.spec.text_file import MOST_BYTES, read_text
from cloudrl.spec.yaml_file import read_yaml_1_1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PythonConfig:
    """A Python file with a `config`, which each run executes again."""

    path: Path
    name: str  # in the run's folder
    digest: str
    sizes: dict[str, Any] = field(default_factory=dict)  # the settings that decide its resources


@dataclass(frozen=True)
class RllibExperiment:
    """One experiment, in the keys of RLlib's YAML files."""

    name: str
    spec: dict[str, Any]
    script: PythonConfig | None = None


def fetch(source: str, folder: Path) -> Path:
    """Returns a file's path, downloading a URL into the folder first."""
    if "://" not in source:
        return Path(source)
    import http.client
    import urllib.request

    url = urlsplit(source)
    shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"  # the rest may hold a token
    if url.scheme not in ("http", "https") or "@" in url.netloc:
        raise Refused(f"Only plain http(s) URLs can be read. Download {shown}, and give its path.")
    try:
        with urllib.request.urlopen(source, timeout=30) as response:
            data = response.read(MOST_BYTES + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Refused(f"Cannot download {shown}: {error}. Check the URL.") from error
    if len(data) > MOST_BYTES or data.lstrip()[:14].lower() == b"<!doctype html":
        raise Refused(f"{shown} is no experiment file. Give the URL of the raw file.")
    path = folder / f"{PurePosixPath(url.path).stem or 'file'}{PurePosixPath(url.path).suffix}"
    path.write_bytes(data)
    return path


def read(path: Path, root: Path, python: str) -> list[RllibExperiment]:
    if path.suffix.lower() == ".py":
        return [_from_python(path, root, python)]
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise Refused(
            f"Cannot tell what '{path.name}' is. Its name must end in .yaml, .yml or .py."
        )
    experiments = read_yaml_1_1(path)
    if not (experiments and isinstance(experiments, dict)) or not all(
        isinstance(spec, dict) for spec in experiments.values()
    ):
        raise Refused(
            f"{path} must hold experiments by name, as in "
            "`cartpole: {run: PPO, env: CartPole-v1}`."
        )
    return [RllibExperiment(str(name), spec) for name, spec in experiments.items()]


def _from_python(path: Path, root: Path, python: str) -> RllibExperiment:
    digest = hashlib.sha256(read_text(path).encode()).hexdigest()
    path = path.resolve()
    try:
        described = program.ask(python, "describe", str(path), root, {})
    except program.NoAnswer as error:
        raise Refused(f"{path.name} cannot be used:\n{error}") from error
    inside = path.is_relative_to(root)
    name = str(path.relative_to(root)) if inside else f"{program.PACKAGE}/given/{path.name}"
    return RllibExperiment(
        path.stem, described["spec"], PythonConfig(path, name, digest, described["sizes"])
    )


def select(experiments: list[RllibExperiment], only: Sequence[str]) -> list[RllibExperiment]:
    """Returns the experiments that `only` names, or else all whose algorithm can be trained."""
    names = [written.name for written in experiments]
    known = {*names, *map(as_name, names)}
    for name in only:
        if name not in known:
            hint = did_you_mean(name, names) or f" It has {', '.join(names)}."
            raise Refused(f"--only: the file has no experiment '{name}'.{hint}")
    asked = [each for each in experiments if not only or {each.name, as_name(each.name)} & {*only}]
    reasons = {written.name: why for written in asked if (why := _obstacle(written))}
    if reasons and (only or len(reasons) == len(asked)):
        raise Refused("\n".join(f"{name}: {why}" for name, why in reasons.items()))
    for name, why in reasons.items():
        log.warning("%s is skipped. %s", name, why)
    return [written for written in asked if written.name not in reasons]


def _obstacle(written: RllibExperiment) -> str | None:
    if written.script:  # its algorithm may be the user's own, by any name
        return None
    runs = (run for run, _ in variants(written.spec.get("run"), ("run",)))
    return next(filter(None, map(why_unavailable, runs)), None)
