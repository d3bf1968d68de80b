"""Writes a stack as Terraform JSON."""

import json
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl_infra.account import Account
from cloudrl_infra.export.terraform import terraform_json
from cloudrl_infra.settings import Settings

_NOTICE = "Made by `cloudrl infra export`, which overwrites it. Put changes in an override file."


def export(settings: Settings, account: Account, folder: Path) -> Path:
    file = folder / "main.tf.json"
    if file.exists() and _NOTICE not in file.read_text(errors="replace"):
        raise Refused(f"{file} exists, and cloudrl did not write it. Name another folder.")
    document = {"//": _NOTICE, **terraform_json(settings, account)}
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document, indent=2) + "\n")
    return file
