"""Builds the variables that name and group a run in Weights & Biases."""

from __future__ import annotations

import hashlib
import json

from cloudrl.core.records import RUN_ID, Run
from cloudrl.runner.job import Job

_RESUME = "WANDB_RESUME"  # in the settings, it asks for one id over all attempts
NOT_INHERITED = (RUN_ID, _RESUME)  # a shell's id would put every seed into one W&B run
_LONGEST_NAME = 128


def variables(job: Job, run: Run, attempt: int) -> dict[str, str]:
    """Returns a run's W&B variables. It has an id only if asked, as W&B drops repeated steps."""
    settings = job.plan.settings
    values = (f"{key}={_spelled(run.params[key])}" for key in settings.axes if key in run.params)
    group = ",".join(filter(None, [job.records.name, run.variant, *values]))[:_LONGEST_NAME]
    seed = "" if run.seed is None else f",seed={run.seed}"
    chosen = {
        "WANDB_NAME": group[: _LONGEST_NAME - len(seed)] + seed,
        "WANDB_RUN_GROUP": group,
        # It would copy what the script prints into its own files, with no secret hidden.
        **({"WANDB_CONSOLE": "off"} if settings.secrets else {}),
        **settings.wandb,
        RUN_ID: _fixed_id(job, run, attempt) if _RESUME in settings.wandb else "",
    }
    return {name: value for name, value in chosen.items() if value}


def _fixed_id(job: Job, run: Run, attempt: int) -> str:
    # W&B never forgets an id, so the same run in another store, or a wiped one, needs its own.
    first = job.records.claimant(run, 1) if attempt > 1 else None
    origin = f"{first.submission if first else job.plan.id}/{run.key}"
    return hashlib.sha256(origin.encode()).hexdigest()[:16]


def _spelled(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
