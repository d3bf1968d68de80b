"""A study's runs, each of which reads the points that it is scored by."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.traits import reported_traits
from cloudrl.model.returns import return_metric
from cloudrl.state.history import history
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged

_REACHED = re.compile(r"reached ((.+?) [<>]=? [^\s;]+)")


class Member:
    def __init__(self, records: ExperimentStore, view: RunView, status: RunStatus) -> None:
        settings = view.plan.settings
        traits = {"experiment": records.name, **reported_traits(view.run, settings)}
        self.records = records
        self.files = RunFiles(records, view.run)
        self.run = ScoredRun(records.name, status, settings, traits)  # with no score yet
        self.is_evaluation = bool(view.run.checkpoint) and not settings.restore

    @cached_property
    def return_metric(self) -> str | None:
        """A guess at its return, which does not choose between two writers that log it."""
        guess = return_metric(self.run.status.metrics)
        return guess and (self.bare_name(guess, self.run.status.metrics) or guess)

    def with_points(self, metric: str) -> ScoredRun:
        """Give the run its points of this metric, or the reason why it is left out."""
        run, status = self.run, self.run.status
        if status.state != "succeeded":
            why = f"{status.state} ({status.reason})" if status.reason else status.state
            return replace(run, left_out=why, failed=status.state in ("failed", "timed_out"))
        try:
            series = history(self.files, status.attempts, metric)
        except Damaged as error:
            return replace(run, left_out=str(error))
        points = np.array([(p.step, p.value) for each in series.values() for p in each], float)
        if not len(points):
            return replace(run, left_out=f"it wrote no {metric}", failed=True)
        rule = _REACHED.match(status.reason or "")
        is_on_metric = rule and (rule[2] in (metric, *series) or self.bare_name(metric, [rule[2]]))
        return replace(
            run,
            points=points[np.argsort(points[:, 0], kind="stable")].T,
            writers=() if metric in series else tuple(series),
            stopped_by=rule[1] if rule and is_on_metric else None,
        )

    def bare_name(self, metric: str, tags: Iterable[str]) -> str | None:
        """Find the tag that several writers log in this run, of which `metric` is one's share."""
        files, attempts = self.files, self.run.status.attempts
        try:
            tags = (tag for tag in tags if metric.endswith(f"/{tag}"))
            return next((tag for tag in tags if metric in history(files, attempts, tag)), None)
        except Damaged:
            return None  # `with_points` reports it
