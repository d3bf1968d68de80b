"""Reads the points that a run is scored by."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.model.returns import return_metric
from cloudrl.state.history import history
from cloudrl.state.status import RunStatus
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged

_REACHED = re.compile(r"reached ((.+?) [<>]=? [^\s;]+)")


def with_points(run: ScoredRun, files: RunFiles, metric: str) -> ScoredRun:
    """Give a run its points of this metric, or the reason why it is left out."""
    status = run.status
    if status.state != "succeeded":
        why = f"{status.state} ({status.reason})" if status.reason else status.state
        return replace(run, left_out=why, failed=status.state in ("failed", "timed_out"))
    try:
        series = history(files, status.attempts, metric)
    except Damaged as error:
        return replace(run, left_out=str(error))
    points = np.array([(p.step, p.value) for each in series.values() for p in each], float)
    if not len(points):
        return replace(run, left_out=f"it wrote no {metric}", failed=True)
    rule = _REACHED.match(status.reason or "")
    is_on_metric = rule and (
        rule[2] == metric or rule[2] in series or bare_name(metric, [rule[2]], status, files)
    )
    return replace(
        run,
        points=points[np.argsort(points[:, 0], kind="stable")].T,
        writers=() if metric in series else tuple(series),
        stopped_by=rule[1] if rule and is_on_metric else None,
    )


def guessed_return(status: RunStatus, files: RunFiles) -> str | None:
    """Guess a run's return metric, without choosing between two writers that log it."""
    guess = return_metric(status.metrics)
    return guess and (bare_name(guess, status.metrics, status, files) or guess)


def bare_name(metric: str, tags: Iterable[str], status: RunStatus, files: RunFiles) -> str | None:
    """Find the tag that several writers log in this run, of which `metric` is one's share."""
    try:
        tags = (tag for tag in tags if metric.endswith(f"/{tag}"))
        return next((tag for tag in tags if metric in history(files, status.attempts, tag)), None)
    except Damaged:
        return None  # `with_points` reports it
