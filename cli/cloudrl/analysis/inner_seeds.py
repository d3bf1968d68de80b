"""Lets one run count as the several seeds that it trained, as with JAX's `vmap`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.statistics import Objection
from cloudrl.core.group_by import group_by
from cloudrl.spec.report_settings import SEED_MARK

_UNLIKELY = 0.01
_LOOKS_NUMBERED = re.compile(r"(?<![a-z])(seed[-_=/]?)\d+", re.IGNORECASE)

ONE_AGENT = Objection(
    "the `seed`s within a run are more alike than those of different runs, as if of one agent",
    "If they are, give --inner-seeds none. If each is trained apart, give --inner-seeds field.",
)


def each_seed(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    """Replaces runs with their inner seeds. One without a score loses as many as its siblings have.

    A search and rounds plan their looks in runs, so theirs stay whole, with the mean of the seeds.
    """
    runs = [replace(r, inner=()) if r.inner and _is_planned(r) else r for r in runs]
    if not any(run.inner for run in runs):
        return runs

    def key(run: ScoredRun) -> str:
        return json.dumps(run.traits, sort_keys=True)

    usual = {key(run): run.inner for run in sorted(runs, key=lambda run: len(run.inner))}
    found: list[ScoredRun] = []
    for run in runs:
        lost = usual[key(run)] if run.points is None or run.left_out else ()
        seeds = [replace(run, inner_seed=each.inner_seed) for each in lost]
        seeds = seeds or [replace(it, software=run.software, metric=run.metric) for it in run.inner]
        found += seeds or [run]
    return found


def _is_planned(run: ScoredRun) -> bool:
    return bool(run.status.role or run.settings.rounds)


def to_one_agent(runs: Sequence[ScoredRun]) -> Objection | None:
    """Objects if seeds that nobody vouched for vary less within runs than between them."""
    guessed = (run for run in runs if run.inner_seed and not run.are_seeds_stated)
    by_run = group_by((run for run in guessed if run.score is not None), lambda run: run.status.id)
    scores = [np.array([run.score for run in own], float) for own in by_run.values()]
    count, groups = sum(map(len, scores)), len(scores)
    if not 1 < groups < count:
        return None
    from scipy.special import fdtri  # type: ignore[import-untyped]

    within = sum(each.var() * len(each) for each in scores)
    between = np.concatenate(scores).var() * count - within
    limit = fdtri(groups - 1, count - groups, 1 - _UNLIKELY)
    differ = len({each.mean() for each in scores}) > 1
    is_clustered = between / (groups - 1) > limit * within / (count - groups)
    return ONE_AGENT if differ and is_clustered else None


def inner_seed_notes(runs: Sequence[ScoredRun], metric: str, setting: str | None) -> Iterator[str]:
    if not runs:
        return
    if any(run.inner_seed and not run.are_seeds_stated for run in runs):
        yield (
            "Each value of a run's `seed` field counts as a seed that was trained apart. If they "
            "only evaluate one agent, give --inner-seeds none."
        )
    elif not setting and (match := _LOOKS_NUMBERED.search(metric)):
        yield (
            f"If each run trains several seeds, --inner-seeds '{match[1]}{SEED_MARK}' counts each."
        )
    elif setting not in (None, "none") and not any(r.inner_seed or _is_planned(r) for r in runs):
        yield f"`inner_seeds: {setting}` finds no seeds in {metric}."
