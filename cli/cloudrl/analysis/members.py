"""Wraps each run of a study, and reads the points that it is scored by."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cloudrl.analysis.joining import joined
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.series import Series
from cloudrl.analysis.traits import Traits, evaluation_traits, is_evaluation, reported_traits
from cloudrl.analysis.translations import read_translation
from cloudrl.core.metrics.returns import return_candidates
from cloudrl.core.records import AttemptReport, Parent, Run, Settings, json_number
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import is_tag_of
from cloudrl.core.store.root import Damaged
from cloudrl.spec.labels import VARIANT
from cloudrl.state.inner_seeds import Rows, mean_curve, names_by_seed
from cloudrl.state.points import RunPoints
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus

_REACHED = re.compile(r"reached ((.+?) [<>]=? [^\s;]+)")


def unscored(experiment: str, run: Run, settings: Settings, status: RunStatus) -> ScoredRun:
    """Describes a run by its traits. A stage's child has its parent's parameters among its own."""
    has_own = is_evaluation(run, settings) and not settings.stage
    traits_of = evaluation_traits if has_own else reported_traits

    def traits(run: Run) -> Traits:
        variant = {VARIANT: run.variant} if run.variant else {}
        return {**variant, "experiment": experiment, **traits_of(run, settings)}

    base = None if run.base_params is None else traits(replace(run, params=run.base_params))
    return ScoredRun(
        experiment, status, settings, traits(run), variant_env=run.env, base_traits=base
    )


@dataclass(eq=False)
class Member:
    """Holds one run of a study, and reads its points for whichever metric is scored."""

    run: ScoredRun
    parent: Parent | None  # the run whose checkpoint it started from
    records: ExperimentStore
    stored: Run
    report: AttemptReport | None
    followed: RunPoints | None  # if the live page has read them already
    inner_seeds: str | None = None  # the report's setting
    continued: "Member | None" = None  # its parent, if it may go on with that one's training

    @classmethod
    def read(
        cls,
        reader: StateReader,
        view: RunView,
        status: RunStatus,
        asked: float = 0,
        parent: Parent | None = None,
        inner_seeds: str | None = None,
    ) -> "Member":
        """Reads the run's report. `asked` is when the run was first submitted."""
        records, run, settings = reader.records, view.run, view.plan.settings
        if named := names_by_seed(status.metrics, inner_seeds):
            status = replace(status, metrics=_with_means(status.metrics, named))
        trained_in = parent.experiment if parent else reader.name.removesuffix("-eval")
        scored = replace(
            unscored(reader.name, run, settings, status),
            queue=view.plan.queue["name"],
            queue_description=view.plan.queue,
            store=records.store.url,
            asked=asked,
            trained_in=trained_in if is_evaluation(run, settings) else None,
        )
        report = reader.report(view) if status.metrics else None
        return cls(scored, parent, records, run, report, reader.followed.get(run.key), inner_seeds)

    @property
    def files(self) -> RunFiles:
        return RunFiles(self.records, self.stored)

    @cached_property
    def returns(self) -> list[str]:
        """Lists the metrics that could be the run's return. A tag of two writers is listed once."""
        metrics = self.run.status.metrics
        guesses = return_candidates(metrics, self.report.secondary if self.report else [])
        # An older report names a resumed run's logs apart, which are one curve when read.
        shares = [name for name in guesses if any(name.endswith(f"/{tag}") for tag in metrics)]
        with suppress(Damaged):  # `with_points` reports it
            guesses = [name for name in guesses if name not in shares or self._names_for(name)]
        return list(dict.fromkeys(self.bare_name(name, metrics) or name for name in guesses))

    def with_points(self, metric: str, timed: bool = False) -> ScoredRun:
        """Returns the run with its points of this metric, or with the reason why it is left out."""
        run, status = self.run, self.run.status
        if status.state != "succeeded":
            why = f"{status.state} ({status.reason})" if status.reason else status.state
            return replace(run, left_out=why, failed=status.state in ("failed", "timed_out"))
        try:
            stored = self._points(None if self._has_pattern else metric, timed)
            seeds = self._by_seed(stored, metric, timed).get(metric, {})
            if seeds and self._has_pattern:
                names, curves = [metric], [Series.of_rows(mean_curve(seeds.values()), timed)]
            else:
                names, curves = _placed(stored, metric, timed)
            translation = read_translation(self.files, status.attempts, run.settings)
        except Damaged as error:
            return replace(run, left_out=str(error))
        if not names:
            warned = f" ({'; '.join(status.warnings)})" if status.warnings else ""
            return replace(run, left_out=f"it wrote no {metric}{warned}", failed=True)
        tags = self.report.stepless if self.report else None
        rule = _REACHED.match(status.reason or "")
        is_on_metric = rule and (rule[2] in (metric, *names) or self.bare_name(metric, [rule[2]]))
        run = replace(
            run,
            points=curves[0],
            translation=translation,
            placements=tuple(curves[1:]),
            stepless=None if tags is None else any(is_tag_of(metric, tag) for tag in tags),
            writers=() if metric in names else tuple(names),
            stopped_by=rule[1] if rule and is_on_metric else None,
        )
        one = replace(run, placements=(), are_seeds_stated=bool(self.inner_seeds)) if seeds else run
        inner = (
            replace(one, points=Series.of_rows(rows, timed), inner_seed=seed)
            for seed, rows in seeds.items()
        )
        return replace(run, inner=tuple(inner))

    def seed_curves(self, metric: str | None) -> dict[str, dict[str, Rows]]:
        """Returns the curve of each seed that the run reports, by metric. Raises Damaged."""
        return self._by_seed(self._points(None if self._has_pattern else metric), metric)

    def _by_seed(
        self, stored: RunPoints, metric: str | None, timed: bool = False
    ) -> dict[str, dict[str, Rows]]:
        if self.inner_seeds == "none":
            return {}
        if not self._has_pattern:
            return stored.by_seed(metric, timed, is_stated=bool(self.inner_seeds))
        curves = stored.curves(None, timed)
        return {
            name: {seed: curves[own[seed]] for seed in sorted(own, key=int)}
            for name, own in names_by_seed(curves, self.inner_seeds).items()
            if metric in (None, name)
        }

    @property
    def _has_pattern(self) -> bool:
        return self.inner_seeds not in (None, "field", "none")

    def with_whole_curve(self, metric: str, timed: bool = False) -> ScoredRun:
        """Works like `with_points`, but begins with the curve of any training that it continues."""
        run = self.with_points(metric, timed)
        if not (self.continued and self.parent) or run.points is None:
            # The seeds of an evaluation are as a rule those of its episodes.
            return replace(run, inner=()) if run.trained_in and not self.inner_seeds else run
        parent, step = self.continued.with_whole_curve(metric, timed), self.parent.step
        before = {each.inner_seed: each for each in parent.inner}
        inner = tuple(
            joined(each, before[each.inner_seed], step) if each.inner_seed in before else each
            for each in (run.inner if before or self.inner_seeds else ())
        )
        return replace(joined(run, parent, step), inner=inner)

    def bare_name(self, metric: str, tags: Iterable[str]) -> str | None:
        """Finds the tag behind a metric such as `eval/return`, if several writers log that tag."""
        try:
            tags = (tag for tag in tags if metric.endswith(f"/{tag}"))
            return next((tag for tag in tags if metric in self._names_for(tag)), None)
        except Damaged:
            return None  # `with_points` reports it

    def _names_for(self, metric: str) -> list[str]:
        return self._points(metric).names(metric)

    def _points(self, metric: str | None, timed: bool = False) -> RunPoints:
        if self.followed:
            return self.followed
        claim_of = partial(self.records.claimant, self.stored) if timed else None
        return RunPoints(self.files, metric, claim_of).update(self.run.status.attempts)


def _placed(stored: RunPoints, metric: str, timed: bool) -> tuple[list[str], list[Series]]:
    """Returns the metric's full names, and its curve followed by where else that may lie."""
    if (summarised := stored.summarised(metric)) is not None:
        return list(summarised), [Series.of_summarised(it, timed) for it in summarised.values()]
    if not (placed := stored.placements(metric)):
        return [], []
    curves = stored.curves(metric, timed).values() if timed else (c[0] for c in placed.values())
    others = (Series(rows[:, :2].T) for rows in placed.get(metric, [])[1:])
    return list(placed), [Series.of_rows(np.concatenate(list(curves)), timed), *others]


def _with_means(
    metrics: dict[str, float | str], named: dict[str, dict[str, str]]
) -> dict[str, float | str]:
    """Replaces the last values of each seed's metrics with their means."""
    own = {name for names in named.values() for name in names.values()}
    means = {
        metric: json_number(sum(float(metrics[name]) for name in names.values()) / len(names))
        for metric, names in named.items()
    }
    return {name: value for name, value in metrics.items() if name not in own} | means
