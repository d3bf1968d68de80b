"""Reads RLlib's experiments from YAML, a Python file or a URL."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from cloudrl.core.errors import Refused
from cloudrl.integrations.rllib import program
from cloudrl.spec.text_file import MOST_BYTES, read_text
from cloudrl.spec.yaml_file import read_yaml_1_1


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
