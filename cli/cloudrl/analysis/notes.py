"""A report's warnings on its scores and its withheld verdicts. Pure."""

from collections.abc import Iterator, Sequence

from cloudrl.analysis.judge import Judge
from cloudrl.analysis.objections import FEW_SEEDS
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import UNEQUAL_STEPS

_MOST_NAMED = 5


def withheld_notes(report: Report, judge: Judge) -> Iterator[str]:
    """Write a note for each cause of a withheld verdict, as the text shows only some pairs."""
    concerned: dict[tuple[str | None, str | None], set[int]] = {}
    for index, (cause, remedy, _) in judge.barred.items():
        concerned.setdefault((cause, remedy), set()).add(index)
    own_faults = set(concerned)
    for each in report.comparisons:
        # The remedy for few seeds is short, and stands in the pair's own line.
        if (
            each.withheld not in (None, FEW_SEEDS)
            and (each.withheld, each.remedy) not in own_faults
        ):
            concerned.setdefault((each.withheld, each.remedy), set()).update((each.a, each.b))
    for (why, what_to_do), indexes in concerned.items():
        groups = [report.groups[index] for index in sorted(indexes)]
        names = [f"{g.label} on {g.task}" if len(report.tasks) > 1 else g.label for g in groups]
        yield f"Verdicts are withheld ({first_few(names)}): {why}. {what_to_do}"


def first_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = len(names) - most
    return "; ".join(names[:most]) + (f"; and {more:,} more" if more > 0 else "")


def scoring_notes(report: Report) -> Iterator[str]:
    kind = report.settings.score.kind
    spans = [
        f"{each.start:,} to {each.end:,}" + (f" on {each.task}" if each.task else "")
        for each in report.stretches
    ]
    gaps = [
        f"{start:,} to {end:,}" + (f" on {each.task}" if each.task else "")
        for each in report.stretches
        for start, end in each.gaps
    ]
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
    steps: dict[str | None, list[int]] = {}
    for run in report.runs:
        if run.score is not None:
            steps.setdefault(run.task, []).append(run.last_step or 0)
    for task, last in steps.items():
        if max(last) > min(last) * UNEQUAL_STEPS:
            yield (
                f"Runs{f' on {task}' if task else ''} "
                f"{'are compared' if kind == 'final' else 'end'} at unequal steps, "
                f"from {min(last):,} to {max(last):,}."
            )
