"""The runs of some experiments, read for a report, a CSV file or a notebook."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

from cloudrl.analysis.build import build_report, scored_report
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.members import Member
from cloudrl.analysis.origins import unlike_origins
from cloudrl.analysis.references import read_references
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun
from cloudrl.analysis.traits import differing
from cloudrl.analysis.versions import CodeVersions
from cloudrl.errors import Refused, did_you_mean, listed
from cloudrl.experiment.labels import values_of
from cloudrl.experiment.report_settings import ReportSettings
from cloudrl.model.metric_files import no_metric_note
from cloudrl.model.points import Point
from cloudrl.model.returns import return_metric
from cloudrl.state.history import readable_history
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_by_run

Row = dict[str, Any]
Result = TypeVar("Result")

_MOST_METRICS = 30
_OWN_COLUMNS = ("experiment", "run", "seed", "state", "score", "metric", "step", "value", "time")


class Study:
    """The runs that `where` picks. `from_file` are the settings that no flag gave."""

    def __init__(
        self,
        views: Mapping[Ledger, Sequence[RunView]],
        settings: ReportSettings,
        from_file: Collection[str] = (),
    ) -> None:
        self.views, self._ledgers = views, list(views)
        self._settings = settings
        self._grouping = Grouping(settings, from_file)
        members: list[Member] = []
        for ledger, own in views.items():
            members += map(partial(Member, ledger), own, ledger.details(own))
        self._members = list(compress(members, self._grouping.takes([m.run for m in members])))
        keys = differing([member.run.traits for member in self._members])
        self._differing = [key for key in keys if key != "experiment"]
        # An evaluation's points are episodes of one agent, so it has no final stretch.
        if settings.last is None and all(member.is_evaluation for member in self._members):
            self._grouping.settings = settings.model_copy(update={"last": DEFAULT_LAST})

    @property
    def metrics(self) -> list[str]:
        return list({name: 0 for each in self._members for name in each.run.status.metrics})

    def labelled(self) -> list[ScoredRun]:
        """Gives every run, however it stands, with its configuration and task but no points."""
        return replace(self._grouping, notes=[]).named([each.run for each in self._members])[0]

    def report(self) -> Report:
        metric, normalize = self._settings.metric, self._settings.normalize
        references = read_references(Path(normalize)) if normalize else None
        chosen, runs = self._metric(metric), self._with_points(metric, for_verdicts=True)
        code = CodeVersions((each.records, each.run.settings) for each in self._members)
        for ledger, views in self.views.items():
            own = {n: run for n, run in enumerate(runs) if run.experiment == ledger.name}
            made_by = (run.settings.code for run in own.values() if run.points is not None)
            versions = code.of(ledger.records, made_by)
            software = software_by_run(ledger, [v for v in views if v.state == "succeeded"])
            for n, run in own.items():
                version = versions.get(run.settings.code)
                runs[n] = replace(run, code_version=version, software=software.get(run.status.id))
        report = build_report(runs, chosen, self._grouping, references)
        report.same_code = code.alike(r.settings.code for r in report.runs if r.score is not None)
        report.warnings[:0] = unlike_origins(report, code)
        if not metric and len(found := set(filter(None, self._returns))) > 1:
            report.warnings.append(
                f"The scripts name their return differently ({listed(found)}). "
                "Check that they measure the same thing."
            )
        return report

    def run_rows(self) -> list[Row]:
        """Gives a row a run: its parameters, its score and the last value of each metric."""
        runs, metric = [each.run for each in self._members], self._settings.metric
        if metric or any(self._returns):
            grouping = replace(self._grouping, notes=[])
            scored = scored_report(self._with_points(metric), self._metric(metric), grouping).runs
            runs = [replace(run, score=new.score) for run, new in zip(runs, scored, strict=True)]
        rows = []
        for run in runs:
            row = self._identity(run) | {"score": run.score, "step": run.status.step}
            metrics = run.status.metrics.items()
            rows.append(row | {f"metric.{k}" if k in row else k: float(v) for k, v in metrics})
        return rows

    def point_rows(self) -> Iterator[Row]:
        """Yields a row a point, of the named metric or of all."""
        only = self._settings.metric and self._metric(self._settings.metric)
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
            f"param.{k}" if k in _OWN_COLUMNS else k: v
            for k, v in (apart | values_of(status)).items()
        }
        own: Row = {"experiment": run.experiment, "run": status.id, "seed": status.seed}
        own |= {"role": status.role, "trial": status.trial} if status.role else {}
        return {**own, "state": status.state, **params}

    @cached_property
    def _returns(self) -> list[str | None]:
        """What each run seems to call its return."""
        return self._map(lambda member: member.return_metric, self._members)

    def _metric(self, named: str | None) -> str:
        names = self.metrics
        if not named and (guess := return_metric(filter(None, self._returns))):
            return guess
        if named and (named in names or any(m.bare_name(named, names) for m in self._members)):
            return named
        if not names:
            done = [m.run.settings for m in self._members if m.run.status.state == "succeeded"]
            why = "`cloudrl status` shows how they stand"
            why = f"In those that ended, {no_metric_note(done[0])}" if done else why
            raise Refused(f"No run has written a metric yet. {why}.")
        more = f" and {len(names) - _MOST_METRICS} more" if len(names) > _MOST_METRICS else ""
        have = f" They have: {', '.join(names[:_MOST_METRICS])}{more}."
        if named:
            raise Refused(f"No run has a metric '{named}'.{did_you_mean(named, names) or have}")
        raise Refused(f"No metric looks like a return, so name one with --metric.{have}")

    def _with_points(self, named: str | None, for_verdicts: bool = False) -> list[ScoredRun]:
        usual, timed = self._metric(named), self._settings.x_axis == "time"
        # The seeds that chose a configuration flatter it.
        members = [m for m in self._members if not (for_verdicts and m.run.status.role == "tuning")]
        runs = self._map(lambda m: m.with_points(named or m.return_metric or usual, timed), members)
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
            for ledger in self._ledgers
            for result in ledger.map(read, [m for m in members if m.records is ledger.records])
        ]
