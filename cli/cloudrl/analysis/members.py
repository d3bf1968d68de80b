"""A study's runs, each of which reads the points that it is scored by."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.traits import Traits, reported_traits
from cloudrl.analysis.translations import read_translation
from cloudrl.experiment.labels import VARIANT
from cloudrl.model.records import Run
from cloudrl.model.returns import return_metric
from cloudrl.state.feed import Rows, as_rows
from cloudrl.state.history import history, timed_history
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged

_REACHED = re.compile(r"reached ((.+?) [<>]=? [^\s;]+)")


class Member:
    def __init__(self, ledger: Ledger, view: RunView, status: RunStatus) -> None:
        records, run, settings = ledger.records, view.run, view.plan.settings

        def traits(run: Run) -> Traits:
            variant = {VARIANT: run.variant} if run.variant else {}
            return {**variant, "experiment": ledger.name, **reported_traits(run, settings)}

        base = None if run.base_params is None else traits(replace(run, params=run.base_params))
        report = ledger.report(view) if status.metrics else None
        self._stored, self._secondary = run, report.secondary if report else []
        self._feed = ledger.feeds.get(run.key)
        self.records = records
        self.files = RunFiles(records, run)
        self.run = ScoredRun(
            ledger.name,
            status,
            settings,
            traits(run),
            queue=view.plan.queue["name"],
            variant_env=run.env,
            base_traits=base,
        )
        self.is_evaluation = bool(run.checkpoint) and not settings.restore

    @cached_property
    def return_metric(self) -> str | None:
        """A guess at its return, which does not choose between two writers that log it."""
        guess = return_metric(self.run.status.metrics, self._secondary)
        return guess and (self.bare_name(guess, self.run.status.metrics) or guess)

    def with_points(self, metric: str, timed: bool = False) -> ScoredRun:
        """Give the run its points of this metric, or the reason why it is left out."""
        run, status = self.run, self.run.status
        if status.state != "succeeded":
            why = f"{status.state} ({status.reason})" if status.reason else status.state
            return replace(run, left_out=why, failed=status.state in ("failed", "timed_out"))
        try:
            series = self._series(metric, timed)
            translation = read_translation(self.files, status.attempts, run.settings)
        except Damaged as error:
            return replace(run, left_out=str(error))
        if not series:
            return replace(run, left_out=f"it wrote no {metric}", failed=True)
        rule = _REACHED.match(status.reason or "")
        is_on_metric = rule and (rule[2] in (metric, *series) or self.bare_name(metric, [rule[2]]))
        points = np.concatenate(list(series.values()))
        in_order = points[np.argsort(points[:, 0], kind="stable")].T
        return replace(
            run,
            points=in_order[:2].copy(),
            seconds=np.maximum.accumulate(in_order[2]) if timed else None,
            translation=translation,
            writers=() if metric in series else tuple(series),
            stopped_by=rule[1] if rule and is_on_metric else None,
        )

    def bare_name(self, metric: str, tags: Iterable[str]) -> str | None:
        """Find the tag that several writers log in this run, of which `metric` is one's share."""
        try:
            tags = (tag for tag in tags if metric.endswith(f"/{tag}"))
            return next((tag for tag in tags if metric in self._series(tag)), None)
        except Damaged:
            return None  # `with_points` reports it

    def _series(self, metric: str, timed: bool = False) -> dict[str, Rows]:
        if self._feed:
            return self._feed.series(metric)
        attempts = self.run.status.attempts
        if timed:
            found = timed_history(self.records, self._stored, attempts, metric)
        else:
            found = history(self.files, attempts, metric)
        return {name: as_rows(points) for name, points in found.items()}
