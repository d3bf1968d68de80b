"""Words a report's warnings about its scores and its withheld verdicts."""

from collections.abc import Iterator, Sequence

from cloudrl.analysis.judge import Judge
from cloudrl.analysis.objections import FEW_SEEDS
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import UNEQUAL_STEPS
from cloudrl.core.group_by import group_by

_MOST_NAMED = 5


def withheld_notes(report: Report, judge: Judge) -> Iterator[str]:
    """Writes a note for each cause of a withheld verdict, as the text shows only some pairs."""
    concerned: dict[tuple[str | None, str | None], set[int]] = {}
    for index, (cause, remedy, _) in judge.barred.items():
        concerned.setdefault((cause, remedy), set()).add(index)
    own_faults = set(concerned)
    for each in report.comparisons:
        # The remedy for few seeds is short, and stands in the pair's own line.
        reason = each.withheld, each.remedy
        if each.withheld not in (None, FEW_SEEDS) and reason not in own_faults:
            concerned.setdefault(reason, set()).update((each.a, each.b))
    for (why, what_to_do), indexes in concerned.items():
        groups = [report.groups[index] for index in sorted(indexes)]
        names = [f"{g.label} on {g.task}" if len(report.tasks) > 1 else g.label for g in groups]
        yield f"Verdicts are withheld ({first_few(names)}): {why}. {what_to_do}"


def first_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = len(names) - most
    return "; ".join(names[:most]) + (f"; and {more:,} more" if more > 0 else "")


def scoring_notes(report: Report) -> Iterator[str]:
    kind = report.settings.score.kind
    spans = [_span(each.start, each.end, each.task) for each in report.stretches]
    gaps = [_span(*gap, each.task) for each in report.stretches for gap in each.gaps]
    if gaps:
        yield f"Every area leaves out the steps where some run is NaN: {first_few(gaps)}."
    if spans and kind != "final":
        yield f"Runs are scored over the steps that all of them cover: {first_few(spans)}."
    elif spans:
        yield (
            f"The last {report.last} points would cover unlike spans of steps, or much of "
            f"training, so runs are scored over a common final stretch: steps {first_few(spans)}. "
            "--last N scores N points instead."
        )
    if never := sum(group.never_reached for group in report.groups):
        yield (
            f"Runs that never get there ({never:,}) count as worst. Their score is a step past the "
            "longest run's last, so a mean that includes one is only a lower bound."
        )
    if kind == "at" or (report.counts_steps and not never):
        return
    for task, runs in group_by(report.scored, lambda run: run.task).items():
        last = [run.last_step or 0 for run in runs]
        if max(last) > min(last) * UNEQUAL_STEPS:
            yield (
                f"Runs{f' on {task}' if task else ''} "
                f"{'are compared' if kind == 'final' else 'end'} at unequal steps, "
                f"from {min(last):,} to {max(last):,}."
            )


def _span(start: int, end: int, task: str | None) -> str:
    return f"{start:,} to {end:,}" + (f" on {task}" if task else "")
