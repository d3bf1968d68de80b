"""Reads the runs of some experiments for a report, a CSV file or a notebook."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import compress, groupby
from pathlib import Path
from typing import Any, TypeVar

from cloudrl.analysis.asking import Ask, Asks
from cloudrl.analysis.background import Background, search_references
from cloudrl.analysis.build import build_report, scored_report
from cloudrl.analysis.chosen_metric import ChosenMetric, doubt_direction, doubt_return
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.inner_seeds import each_seed
from cloudrl.analysis.lineage import (
    find_continued,
    inherit_objections,
    stand_in,
    unevaluated,
    without_superseded,
)
from cloudrl.analysis.members import Member
from cloudrl.analysis.methods import methods_line
from cloudrl.analysis.notes import stale_notes, unlike_origins
from cloudrl.analysis.references import read_references
from cloudrl.analysis.report import References, Report
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun
from cloudrl.analysis.statistics import Objection
from cloudrl.analysis.traits import differing
from cloudrl.analysis.versions import CodeVersions
from cloudrl.core.errors import Refused, listed
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.points import Point
from cloudrl.core.metrics.seeds import SEED
from cloudrl.core.store.root import Damaged
from cloudrl.spec.labels import VARIANT, values_of
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.inner_seeds import Rows, names_by_seed
from cloudrl.state.parents import Parents
from cloudrl.state.points import exported_points
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_by_run
from cloudrl.state.staleness import Staleness

Row = dict[str, Any]
Result = TypeVar("Result")

_AS_THEY_ARE = " `cloudrl report --reuse` scores them as they are."
_OWN_COLUMNS = (
    "experiment",
    "run",
    "seed",
    "inner_seed",
    "state",
    "score",
    "metric",
    "step",
    "value",
    "time",
)


class Study:
    """Holds the runs that the report's `where` picks, and makes a report or rows of them."""

    def __init__(
        self,
        views: Mapping[StateReader, Sequence[RunView]],
        members: list[Member],
        parents: dict[StateReader, Parents],
        grouping: Grouping,
        backgrounds: Mapping[StateReader, Background],
    ) -> None:
        self.views, self._parents, self._grouping = views, parents, grouping
        self._settings, self._backgrounds = grouping.settings, list(backgrounds.values())
        absent = [stand_in(r.name, it) for r, own in backgrounds.items() for it in own.absent]
        taken = grouping.takes([*(member.run for member in members), *absent])
        self._members = list(compress(members, taken))
        self._absent = list(compress(absent, taken[len(members) :]))
        keys = differing([member.run.traits for member in self._members])
        self._differing = [key for key in keys if key != "experiment"]

    @classmethod
    def read(
        cls,
        views: Mapping[StateReader, Sequence[RunView]],
        settings: ReportSettings,
        from_file: Collection[str] = (),
        backgrounds: Mapping[StateReader, Background] | None = None,
        departed: Sequence[ScoredRun] = (),
    ) -> "Study":
        """Reads the runs' reports. `from_file` names the settings that no flag gave."""
        grouping, members = Grouping(settings, from_file, departed), []
        parents = {reader: Parents(reader) for reader in views}
        for reader, every in views.items():
            own = [view for view in every if not view.run.retired]
            dates = Asks(reader, _by_id(own), parents[reader])
            asks = {view.run.id: dates.of(view) for view in own}
            found = [
                Member.read(
                    reader,
                    v,
                    status,
                    asks[v.run.id].time,
                    parents[reader].of(v),
                    settings.inner_seeds,
                )
                for v, status in zip(own, reader.details(own), strict=True)
            ]
            kept = without_superseded(found)
            _count_only_ended(kept, asks)
            _count_picks(kept, reader, own[0].run.generation if own else 0)
            for count, why in (
                (len(every) - len(own), "the study no longer asks for them"),
                (len(found) - len(kept), "later ones took their place"),
            ):
                if count:
                    note = f"{count:,} runs of '{reader.name}' are left out, as {why}."
                    grouping.notes.append(note)
            members += kept
        return cls(views, members, parents, grouping, backgrounds or {})

    @property
    def runs(self) -> list[ScoredRun]:
        """Returns every run, whatever its state, with no label and no points."""
        searches = (search for each in self._backgrounds for search in each.searches)
        variants = {search.experiment: search.variant for search in searches}
        return [_of_variant(each.run, variants.get(each.run.experiment)) for each in self._members]

    def labelled(self) -> list[ScoredRun]:
        """Returns every run, whatever its state, with its label and task but no points."""
        return replace(self._grouping, notes=[]).named(self.runs)[0]

    def report(self, by_project: bool = False) -> Report:
        """With `by_project`, a run is also stale if the project's files have changed since."""
        normalize, chosen = self._settings.normalize, self._chosen
        references = read_references(Path(normalize)) if normalize else self._search_scales()
        # The seeds that chose a configuration flatter it.
        members = [member for member in self._members if member.run.status.role != "tuning"]
        self._mark_stale(by_project)
        lost = [*self._trace_checkpoints(), *self._absent]
        runs = self._with_points(members)
        for reader, views in self.views.items():
            software = software_by_run(reader, [v for v in views if v.state == "succeeded"])
            for n, run in enumerate(runs):
                if run.experiment == reader.name:
                    runs[n] = replace(run, software=software.get(run.status.id))

        def report_on(rival: str) -> Report:
            grouping = replace(self._grouping, notes=[])
            return build_report(each_seed(self._with_points(members, rival)), rival, grouping)

        doubts = doubt_direction, partial(doubt_return, rivals=chosen.rivals, report_on=report_on)
        report = build_report(
            each_seed([*runs, *lost]), chosen.name, self._grouping, references, doubts
        )
        code = CodeVersions((each.records, each.run.settings) for each in self._members)
        report.same_code = code.alike(r.settings.code for r in report.scored)
        tuning = [member.run for member in self._members if member.run.status.role == "tuning"]
        report.warnings[:0] = [*stale_notes(report, tuning), *unlike_origins(report, code)]
        if len(names := {run.metric for run in runs if run.metric}) > 1:
            report.warnings.append(f"The scripts name their return differently ({listed(names)}).")
        self._add_background(report)
        return report

    def _search_scales(self) -> References | None:
        """Returns a search's own scale for each task, so that its pick has only one."""
        settings, metric = self._grouping.settings, self._chosen.name
        every = (search for each in self._backgrounds for search in each.searches)
        searches = [search for search in every if search.scores_like(settings, metric)]
        if not searches or settings.score.kind == "steps-to":
            return None
        return search_references(
            searches, (r for r in self.labelled() if r.status.role != "tuning")
        )

    def _add_background(self, report: Report) -> None:
        report.experiments = [reader.name for reader in self.views]
        report.searches = [search for each in self._backgrounds for search in each.searches]
        report.trials = next((search.trials for search in report.own_searches), [])
        report.warnings += dict.fromkeys(note for each in self._backgrounds for note in each.notes)
        checkpoints = {each.checkpoint for each in self._backgrounds}
        report.methods = methods_line(report, checkpoints.pop() if len(checkpoints) == 1 else None)

    def _mark_stale(self, by_project: bool) -> None:
        for reader, listed_views in self.views.items():
            views, own = _by_id(listed_views), self._members_of(reader)
            judge = Staleness(reader, views, by_project)
            found = {m: it for m in own if (it := judge.of(views[m.run.status.id]))}
            as_submitted = Staleness(reader, views, by_project=False).of
            is_edit = by_project and not any(as_submitted(views[m.run.status.id]) for m in found)
            for member, (cause, remedy) in found.items():
                stale = Objection(cause, remedy + (_AS_THEY_ARE if is_edit else ""))
                member.run = replace(member.run, stale=stale)

    def _trace_checkpoints(self) -> Iterator[ScoredRun]:
        """Checks the training behind evaluations, and yields the runs that were not evaluated."""
        for reader, parents in self._parents.items():
            own = self._members_of(reader)
            if reader.archive is None:  # an archive is known to be of earlier runs
                inherit_objections(own, parents)
                yield from () if "seed" in self._settings.where else unevaluated(own, parents)

    def _members_of(self, reader: StateReader) -> list[Member]:
        return [member for member in self._members if member.records is reader.records]

    def run_rows(self) -> list[Row]:
        """Returns a row for each run: its parameters, its score and each metric's last value."""
        runs = [each.run for each in self._members]
        if self._chosen.exists:
            with_points = each_seed(self._with_points(self._members))
            grouping = replace(self._grouping, notes=[])
            scored = scored_report(with_points, self._chosen.name, grouping).runs
            runs = [
                replace(run, score=it.score) for run, it in zip(with_points, scored, strict=True)
            ]
        members = {(each.run.experiment, each.run.status.id): each for each in self._members}
        curves = lru_cache(maxsize=1)(lambda member: member.seed_curves(None))
        rows = []
        for run in runs:
            row = self._identity(run) | {"score": run.score, "step": run.status.step}
            metrics = dict(run.status.metrics)
            if (seed := run.inner_seed) and run.points is not None:
                own = curves(members[run.experiment, run.status.id]).items()
                metrics |= {name: each[seed][-1, 1] for name, each in own if seed in each}
            rows.append(
                row | {f"metric.{k}" if k in row else k: float(v) for k, v in metrics.items()}
            )
        return rows

    def point_rows(self) -> Iterator[Row]:
        """Yields a row for each point of the named metric, or of all metrics."""
        for member in self._members:
            identity, only = self._identity(member.run), self._only(member)
            by_seed = self._seed_curves(member) if member in self._with_inner_seeds else {}
            for name, curves in by_seed.items():
                for seed, rows in curves.items():
                    own = identity | {"inner_seed": int(float(seed))}
                    for step, value, time in rows.tolist():
                        yield own | Point(name, int(step), value, time)._asdict()
            points = exported_points(member.files, member.run.status.attempts, only)
            for metric, alike in groupby(points, lambda point: point.metric):
                is_told = metric in by_seed or metric == SEED
                if not (by_seed and (is_told or names_by_seed([metric], member.inner_seeds))):
                    yield from (identity | point._asdict() for point in alike)

    @property
    def point_columns(self) -> list[str]:
        identities = (key for member in self._members for key in self._identity(member.run))
        inner = ["inner_seed"] if self._with_inner_seeds else []
        return [*dict.fromkeys(identities), *inner, *Point._fields]

    def _only(self, member: Member) -> str | None:
        return self._chosen.name_in(member) if self._settings.metric and self._chosen.name else None

    def _seed_curves(self, member: Member) -> dict[str, dict[str, Rows]]:
        try:
            return member.seed_curves(self._only(member))
        except Damaged:  # which `exported_points` warns of
            return {}

    @cached_property
    def _with_inner_seeds(self) -> set[Member]:
        return {member for member in self._members if self._seed_curves(member)}

    def _identity(self, run: ScoredRun) -> Row:
        status = run.status
        apart = {key: run.traits[key] for key in self._differing if key in run.traits}
        values = apart | values_of(status)
        params = {f"param.{k}" if k in _OWN_COLUMNS else k: v for k, v in values.items()}
        own: Row = {"experiment": run.experiment, "run": status.id, "seed": status.seed}
        own |= {"inner_seed": int(float(run.inner_seed))} if run.inner_seed else {}
        own |= {"role": status.role, "trial": status.trial} if status.role else {}
        return {**own, "state": status.state, **params}

    @cached_property
    def _chosen(self) -> ChosenMetric:
        asked = self._settings.objective
        returns = [] if asked.metric else self._map(lambda member: member.returns, self._members)
        chosen = ChosenMetric(self._members, asked, returns)
        self._grouping.settings = self._grouping.settings.with_objective(chosen.objective)
        return chosen

    def _with_points(self, members: list[Member], preferred: str | None = None) -> list[ScoredRun]:
        chosen, timed = self._chosen, self._settings.x_axis == "time"

        def read(member: Member) -> ScoredRun:
            name = chosen.name_in(member, preferred)
            run = member.with_whole_curve(name, timed)
            is_guessed = not chosen.objective.metric and run.points is not None
            return replace(run, metric=name) if is_guessed else run

        for reader, parents in self._parents.items():
            find_continued([m for m in self._members_of(reader) if not m.continued], parents)
        runs = self._map(read, members)
        # An evaluation's points are episodes of one agent, so it has no final stretch.
        are_evaluations = all(run.trained_in and not run.is_joined for run in runs)
        if runs and are_evaluations and not preferred and self._settings.last is None:
            settings = self._grouping.settings
            self._grouping.settings = settings.model_copy(update={"last": DEFAULT_LAST})
        for run in runs:
            if timed and run.points and run.points.size > 1 and not run.points.tail(1)[2, 0]:
                raise Refused(
                    f"--x-axis time: the logs that '{run.experiment}' was imported from hold no "
                    "times of day. Plot it against steps."
                )
        return runs

    def _map(self, read: Callable[[Member], Result], members: list[Member]) -> list[Result]:
        return [
            result
            for reader in self.views
            for result in reader.map(read, [m for m in members if m.records is reader.records])
        ]


