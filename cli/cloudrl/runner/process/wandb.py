"""The variables that give a run its place in Weights & Biases, should its script use that."""

from __future__ import annotations

import hashlib
import json

from cloudrl.model.records import RUN_ID, Run
from cloudrl.runner.job import Job

_LONGEST_NAME = 128


def variables(job: Job, run: Run, attempt: int) -> dict[str, str]:
    settings = job.plan.settings
    # W&B never forgets an id, so the same run in another store, or a wiped one, needs its own.
    first = job.records.claimant(run, 1) if attempt > 1 else None
    origin = f"{first.submission if first else job.plan.id}/{run.key}"
    values = (f"{key}={_spelled(run.params[key])}" for key in settings.axes if key in run.params)
    group = ",".join(filter(None, [job.records.name, run.variant, *values]))[:_LONGEST_NAME]
    seed = "" if run.seed is None else f",seed={run.seed}"
    chosen = {
        RUN_ID: hashlib.sha256(origin.encode()).hexdigest()[:16],
        "WANDB_RESUME": "allow",
        "WANDB_NAME": group[: _LONGEST_NAME - len(seed)] + seed,
        "WANDB_RUN_GROUP": group,
        # It would copy what the script prints into its own files, with no secret hidden.
        **({"WANDB_CONSOLE": "off"} if settings.secrets else {}),
        **settings.wandb,
    }
    if not chosen[RUN_ID]:
        del chosen[RUN_ID], chosen["WANDB_RESUME"]
    return chosen


def _spelled(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
