"""Reads the files that `wandb offline`, `wandb init` and `wandb login --host` write."""

import configparser
import logging
import os
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.spec.text_file import read_text

log = logging.getLogger(__name__)

# Only these, since variables are stored and a file may hold a key as well.
_KEYS = ("mode", "base_url", "project", "entity", "organization")


def saved_variables(root: Path) -> dict[str, str]:
    """Reads the user's settings and then the project's as variables, as a run sees neither file."""
    config = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    workspace = root / (".wandb" if (root / ".wandb").exists() else "wandb")
    saved = _read(config / "settings") | _read(workspace / "settings")
    return {f"WANDB_{key.upper()}": saved[key] for key in _KEYS if saved.get(key)}


def _read(file: Path) -> dict[str, str]:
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
