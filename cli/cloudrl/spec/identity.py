"""Computes a run's id. Stored runs are found by it, so what it hashes must never change."""

import hashlib
import json
from dataclasses import astuple, replace
from typing import Any

from cloudrl.core.records import Run
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.values import as_numbers


def identity(
    experiment: Experiment,
    params: dict[str, Any],
    seed: int | None,
    sample: int = 0,
    checkpoint: str | None = None,
) -> dict[str, Any]:
    return {
        "command": experiment.command,
        "env": experiment.env,
        "flag_style": experiment.flag_style,
        "inputs": experiment.inputs | ({"{checkpoint}": checkpoint} if checkpoint else {}),
        **({"mounts": experiment.mounts} if experiment.mounts else {}),
        "params": as_numbers(params),
        "sample": sample,
        "seed": seed,
        "stop": sorted({astuple(rule) for rule in experiment.stop_rules}),
    }


def run_id(identity: dict[str, Any]) -> str:
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode("ascii")).hexdigest()[:16]


def with_other_id(run: Run) -> Run:
    """Swaps a run's id for its second one, which tells apart values such as `3.1` and `3.10`."""
    return replace(run, id=f"{int(run.id, 16) ^ int(run_id(run.params), 16):016x}")
