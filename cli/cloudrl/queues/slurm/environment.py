"""Divides the submitter's variables into those that sbatch gets and those that are secret."""

from collections.abc import Mapping

from cloudrl.experiment.typed_secrets import TypedSecrets
from cloudrl.model.credentials import is_credential, is_plain
from cloudrl.model.records import Settings
from cloudrl.queues.secrets import available_secrets, secret_values
from cloudrl.queues.slurm.client import environment

TOKEN = "SLURM_JWT"  # with which sbatch itself signs in


def withheld(declared: Mapping[str, str]) -> dict[str, str]:
    """Picks the variables that are declared as secrets, look like one, or hold one."""
    inherited = environment()
    found = {k: v for k, v in inherited.items() if k in declared or is_credential(k, v)}
    telling = [value for value in (*declared.values(), *found.values()) if not is_plain(value)]
    # A secret may be a user's name, and sbatch needs the paths that have it.
    others = ((k, v) for k, v in inherited.items() if not v.startswith("/"))
    return found | {k: v for k, v in others if any(each in v for each in telling)}


def for_sbatch(settings: Settings) -> dict[str, str]:
    declared = dict.fromkeys(settings.secrets, "") | available_secrets(settings)
    declared |= TypedSecrets(settings.typed_secrets).values
    hidden = withheld(declared).keys() - {TOKEN}
    return {name: value for name, value in environment().items() if name not in hidden}


def for_sealing(settings: Settings, export: str) -> dict[str, str]:
    """Gives the declared secrets, and the others that sbatch's `--export` would have passed."""
    declared, named = secret_values(settings), export.split(",")
    is_all = "ALL" in map(str.upper, named)
    return {k: v for k, v in withheld(declared).items() if is_all or k in named} | declared
