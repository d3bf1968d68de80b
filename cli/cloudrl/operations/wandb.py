"""Adds what a script needs for Weights & Biases to a submission's settings."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloudrl.errors import Refused
from cloudrl.experiment.spec import BATCH, LOCAL, Experiment
from cloudrl.queues.secrets import WANDB_KEY, wandb_key
from cloudrl.store.records import Settings

_NEEDS_NO_KEY = ("offline", "disabled")


def with_wandb(
    settings: Settings, experiment: Experiment, root: Path, queue: dict[str, Any]
) -> Settings:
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

    mode = experiment.env.get("WANDB_MODE") or variables["WANDB_MODE"]
    is_wanted = experiment.wandb_project or experiment.wandb_entity or experiment.wandb_mode or file
    is_local = experiment.queue == LOCAL
    can_log_in = has_key or (is_local and "WANDB_IDENTITY_TOKEN_FILE" in os.environ)
    if is_wanted and not can_log_in and mode not in _NEEDS_NO_KEY and queue["kind"] != "ray":
        raise Refused(
            f"There is no W&B login here. Run `wandb login`, export {WANDB_KEY}, "
            "or add --wandb-mode offline."
        )
    if is_local:  # the run can read the key in any case, so it must be hidden in its log
        is_passed = True
    elif mode == "disabled" or experiment.wandb_mode == "offline" or queue["kind"] == "ray":
        is_passed = False
    else:  # a queue made by other tools may have no right to secrets
        is_passed = bool(is_wanted or queue["kind"] != BATCH or queue.get("base"))
    return replace(
        settings,
        secrets=list(dict.fromkeys([*settings.secrets, *[WANDB_KEY] * (has_key and is_passed)])),
        wandb={name: value for name, value in variables.items() if value},
        wandb_key_file=file,
    )