def _by_id(views: Sequence[RunView]) -> dict[str, RunView]:
    return {view.run.id: view for view in views}


def _of_variant(run: ScoredRun, variant: str | None) -> ScoredRun:
    """Gives a run of a study's search the variant that is searched, which it does not name."""
    if not variant or run.status.variant:
        return run
    status = replace(run.status, variant=variant)
    return replace(run, status=status, traits={VARIANT: variant, **run.traits})


def _count_only_ended(members: Sequence[Member], asks: Mapping[str, Ask]) -> None:
    """Counts a run that was unfinished when more seeds were submitted with those later seeds."""
    submitted = (each for each in members if not each.run.is_imported)
    for group in group_by(submitted, lambda m: json.dumps(m.run.traits, sort_keys=True)).values():
        times = {member.run.asked for member in group}
        for member in group if len(times) > 1 else ():
            passed = [time for time in times if time <= asks[member.run.status.id].earliest_end]
            member.run = replace(member.run, asked=max([member.run.asked, *passed]))


def _count_picks(members: Sequence[Member], reader: StateReader, generation: int) -> None:
    """Tells each confirming run how many of its search's picks had a verdict before it."""
    planned = (run for plan in reader.plans for run in plan.runs if run.role == "confirming")
    trials = list(dict.fromkeys(run.trial for run in planned if run.generation == generation))
    for member in members:
        if member.run.status.role == "confirming":
            # The first two to be confirmed, as a rule a pick and the defaults, are one look.
            earlier = max(trials.index(member.run.status.trial) - 1, 0)
            member.run = replace(member.run, asked=0, earlier_picks=earlier)
