"""The runs of some experiments, read for a report, a CSV file or a notebook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from cloudrl.errors import Refused, did_you_mean
from cloudrl.operations.changes import changed_code, listed
from cloudrl.operations.ledger import Ledger
from cloudrl.operations.locate import Locator
from cloudrl.results.curves import thinned
from cloudrl.results.history import history, readable_history
from cloudrl.results.references import read_references
from cloudrl.results.report import Report, ScoredRun, make_report
from cloudrl.results.traits import differing, traits
from cloudrl.runner.metrics import Point
from cloudrl.runner.metrics.returns import return_metric
from cloudrl.snapshot.archive import stored_index
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged

DEFAULT_LAST = 10
Row = dict[str, Any]

_DIVERGED = 1e100  # its square is still a number
_OWN_COLUMNS = ("experiment", "run", "seed", "state", "score", "metric", "step", "value", "time")


@dataclass(frozen=True)
class _Member:
    ledger: Ledger
    files: RunFiles
    run: ScoredRun  # with no score yet


class Study:
    def __init__(self, locator: Locator, names: Sequence[str]) -> None:
        self._ledgers = [locator.ledger(name) for name in dict.fromkeys(names) or [None]]
        self._members = [member for ledger in self._ledgers for member in _members(ledger)]
        keys = differing([member.run.traits for member in self._members])
        self._differing = [key for key in keys if key != "experiment"]

    @property
    def metrics(self) -> list[str]:
        return list({name: 0 for each in self._members for name in each.run.status.metrics})

    def report(
        self,
        metric: str | None = None,
        mode: str = "max",
        last: int = DEFAULT_LAST,
        task: str | None = None,
        normalize: Path | None = None,
    ) -> Report:
        if mode not in ("max", "min") or last < 1:
            raise Refused("`mode` is max or min, and `last` is at least 1.")
        references = read_references(normalize) if normalize else None
        chosen = self._metric(metric)
        report = make_report(self._scored(metric, last), chosen, mode, last, task, references)
        report.warnings[:0] = self._unlike_origins(report)
        if not metric:
            found = {return_metric(each.run.status.metrics) for each in self._members} - {None}
            if len(found) > 1:
                report.warnings.append(
                    f"The scripts name their return differently ({listed(set(map(str, found)))}). "
                    "Check that they measure the same thing."
                )
        return report

    def run_rows(self, metric: str | None = None, last: int = DEFAULT_LAST) -> list[Row]:
        """A row a run: its parameters, its score and the last value of each metric."""
        has_score = metric or return_metric(self.metrics)
        runs = self._scored(metric, last) if has_score else [each.run for each in self._members]
        rows = []
        for run in runs:
            row = self._identity(run) | {"score": run.score, "step": run.status.step}
            metrics = run.status.metrics.items()
            rows.append(row | {f"metric.{k}" if k in row else k: float(v) for k, v in metrics})
        return rows

    def point_rows(self, metric: str | None = None) -> Iterator[Row]:
        """A row a point, of one metric or of all."""
        only = metric and self._metric(metric)
        for member in self._members:
            identity = self._identity(member.run)
            for points in readable_history(member.files, member.run.status.attempts, only).values():
                yield from (identity | point._asdict() for point in points)

    @property
    def point_columns(self) -> list[str]:
        identities = (key for member in self._members for key in self._identity(member.run))
        return [*dict.fromkeys(identities), *Point._fields]

    def _identity(self, run: ScoredRun) -> Row:
        status = run.status
        apart = {key: run.traits[key] for key in self._differing if key in run.traits}
        params = {
            f"param.{k}" if k in _OWN_COLUMNS else k: v for k, v in (apart | status.params).items()
        }
        own = {"experiment": run.experiment, "run": status.id, "seed": status.seed}
        return {**own, "state": status.state, **params}

    def _metric(self, named: str | None) -> str:
        names = self.metrics
        if named in names or (not named and (named := return_metric(names))):
            return str(named)
        if not names:
            raise Refused("No run has written a metric yet. `cloudrl status` shows how they stand.")
        have = f" They have: {', '.join(names[:30])}."
        if named:
            raise Refused(f"No run has a metric '{named}'.{did_you_mean(named, names) or have}")
        raise Refused(f"No metric looks like a return, so name one with --metric.{have}")

    def _scored(self, named: str | None, last: int) -> list[ScoredRun]:
        usual = self._metric(named)

        def score(member: _Member) -> ScoredRun:
            run, status = member.run, member.run.status
            if status.state != "succeeded":
                return replace(
                    run, left_out=status.state + f" ({status.reason})" * bool(status.reason)
                )
            metric = named or return_metric(status.metrics) or usual
            try:
                points = history(member.files, status.attempts, metric).get(metric)
            except Damaged as error:
                return replace(run, left_out=str(error))
            if not points:
                return replace(run, left_out=f"it wrote no {metric}")
            _, steps, values, _ = zip(*points, strict=True)
            mean = sum(values[-last:]) / len(values[-last:])
            if not abs(mean) < _DIVERGED:
                return replace(run, left_out=f"its {metric} diverged, to NaN or the like")
            curve = thinned(np.array(steps, float), np.array(values))
            return replace(run, score=mean, curve=curve, last_step=max(steps))

        return [
            run
            for ledger in self._ledgers
            for run in ledger.map(score, [each for each in self._members if each.ledger is ledger])
        ]

    def _unlike_origins(self, report: Report) -> Iterator[str]:
        scored = [m for m, r in zip(self._members, report.runs, strict=True) if r.score is not None]
        stores = {each.run.settings.code: each.ledger.experiment.store for each in scored}
        if len(stores) > 1:
            indexes = [stored_index(store, code) if code else {} for code, store in stores.items()]
            if files := set().union(*(changed_code(*pair) for pair in combinations(indexes, 2))):
                yield f"The runs were made by different code: {listed(files)}."
        images = {each.run.settings.image or "none" for each in scored}
        if len(images) > 1:
            yield f"The runs were made with different images: {listed(images)}."


def _members(ledger: Ledger) -> Iterator[_Member]:
    standings, name = list(ledger.read().values()), ledger.experiment.name
    for standing, status in zip(standings, ledger.details(standings), strict=True):
        settings = standing.plan.settings
        run = ScoredRun(
            name, status, settings, {"experiment": name, **traits(standing.run, settings)}
        )
        yield _Member(ledger, RunFiles(ledger.experiment, standing.run), run)
