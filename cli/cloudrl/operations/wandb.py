"""Adds what a script needs for Weights & Biases to a submission's settings."""

import os
from dataclasses import replace
from pathlib import Path

from cloudrl.errors import Refused
from cloudrl.experiment.spec import LOCAL, Experiment
from cloudrl.queues.secrets import WANDB_KEY, wandb_key
from cloudrl.store.records import Settings

_NEEDS_NO_KEY = ("offline", "disabled")


def with_wandb(settings: Settings, experiment: Experiment, root: Path) -> Settings:
    if WANDB_KEY in experiment.env:
        raise Refused(f"Variables are stored, so give {WANDB_KEY} with --secret, not --env.")
    tags = [*os.environ.get("WANDB_TAGS", "").split(","), *experiment.wandb_tags]
    tags += [f"git-{settings.commit[:7]}"] if settings.commit else []
    flags = {
        "WANDB_PROJECT": experiment.wandb_project,
        "WANDB_ENTITY": experiment.wandb_entity,
        "WANDB_MODE": experiment.wandb_mode,
        "WANDB_BASE_URL": None,
        "WANDB_TAGS": ",".join(dict.fromkeys(filter(None, tags))),
    }
    variables = {name: value or os.environ.get(name, "") for name, value in flags.items()}
    file = experiment.wandb_key_file and str(root / os.path.expanduser(experiment.wandb_key_file))
    has_key = bool(wandb_key(file))

    wants_wandb = experiment.wandb_project or experiment.wandb_entity or experiment.wandb_mode
    if wants_wandb and not has_key and variables["WANDB_MODE"] not in _NEEDS_NO_KEY:
        raise Refused(
            f"There is no W&B login here. Run `wandb login`, export {WANDB_KEY}, "
            "or add --wandb-mode offline."
        )
    # A local run can read the key in any case, so it must be hidden in its log.
    is_passed = experiment.queue == LOCAL or experiment.wandb_mode not in _NEEDS_NO_KEY
    return replace(
        settings,
        secrets=list(dict.fromkeys([*settings.secrets, *[WANDB_KEY] * (has_key and is_passed)])),
        wandb={name: value for name, value in variables.items() if value},
        wandb_key_file=file,
    )
