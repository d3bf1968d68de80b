"""Builds sbatch's options and script for a plan's job arrays."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from cloudrl.compute.queues import packing
from cloudrl.core.exit_codes import CANNOT_WORK
from cloudrl.core.records import Settings

_STAGING = 300  # seconds that a job may need beyond its runs' own
_STORING = 20  # and between a run's grace period and the end
_UNSEAL = "cloudrl.compute.queues.sealing:print_exports"
# Not `set -e`, which the files that such lines source are seldom written for.
_STOP_AT_FAILURE = (
    "trap '((${#BASH_SOURCE[@]} > 1)) || "
    f'{{ echo "cloudrl: a setup line failed: $BASH_COMMAND"; exit {CANNOT_WORK}; }}\' ERR'
)


def job_name(label: str, plan_id: str, first: int) -> str:
    """Names the array that starts at a plan's job `first`, so that its jobs can be found again."""
    return f"{label}.{plan_id}.{first}"


def minutes_needed(settings: Settings) -> int:
    """Returns the minutes in which a job surely ends, with every retry."""
    attempt = (settings.timeout or 0) + settings.grace
    return math.ceil((attempt * (settings.retries + 1) + _STAGING) / 60)


def resources(
    settings: Settings, count: int, minutes: int | None, given: Mapping[str, str]
) -> dict[str, str]:
    """Builds the options that size a job for `count` runs. The user's `given` ones prevail."""
    needs = packing.needs(settings, count)
    # With no --ntasks, since Lightning then leaves it to Slurm to start its processes.
    options = {"nodes": str(settings.node_count), "export": "ALL"}
    if "cpus-per-gpu" not in given:
        options["cpus-per-task"] = str(needs.vcpus)
    if needs.memory and not any(name.startswith("mem-per-") for name in given):
        options["mem"] = f"{needs.memory}M"
    if minutes:
        options["time"] = str(minutes)
        # Slurm does not requeue a job at its limit, so the runner is told in time to do that.
        options["signal"] = f"B:TERM@{min(math.ceil(settings.grace) + _STORING, minutes * 15)}"
    options |= given
    if needs.gpus and not names_gpus(given):
        options["gres"] = ",".join(filter(None, [given.get("gres"), f"gpu:{needs.gpus}"]))
    return options | {"requeue": ""}


def names_gpus(options: Mapping[str, str]) -> bool:
    return "gpu" in options.get("gres", "") or any(name.startswith("gpus") for name in options)


def array(size: int, at_once: int | None) -> str:
    return f"0-{size - 1}" + (f"%{at_once}" if at_once and at_once < size else "")


def sbatch(options: Mapping[str, str]) -> list[str]:
    """Builds the command. Options go here and not in the script, where SBATCH_* would beat them."""
    return [
        "sbatch",
        *(f"--{name}={text}" if text else f"--{name}" for name, text in options.items()),
    ]


def script(setup: Sequence[str], job: dict[str, Any], python: str, bootstrap: str) -> str:
    """Returns the job's script. It holds no parameter or secret: those are in the store."""
    lines = [
        "#!/bin/bash",
        *(_unsealing(job, python, bootstrap) if job.get("key") else []),
        *([_STOP_AT_FAILURE, *setup, "trap - ERR"] if setup else []),
        f"export CLOUDRL_JOB={shlex.quote(json.dumps(job))}",
        f"exec {shlex.join([python, bootstrap])}",  # so that Slurm's signals reach the runner
    ]
    return "\n".join(lines) + "\n"


def _unsealing(job: dict[str, Any], python: str, bootstrap: str) -> list[str]:
    variable = shlex.quote(json.dumps(job | {"entry": _UNSEAL}))
    command = shlex.join([python, "-I", "-S", bootstrap])  # so that nothing else prints
    return [
        f"cloudrl_exports=$(CLOUDRL_JOB={variable} {command}) || exit",
        'eval "$cloudrl_exports"; unset cloudrl_exports',
    ]
