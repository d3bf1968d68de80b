"""Adds what a script needs for Weights & Biases to a submission's settings."""

import configparser
import logging
import os
from dataclasses import replace
from pathlib import Path

from cloudrl.compute.queues.base import Queue
from cloudrl.compute.queues.secrets import WANDB_KEY, wandb_key
from cloudrl.core.errors import Refused
from cloudrl.core.records import RUN_ID, Settings
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.project import Project
from cloudrl.spec.text_file import read_text

log = logging.getLogger(__name__)

_NEEDS_NO_KEY = ("offline", "dryrun", "disabled")

# Only these, since variables are stored and a file may hold a key as well.
_SAVED_KEYS = ("mode", "base_url", "project", "entity", "organization")


def with_variables(settings: Settings, experiment: Experiment, root: Path) -> Settings:
    """Adds W&B's variables, and where to find its key."""
    if WANDB_KEY in experiment.env or any(WANDB_KEY in v.env for v in experiment.variants.values()):
        raise Refused(f"Variables are stored, so give {WANDB_KEY} with --secret, not --env.")
    variables = _variables(experiment, _saved_variables(root), settings.commit)
    env = dict(settings.env)
    if env.get(RUN_ID, experiment.wandb_fixed_id):
        variables["WANDB_RESUME"] = "allow"
    else:
        env.pop(RUN_ID, None)  # W&B refuses an empty one
    file = experiment.wandb_key_file and str(root / os.path.expanduser(experiment.wandb_key_file))
    return replace(settings, env=env, wandb=variables, wandb_key_file=file)


def with_wandb(
    settings: Settings, experiment: Experiment, root: Path, queue: Queue, script_logs: bool = False
) -> Settings:
    """Adds W&B's variables, and its key if runs need it, as they do when the `script_logs`."""
    settings = with_variables(settings, experiment, root)
    has_key, file = bool(wandb_key(settings)), settings.wandb_key_file
    mode = experiment.env.get("WANDB_MODE") or settings.wandb.get("WANDB_MODE")
    is_wanted = experiment.wandb_project or experiment.wandb_entity or experiment.wandb_mode or file
    is_needed = is_wanted and mode not in _NEEDS_NO_KEY
    is_local = queue.can.environment == "submitter"
    can_log_in = has_key or (is_local and "WANDB_IDENTITY_TOKEN_FILE" in os.environ)
    if is_needed and not can_log_in and queue.can.passes_secrets:
        raise Refused(
            f"There is no W&B login here. Run `wandb login`, export {WANDB_KEY}, "
            "or add --wandb-mode offline."
        )
    chose_offline = mode in _NEEDS_NO_KEY and (
        experiment.wandb_mode or _saved_variables(root).get("WANDB_MODE") in _NEEDS_NO_KEY
    )
    if is_local:  # the run can read the key in any case, so it must be hidden in its log
        is_passed = True
    elif mode == "disabled" or chose_offline or not queue.can.passes_secrets:
        is_passed = False
    else:
        is_passed = bool(is_wanted or script_logs or queue.takes_found_secrets)
    if not (has_key and is_passed) or WANDB_KEY in settings.secrets:
        return settings
    found = [] if is_needed else [WANDB_KEY]
    return replace(settings, secrets=[*settings.secrets, WANDB_KEY], found_secrets=found)


def with_resumers_key(settings: Settings, project: Project, queue: Queue) -> Settings:
    """Passes on the W&B key of whoever resumes, or drops an optional key if they have none."""
    is_local = queue.can.environment == "submitter"
    file = settings.wandb_key_file
    if file and not os.path.exists(file):
        moved = project.moved_here(Path(file))
        instead = moved or "your own W&B login, if you have one,"
        log.warning("There is no %s here, so %s is used.", file, instead)
        settings = replace(settings, wandb_key_file=str(moved) if moved else None)
    is_demanded = WANDB_KEY in settings.secrets and WANDB_KEY not in settings.found_secrets
    if is_demanded or not (is_local or WANDB_KEY in settings.found_secrets):
        return settings
    secrets = [name for name in settings.secrets if name != WANDB_KEY]
    if wandb_key(settings):
        secrets.append(WANDB_KEY)
    elif WANDB_KEY in settings.secrets:
        log.warning(
            "The submitter's W&B key was passed on, and there is none here, so these runs get "
            "none. If the script logs to W&B, run `wandb login` first."
        )
    return replace(settings, secrets=secrets, found_secrets=[WANDB_KEY])


def use_typed_key(key: str) -> None:
    """Takes a key that another launcher's flag gave as this process's own."""
    log.warning(
        "A command line is no place for a key: others can see it, and your shell remembers it. "
        "Use `wandb login` or --wandb-key-file."
    )
    os.environ[WANDB_KEY] = key  # where secrets are looked up


def key_notice(settings: Settings, queue: Queue, verb: str) -> str | None:
    """Returns a notice that the W&B key is passed to the runs, or None if it is not."""
    if WANDB_KEY not in settings.secrets:
        return None
    notice = f"Your W&B key {verb} passed on to the runs on {queue.name}, as a secret."
    if queue.can.environment != "submitter" and WANDB_KEY in settings.found_secrets:
        notice += " Submit with --wandb-mode offline to keep it here."
    return notice


def _variables(experiment: Experiment, saved: dict[str, str], commit: str | None) -> dict[str, str]:
    """Picks each variable from the flags, or else the environment, or else W&B's files."""
    tags = [*os.environ.get("WANDB_TAGS", "").split(","), *experiment.wandb_tags]
    tags += [f"git-{commit[:7]}"] if commit else []
    flags = {
        "WANDB_PROJECT": experiment.wandb_project,
        "WANDB_ENTITY": experiment.wandb_entity,
        "WANDB_ORGANIZATION": None,
        "WANDB_MODE": experiment.wandb_mode,
        "WANDB_BASE_URL": None,
        "WANDB_TAGS": ",".join(dict.fromkeys(filter(None, tags))),
    }
    chosen = {name: flag or os.environ.get(name) or saved.get(name) for name, flag in flags.items()}
    return {name: value for name, value in chosen.items() if value}


def _saved_variables(root: Path) -> dict[str, str]:
    """Reads the user's settings and then the project's as variables, as a run sees neither file."""
    config = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    workspace = root / (".wandb" if (root / ".wandb").exists() else "wandb")
    saved = _read_saved(config / "settings") | _read_saved(workspace / "settings")
    return {f"WANDB_{key.upper()}": saved[key] for key in _SAVED_KEYS if saved.get(key)}


def _read_saved(file: Path) -> dict[str, str]:
    """Reads a file that `wandb offline`, `wandb init` or `wandb login --host` wrote."""
    if not os.path.isfile(file):
        return {}
    parser = configparser.ConfigParser()
    try:
        parser.read_string(read_text(file))
        return dict(parser["default"]) if "default" in parser else {}
    except (configparser.Error, Refused):
        # Its own message may quote a key.
        log.warning("%s cannot be read as W&B's settings, so it is ignored, as W&B does.", file)
        return {}
