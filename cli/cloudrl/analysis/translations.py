"""Which fixes of cloudrl's RLlib trainer a run got, as `trainer/revision.py` records them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from cloudrl.core.records import Settings
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.root import Damaged
from cloudrl.integrations.rllib import program

_RECORD = "translation.json"


@dataclass(frozen=True)
class Translation:
    revision: int = 1  # which left no record
    fixes: dict[str, int] = field(default_factory=dict)  # that bore on it, each with its revision


def read_translation(files: RunFiles, attempts: int, settings: Settings) -> Translation | None:
    """Read a run's record. A run that cloudrl's trainer did not make has no translation."""
    if not program.is_in(settings.command):
        return None
    if (text := files.output(attempts, _RECORD)) is None:
        return Translation()
    try:
        record = json.loads(text)
        fixes = {subject: int(since) for subject, since in record["fixes"].items()}
        return Translation(int(record["revision"]), fixes)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Damaged(f"its {_RECORD} is damaged. Restore it from a checkpoint's") from error


def unshared_fixes(translations: Iterable[Translation | None]) -> list[str]:
    """Name the fixes that bore on one of these runs, and that another predates."""
    known = list(filter(None, translations))
    oldest = min((each.revision for each in known), default=0)
    return sorted({name for each in known for name, since in each.fixes.items() if since > oldest})
