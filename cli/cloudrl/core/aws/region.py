"""Which region a command means, of the several places that can name one."""

from __future__ import annotations

import logging
import os
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

log = logging.getLogger(__name__)

FLAG, KEY, RECORDED = "--region", "the `region` key", "the experiment's last submission"
DESTROYED = "destroyed"  # a file in the folder of a stack that is no more

_preferred: ContextVar[dict[str, str]] = ContextVar("preferred regions")


def prefer(source: str, region: str | None) -> None:
    """Notes what `FLAG`, `KEY` or `RECORDED` says, for the rest of this call of the API."""
    if region:
        _preferred.set({**_preferred.get({}), source: region})


def forget_experiment() -> None:
    """Drops what one experiment's file and record said, before the next is looked at."""
    _preferred.set({key: value for key, value in _preferred.get({}).items() if key == FLAG})


def stacks_folder() -> Path:
    """Locates what `infra up` keeps: a folder ACCOUNT/REGION/STACK for each stack."""
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(home, "cloudrl")


def sources(configured: str | None) -> dict[str, str]:
    """Lists each place that names a region, the strongest first. `configured` is boto3's word."""
    preferred = _preferred.get({})
    botos = "AWS_DEFAULT_REGION" if os.environ.get("AWS_DEFAULT_REGION") else "your AWS profile"
    found = {
        **{source: preferred.get(source) for source in (FLAG, KEY, RECORDED)},
        botos: configured,
        "AWS_REGION": os.environ.get("AWS_REGION"),
        "the last `cloudrl infra up`": _remembered(),
    }
    return {source: region for source, region in found.items() if region}


def choose(configured: str | None) -> str | None:
    """Picks the region, and warns of a place that names another."""
    found = sources(configured)
    if not found:
        return None
    (source, region), *others = found.items()
    if source in (FLAG, KEY):  # which are there to beat the defaults
        others = [each for each in others if each[0] == RECORDED]
    if rivals := [f"{other} says {named}" for other, named in others if named != region]:
        _warn_once(
            f"Using the region {region}, from {source}, although {' and '.join(rivals)}. "
            "Settle it with --region, or `region:` in cloudrl.yaml."
        )
    return region


def no_stack(configured: str | None) -> str:
    """Says that the region has no stack. It advises making one only if the region is sure."""
    found = sources(configured)
    source, region = next(iter(found.items()))
    said = f"There is no stack in {region}, the region from {source}."
    if source in (FLAG, KEY) and _remembered() in (None, region):
        return f"{said} `cloudrl infra up --region {region}` makes one."
    others = sorted(set(found.values()) - {region})
    return f"{said} If yours is elsewhere, give --region {others[-1] if others else 'REGION'}."


def _remembered() -> str | None:
    saved = stacks_folder().glob("*/*/*/settings.json")
    standing = [file for file in saved if not file.with_name(DESTROYED).exists()]
    return max(standing, key=os.path.getmtime).parents[1].name if standing else None


@lru_cache(maxsize=None)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
