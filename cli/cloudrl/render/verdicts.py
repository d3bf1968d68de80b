"""A report in sentences and rows of figures, for the terminal and the page alike."""

from collections.abc import Iterator

from cloudrl.analysis.report import Aggregate, Group, Report
from cloudrl.analysis.statistics import FEW_SEEDS, Comparison, Interval
from cloudrl.render.tables import number

_MOST_PAIRS = 15
_MOST_NAMED = 20
_SMALLEST_SHOWN = 0.0001

GROUP_COLUMNS = ["n", "mean", "95% interval", "median", "IQM"]
AGGREGATE_COLUMNS = ["IQM", "95% interval"]
NO_PEEKING = (
    "To settle an open comparison, fix the number of seeds first and use fresh ones: "
    "adding seeds until a winner appears inflates false winners."
)


def heading(report: Report) -> str:
    better = "higher" if report.mode == "max" else "lower"
    points = f"last {report.last} points"
    stretched = {stretch.task for stretch in report.stretches}
    if stretched:
        points = "final stretch" if stretched >= {*report.tasks} else f"{points} or final stretch"
    return f"{report.metric}: the mean of each run's {points}; {better} is better."


def interval(ci: Interval | None) -> str:
    return f"[{number(ci[0])}, {number(ci[1])}]" if ci else "none"


def ranked(report: Report, task: str | None) -> list[int]:
    """List the indexes of the task's groups, the best mean first."""
    indexes = (index for index, group in enumerate(report.groups) if group.task == task)
    return sorted(indexes, key=lambda i: report.groups[i].mean, reverse=report.mode == "max")


def group_rows(report: Report, task: str | None) -> list[tuple[Group, list[str]]]:
    return [
        (g, [str(g.n), number(g.mean), interval(g.ci), number(g.median), number(g.iqm)])
        for g in (report.groups[index] for index in ranked(report, task))
    ]


def aggregate_rows(report: Report) -> list[tuple[Aggregate, list[str]]]:
    best_first = sorted(report.aggregates, key=lambda each: -each.iqm)
    return [(each, [number(each.iqm), interval(each.ci)]) for each in best_first]


def verdicts(report: Report, task: str | None) -> Iterator[str]:
    """Word the verdict on every pair, or among many on the best against its nearest rivals."""
    places = {index: place for place, index in enumerate(ranked(report, task))}
    pairs = [each for each in report.comparisons if each.a in places]
    pairs.sort(key=lambda each: sorted((places[each.a], places[each.b])))
    told = pairs if len(pairs) <= _MOST_PAIRS else pairs[:5]
    for each in told:
        yield _verdict(report, each, swap=places[each.b] < places[each.a])
    if rest := pairs[len(told) :]:
        decided = sum(each.winner is not None for each in rest)
        yield f"Of {len(rest):,} more pairs, {decided:,} have a winner. --json lists them all."


def is_open(report: Report) -> bool:
    return any(each.winner is None and each.seeds_needed for each in report.comparisons)


def improvements(report: Report) -> Iterator[str]:
    for each in report.improvements:
        a, b = (report.aggregates[index].label for index in (each.a, each.b))
        chance, ci = each.probability, each.ci
        if chance < 0.5:
            a, b, chance, ci = b, a, 1 - chance, ci and (1 - ci[1], 1 - ci[0])
        spread = f" [{ci[0]:.2f}, {ci[1]:.2f}]" if ci else ""
        odds = f"A run of {a} beats one of {b} with probability {chance:.2f}{spread}."
        if each.winner is not None:
            winner = report.aggregates[each.winner].label
            yield f"{odds} {winner} wins across tasks, {_p_text(each.p_corrected)}."
        elif each.withheld:
            yield f"{odds} No verdict across tasks: {each.withheld}. {each.remedy}"
        else:
            yield f"{odds} Across tasks it is too close to call."


def left_out(report: Report) -> list[str]:
    runs = report.left_out
    lines = [f"{report.name_of(run)}: {run.left_out}" for run in runs[:_MOST_NAMED]]
    if len(runs) > len(lines):
        lines.append(f"and {len(runs) - len(lines):,} more, named by --json")
    count = f"{len(runs):,} of {len(report.runs):,} runs are left out of the figures:"
    return [count, *lines] if runs else []


def _p_text(p: float | None) -> str:
    is_shown = p and p >= _SMALLEST_SHOWN
    return f"corrected p = {p:.2g}" if is_shown else f"corrected p < {_SMALLEST_SHOWN}"


def _verdict(report: Report, each: Comparison, swap: bool) -> str:
    ahead, behind = (report.groups[i] for i in ((each.b, each.a) if swap else (each.a, each.b)))
    ci = each.ci and ((-each.ci[1], -each.ci[0]) if each.difference < 0 else each.ci)
    gap = number(abs(each.difference)) + (f" {interval(ci)}" if ci else "")
    if each.winner is not None:
        return f"{ahead.label} beats {behind.label} by {gap}, {_p_text(each.p_corrected)}."
    why = f"undecided, as {each.withheld}" if each.withheld else "too close to call"
    # The other remedies are long, and each is given once, in a note.
    advice = f" {each.remedy}" if each.withheld == FEW_SEEDS.cause else ""
    if each.seeds_needed:
        count = f"about {each.seeds_needed}" if each.seeds_needed <= 1000 else "over 1,000"
        advice += f" A fresh comparison would need {count} seeds a side."
    return f"{ahead.label} against {behind.label}: {why} (gap {gap}).{advice}"
