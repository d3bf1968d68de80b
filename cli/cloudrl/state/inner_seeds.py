"""Splits one metric of a run into the curves of the seeds that its rows name."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from cloudrl.core.metrics.points import Counted
from cloudrl.core.store.metrics import Source
from cloudrl.spec.report_settings import SEED_MARK

Rows = NDArray[np.float64]  # each row has a step, a value and a time


def names_by_seed(names: Iterable[str], pattern: str | None) -> dict[str, dict[str, str]]:
    """Groups the names that hold a pattern by the metric which is left, and then by their seed."""
    found: dict[str, dict[str, str]] = {}
    if pattern and SEED_MARK in pattern:
        form = re.compile(r"(\d+)".join(map(re.escape, pattern.split(SEED_MARK))))
        for name in names:
            if match := form.search(name):
                parts = name[: match.start()].rstrip("/"), name[match.end() :].lstrip("/")
                metric = "/".join(filter(None, parts)).strip("_-.") or name
                found.setdefault(metric, {})[match[1]] = name
    return found


def split(logs: Mapping[Source, tuple[Rows, Rows]], is_stated: bool) -> dict[str, Rows]:
    """Takes each log's rows with their seeds, in the order of the attempts.

    Unless it `is_stated` that there are several, the seeds must share steps and each have a curve.
    A seed for each episode does neither.
    """
    rows, seeds = (np.concatenate(each) for each in zip(*logs.values(), strict=True))
    sources = list(logs)
    origins = np.repeat(np.arange(len(sources)), [len(own) for own, _ in logs.values()])
    named = np.flatnonzero(~np.isnan(seeds))
    if not len(named) or not (is_stated or 2 * len(named) > len(seeds)):
        return {}
    order = named[np.argsort(seeds[named], kind="stable")]
    parts = np.split(order, np.flatnonzero(np.diff(seeds[order])) + 1)
    if not (is_stated or _share_steps(rows[:, 0], parts)):
        return {}
    found = {}
    for part in parts:
        own = {sources[n] for n in np.unique(origins[part])}
        if len({source.attempt for source in own}) < len({(s.attempt, s.writer) for s in own}):
            return {}  # two files log it for one seed, and may mean different things
        curve = rows[part]
        if any(issubclass(source.kind, Counted) for source in own):
            curve[:, 0] = np.arange(1, len(curve) + 1)
        found[f"{seeds[part[0]]:.17g}"] = _without_repeats(curve, origins[part])
    return found


def mean_curve(curves: Iterable[Rows]) -> Rows:
    rows = np.concatenate(list(curves))
    steps, where, counts = np.unique(rows[:, 0], return_inverse=True, return_counts=True)
    return np.column_stack([steps, *(np.bincount(where, each) / counts for each in rows.T[1:])])


def _share_steps(steps: Rows, parts: list[NDArray[np.intp]]) -> bool:
    if len(parts) < 2 or np.median(list(map(len, parts))) < 2:
        return False
    distinct = [np.unique(steps[part]) for part in parts]
    _, counts = np.unique(np.concatenate(distinct), return_counts=True)
    are_curves = np.median(list(map(len, distinct))) > 1
    return bool(are_curves and 2 * counts[counts > 1].sum() > counts.sum())


def _without_repeats(curve: Rows, origins: NDArray[np.intp]) -> Rows:
    """Drops the points that a later start of the script went over again."""
    steps = curve[:, 0]
    starts = np.flatnonzero((np.diff(steps) < 0) | (np.diff(origins) != 0)) + 1
    limits = np.full(len(steps), np.inf)
    limits[starts - 1] = steps[starts]
    return np.asarray(curve[steps < np.minimum.accumulate(limits[::-1])[::-1]])
