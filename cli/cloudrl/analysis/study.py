"""Reads the runs of some experiments for a report, a CSV file or a notebook."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

from cloudrl.analysis.build import build_report, scored_report
from cloudrl.analysis.chosen_metric import ChosenMetric, doubt_direction, doubt_return
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.lineage import inherit_objections, staleness, unevaluated, without_superseded
from cloudrl.analysis.members import Member
from cloudrl.analysis.notes import unlike_origins
from cloudrl.analysis.references import read_references
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun
from cloudrl.analysis.traits import differing
from cloudrl.analysis.versions import CodeVersions
from cloudrl.core.errors import Refused, listed
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.points import Point
from cloudrl.spec.labels import values_of
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.parents import Parents
from cloudrl.state.points import exported_points
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_by_run

Row = dict[str, Any]
Result = TypeVar("Result")

_OWN_COLUMNS = ("experiment", "run", "seed", "state", "score", "metric", "step", "value", "time")


class Study:
    """Holds the runs that the report's `where` picks, and makes a report or rows of them."""

    def __init__(
        self,
        views: Mapping[StateReader, Sequence[RunView]],
        members: list[Member],
        parents: dict[StateReader, Parents],
        grouping: Grouping,
    ) -> None:
        self.views, self._parents, self._grouping = views, parents, grouping
        self._settings = settings = grouping.settings
        self._members = list(compress(members, grouping.takes([m.run for m in members])))
        keys = differing([member.run.traits for member in self._members])
        self._differing = [key for key in keys if key != "experiment"]
        # An evaluation's points are episodes of one agent, so it has no final stretch.
        if settings.last is None and all(m.run.trained_in is not None for m in self._members):
            grouping.settings = settings.model_copy(update={"last": DEFAULT_LAST})

    @classmethod
    def read(
        cls,
        views: Mapping[StateReader, Sequence[RunView]],
        settings: ReportSettings,
        from_file: Collection[str] = (),
    ) -> "Study":
        """Reads the runs' reports. `from_file` names the settings that no flag gave."""
        grouping, members = Grouping(settings, from_file), []
        parents = {reader: Parents(reader) for reader in views}
        for reader, own in views.items():
            asked = {run.key: plan.created for plan in reversed(reader.plans) for run in plan.runs}
            found = [
                Member.read(reader, v, status, asked.get(v.run.key, 0), parents[reader].of(v))
                for v, status in zip(own, reader.details(own), strict=True)
            ]
            kept = without_superseded(found)
            _count_only_ended(kept)
            _count_picks(kept, reader, own[0].run.generation if own else 0)
            if dropped := len(found) - len(kept):
                note = f"{dropped:,} runs of '{reader.name}' are left out"
                grouping.notes.append(f"{note}, as later ones took their place.")
            members += kept
        return cls(views, members, parents, grouping)

    def labelled(self) -> list[ScoredRun]:
        """Returns every run, whatever its state, with its label and task but no points."""
        return replace(self._grouping, notes=[]).named([each.run for each in self._members])[0]

    def report(self) -> Report:
        normalize, chosen = self._settings.normalize, self._chosen
        references = read_references(Path(normalize)) if normalize else None
        # The seeds that chose a configuration flatter it.
        members = [member for member in self._members if member.run.status.role != "tuning"]
        lost = list(self._trace_checkpoints())
        runs = self._with_points(members)
        code = CodeVersions((each.records, each.run.settings) for each in self._members)
        for reader, views in self.views.items():
            own = {n: run for n, run in enumerate(runs) if run.experiment == reader.name}
            made_by = (run.settings.code for run in own.values() if run.points is not None)
            versions = code.of(reader.records, made_by)
            software = software_by_run(reader, [v for v in views if v.state == "succeeded"])
            for n, run in own.items():
                version = versions.get(run.settings.code)
                runs[n] = replace(run, code_version=version, software=software.get(run.status.id))

        def report_on(rival: str) -> Report:
            grouping = replace(self._grouping, notes=[])
            return build_report(self._with_points(members, rival), rival, grouping)

        doubts = doubt_direction, partial(doubt_return, rivals=chosen.rivals, report_on=report_on)
        report = build_report([*runs, *lost], chosen.name, self._grouping, references, doubts)
        report.same_code = code.alike(r.settings.code for r in report.scored)
        report.warnings[:0] = unlike_origins(report, code)
        if len(names := {run.metric for run in runs if run.metric}) > 1:
            report.warnings.append(f"The scripts name their return differently ({listed(names)}).")
        return report

    def _trace_checkpoints(self) -> Iterator[ScoredRun]:
        """Marks the runs whose checkpoints are stale, and yields those that were not evaluated."""
        for reader, parents in self._parents.items():
            own = [member for member in self._members if member.records is reader.records]
            if reader.archive is None:  # an archive is known to be of earlier runs
                for member in own:
                    member.run = replace(member.run, stale=staleness(member, parents))
                inherit_objections(own, parents)
                yield from () if "seed" in self._settings.where else unevaluated(own, parents)

    def run_rows(self) -> list[Row]:
        """Returns a row for each run: its parameters, its score and each metric's last value."""
        runs = [each.run for each in self._members]
        if self._chosen.exists:
            grouping = replace(self._grouping, notes=[])
            with_points = self._with_points(self._members)
            scored = scored_report(with_points, self._chosen.name, grouping).runs
            runs = [replace(run, score=new.score) for run, new in zip(runs, scored, strict=True)]
        rows = []
        for run in runs:
            row = self._identity(run) | {"score": run.score, "step": run.status.step}
            metrics = run.status.metrics.items()
            rows.append(row | {f"metric.{k}" if k in row else k: float(v) for k, v in metrics})
        return rows

    def point_rows(self) -> Iterator[Row]:
        """Yields a row for each point of the named metric, or of all metrics."""
        is_named = self._settings.metric and self._chosen.name
        for member in self._members:
            identity, only = self._identity(member.run), is_named and self._chosen.name_in(member)
            for point in exported_points(member.files, member.run.status.attempts, only):
                yield identity | point._asdict()

    @property
    def point_columns(self) -> list[str]:
        identities = (key for member in self._members for key in self._identity(member.run))
        return [*dict.fromkeys(identities), *Point._fields]

    def _identity(self, run: ScoredRun) -> Row:
        status = run.status
        apart = {key: run.traits[key] for key in self._differing if key in run.traits}
        values = apart | values_of(status)
        params = {f"param.{k}" if k in _OWN_COLUMNS else k: v for k, v in values.items()}
        own: Row = {"experiment": run.experiment, "run": status.id, "seed": status.seed}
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
            run = member.with_points(name, timed)
            is_guessed = not chosen.objective.metric and run.points is not None
            return replace(run, metric=name) if is_guessed else run

        runs = self._map(read, members)
        for run in runs:
            if run.seconds is not None and len(run.seconds) > 1 and not run.seconds.any():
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


def _count_only_ended(members: Sequence[Member]) -> None:
    """Counts a run that was unfinished when more seeds were submitted with those later seeds."""
    submitted = (each for each in members if not each.run.is_imported)
    for group in group_by(submitted, lambda m: json.dumps(m.run.traits, sort_keys=True)).values():
        times = {member.run.asked for member in group}
        for member in group if len(times) > 1 else ():
            passed = [time for time in times if time <= member.earliest_end]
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
