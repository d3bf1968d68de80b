"""Chooses the metric that runs are scored by, and withholds verdicts that rest on a guess of it."""

from collections.abc import Callable, Iterable, Sequence

from cloudrl.analysis.gaps import is_finite
from cloudrl.analysis.members import Member
from cloudrl.analysis.report import Report
from cloudrl.analysis.significance import Array
from cloudrl.analysis.statistics import Objection
from cloudrl.core.errors import Refused, did_you_mean, first_few
from cloudrl.core.metrics.files import no_metric_note
from cloudrl.core.metrics.objective import Objective
from cloudrl.core.metrics.returns import return_metric
from cloudrl.state.status import RunStatus

_MOST_METRICS = 30

_MOST_NAMED = 20
_FEWEST_FOR_A_TREND = 4  # points


class ChosenMetric:
    """Picks the metric that was named, else one that the runs were made for, else their return.

    `returns` has, for each member, the names that could be its return. It is only needed, and
    only read, if no metric was named.
    """

    def __init__(
        self, members: Sequence[Member], asked: Objective, returns: Sequence[list[str]]
    ) -> None:
        self._members, self._returns = members, dict(zip(members, returns, strict=False))
        self._logged = list({name: 0 for each in members for name in each.run.status.metrics})
        self._guess = return_metric(names[0] for names in returns if names)
        latest_first = sorted(members, key=lambda member: -member.run.asked)
        stated = [Objective(*each) for m in latest_first for each in m.run.settings.objectives]
        if not self._guess or all(member.run.trained_in for member in members):
            asked = asked.over(Objective(e.metric) for e in stated if e.metric in self._logged)
        self.objective = asked.with_mode_from(stated)

    @property
    def exists(self) -> bool:
        return bool(self.objective.metric or self._guess)

    @property
    def name(self) -> str:
        """Returns the metric's name in the report. Raises Refused if no run has that metric."""
        named, logged = self.objective.metric, self._logged
        if not named and self._guess:
            return self._guess
        if named and (
            all(name in logged for name in self._names)
            or any(member.bare_name(named, logged) for member in self._members)
        ):
            return named
        done = [each.run for each in self._members if each.run.status.state == "succeeded"]
        if not logged and not done:
            raise Refused("No run has written a metric yet. `cloudrl status` shows how they stand.")
        warned = why_unread([run.status for run in done])
        if not logged:
            unread = warned or no_metric_note(done[0].settings)
            raise Refused(f"No run has written a metric yet. In those that ended, {unread}.")
        have = f" They have: {first_few(logged, _MOST_METRICS)}."
        warned = f" Their warnings may say why: {warned}." if warned else ""
        if named:
            hint = did_you_mean(named, logged) or have
            raise Refused(f"No run has a metric '{named}'.{hint}{warned}")
        raise Refused(f"No metric looks like a return, so name one with --metric.{have}{warned}")

    @property
    def rivals(self) -> list[str]:
        """Returns the other names that could just as well be some run's return."""
        names = (n for m in self._members for n in self._candidates(m) if n != self.name_in(m))
        return list(dict.fromkeys(names))

    def name_in(self, member: Member, preferred: str | None = None) -> str:
        """Returns the metric's name in one run, which is `preferred` if that may be its return."""
        if self.objective.metric:
            own = (name for name in self._names if name in member.run.status.metrics)
            return next(own, self._names[0])
        candidates = self._candidates(member)
        known = (name for name in (preferred, self._guess) if name and name in candidates)
        return next(known, None) or next(iter(candidates), self._guess or "")

    @property
    def _names(self) -> list[str]:
        """Returns the named metric, or each name in `A,B` for scripts that name it differently."""
        named = self.objective.metric or ""
        parts = named.split(",")
        return parts if all(part in self._logged for part in parts) else [named]

    def _candidates(self, member: Member) -> list[str]:
        return [] if self.objective.metric else self._returns.get(member, [])


def why_unread(runs: Sequence[RunStatus]) -> str:
    """Returns the warnings of the first run that has any, since they name unreadable logs."""
    return next(("; ".join(run.warnings).rstrip(".") for run in runs if run.warnings), "")


def doubt_return(report: Report, rivals: Sequence[str], report_on: Callable[[str], Report]) -> None:
    """Withholds each win that does not hold for every metric which could be the return."""
    if rivals:
        names = first_few([report.metric, *rivals], _MOST_NAMED)
        report.warnings.append(
            f"The return could be any of {names}. The first is shown, and a winner must win by "
            "each. --metric NAME scores one alone."
        )
    for rival in rivals:
        if report.wins:
            report.withhold(to_returns([report.metric, *rivals]), unless=report_on(rival).wins)


def doubt_direction(report: Report) -> None:
    """Withholds all wins if higher is only assumed to be better, but training lowers the metric."""
    curves = (r.points.columns()[1] for r in report.scored if r.points is not None)
    if report.wins and not report.settings.objective.is_direction_known and mostly_fall(curves):
        report.withhold(to_direction(report.metric))


def to_returns(names: Sequence[str]) -> Objection:
    return Objection(
        f"the return could be any of {first_few(names, _MOST_NAMED)}, and they disagree",
        "Name one with --metric.",
    )


def to_direction(metric: str) -> Objection:
    return Objection(
        f"training lowers {metric}, and its name does not say which way is better",
        "Give --mode min or --mode max.",
    )


def mostly_fall(curves: Iterable[Array]) -> bool:
    """Returns whether most of these curves end lower than they began, by more than their SD."""

    def falls(values: Array) -> bool:
        values = values[is_finite(values)]
        if len(values) < _FEWEST_FOR_A_TREND:
            return False
        tenth = max(len(values) // 10, 1)
        return bool(values[:tenth].mean() - values[-tenth:].mean() > values.std())

    found = list(map(falls, curves))
    return 2 * sum(found) > len(found)
