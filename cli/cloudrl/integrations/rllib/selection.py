"""Picks which of a file's experiments are trained."""

import logging
from collections.abc import Sequence

from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.integrations.rllib import grid
from cloudrl.integrations.rllib.algorithms import why_unavailable
from cloudrl.integrations.rllib.sources import RllibExperiment
from cloudrl.spec.names import as_name

log = logging.getLogger(__name__)


def select(experiments: list[RllibExperiment], only: Sequence[str]) -> list[RllibExperiment]:
    """Returns the experiments that `only` names, or else all whose algorithm can be trained."""
    names = [written.name for written in experiments]
    known = {*names, *map(as_name, names)}
    for name in only:
        if name not in known:
            hint = did_you_mean(name, names) or f" It has {', '.join(names)}."
            raise Refused(f"--only: the file has no experiment '{name}'.{hint}")
    asked = [each for each in experiments if not only or {each.name, as_name(each.name)} & {*only}]
    reasons = {written.name: why for written in asked if (why := _obstacle(written))}
    if reasons and (only or len(reasons) == len(asked)):
        raise Refused("\n".join(f"{name}: {why}" for name, why in reasons.items()))
    for name, why in reasons.items():
        log.warning("%s is skipped. %s", name, why)
    return [written for written in asked if written.name not in reasons]


def _obstacle(written: RllibExperiment) -> str | None:
    if written.script:  # its algorithm may be the user's own, by any name
        return None
    runs = (run for run, _ in grid.variants(written.spec.get("run"), ("run",)))
    return next(filter(None, map(why_unavailable, runs)), None)
