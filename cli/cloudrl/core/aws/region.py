"""Decides which AWS region a command means, of the several places that can name one."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from cloudrl.core.aws.clients import profile_region

log = logging.getLogger(__name__)

DESTROYED = "destroyed"  # a file in the folder of a stack that has been destroyed
_FLAG, _KEY, _RECORDED = "--region", "the `region` key", "the experiment's last submission"


@dataclass(frozen=True)
class RegionChoice:
    """The region of one command and experiment. It is passed to whatever may reach AWS.

    The machine's defaults are only read when `name` is, so a local command never imports boto3.
    """

    flag: str | None = None
    key: str | None = None  # of the experiment file
    recorded: str | None = None  # where this folder last submitted the experiment

    @cached_property
    def name(self) -> str | None:
        """The region from the strongest source. Reading it warns of a source that disagrees."""
        if not self._sources:
            return None
        (source, region), *others = self._sources.items()
        if source in (_FLAG, _KEY):  # which are there to beat the defaults
            others = [each for each in others if each[0] == _RECORDED]
        if rivals := [f"{other} says {named}" for other, named in others if named != region]:
            _warn_once(
                f"Using the region {region}, from {source}, although {' and '.join(rivals)}. "
                "Settle it with --region, or `region:` in cloudrl.yaml."
            )
        return region

    def no_stack(self) -> str:
        """Says that the region has no stack. It advises making one only if the region is sure."""
        source, region = next(iter(self._sources.items()))
        said = f"There is no stack in {region}, the region from {source}."
        if source in (_FLAG, _KEY) and _last_deployed() in (None, region):
            return f"{said} `cloudrl infra up --region {region}` makes one."
        others = sorted(set(self._sources.values()) - {region})
        return f"{said} If yours is elsewhere, give --region {others[-1] if others else 'REGION'}."

    @cached_property
    def _sources(self) -> dict[str, str]:
        """Each place that names a region, the strongest first."""
        boto = "AWS_DEFAULT_REGION" if os.environ.get("AWS_DEFAULT_REGION") else "your AWS profile"
        found = {
            _FLAG: self.flag,
            _KEY: self.key,
            _RECORDED: self.recorded,
            boto: profile_region(),
            "AWS_REGION": os.environ.get("AWS_REGION"),
            "the last `cloudrl infra up`": _last_deployed(),
        }
        return {source: region for source, region in found.items() if region}


def stacks_folder() -> Path:
    """Returns the folder in which `infra up` keeps ACCOUNT/REGION/STACK for each stack."""
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(home, "cloudrl")


def _last_deployed() -> str | None:
    saved = stacks_folder().glob("*/*/*/settings.json")
    standing = [file for file in saved if not file.with_name(DESTROYED).exists()]
    return max(standing, key=os.path.getmtime).parents[1].name if standing else None


@lru_cache(maxsize=None)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
