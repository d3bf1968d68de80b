"""A report in sentences, for the terminal and the page alike."""

from collections.abc import Iterator

from cloudrl.results.report import Report
from cloudrl.results.statistics import FEWEST_SEEDS, Comparison, Interval
from cloudrl.results.tables import number

_MOST_PAIRS = 15
_MOST_NAMED = 20

NO_PEEKING = (
    "To settle an open comparison, fix the number of seeds first and use fresh ones: "
    "adding seeds until a winner appears inflates false winners."
)


def heading(report: Report) -> str:
    better = "higher" if report.mode == "max" else "lower"
    return f"{report.metric}: the mean of each run's last {report.last} points; {better} is better."


def interval(ci: Interval | None) -> str:
    return f"[{number(ci[0])}, {number(ci[1])}]" if ci else "none"


def ranked(report: Report, task: str | None) -> list[int]:
    """The task's groups, the best mean first."""
    indexes = (index for index, group in enumerate(report.groups) if group.task == task)
    return sorted(indexes, key=lambda i: report.groups[i].mean, reverse=report.mode == "max")


def verdicts(report: Report, task: str | None) -> Iterator[str]:
    """For every pair; or where there are many, for the best against its nearest rivals."""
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
    return any(each.winner is None for each in report.comparisons)


def improvements(report: Report) -> Iterator[str]:
    for each in report.improvements:
        a, b = (report.aggregates[index].label for index in (each.a, each.b))
        chance, ci = each.probability, each.ci
        if chance < 0.5:
            a, b, chance, ci = b, a, 1 - chance, ci and (1 - ci[1], 1 - ci[0])
        spread = f" [{ci[0]:.2f}, {ci[1]:.2f}]" if ci else ""
        yield f"A run of {a} beats one of {b} with probability {chance:.2f}{spread}."


def left_out(report: Report) -> list[str]:
    runs = report.left_out
    if not runs:
        return []
    lines = [f"{report.name_of(run)}: {run.left_out}" for run in runs[:_MOST_NAMED]]
    more = [f"and {len(runs) - len(lines):,} more, named by --json"] * (len(runs) > len(lines))
    return [
        f"{len(runs):,} of {len(report.runs):,} runs are left out of the figures:",
        *lines,
        *more,
    ]


def _verdict(report: Report, each: Comparison, swap: bool) -> str:
    ahead, behind = (report.groups[i] for i in ((each.b, each.a) if swap else (each.a, each.b)))
    ci = each.ci and ((-each.ci[1], -each.ci[0]) if each.difference < 0 else each.ci)
    gap = number(abs(each.difference)) + (f" {interval(ci)}" if ci else "")
    if each.winner is not None:
        return f"{ahead.label} beats {behind.label} by {gap}, corrected p = {each.p_holm:.2g}."
    why = "too close to call"
    if each.p_holm is None:
        why = f"no winner is named below {FEWEST_SEEDS} seeds a side"
        if min(ahead.n, behind.n) >= FEWEST_SEEDS:
            why = "a seed is repeated, so no winner is named"
    advice = ""
    if each.seeds_needed:
        count = f"about {each.seeds_needed}" if each.seeds_needed <= 1000 else "over 1,000"
        advice = f" A fresh comparison would need {count} seeds a side."
    return f"{ahead.label} against {behind.label}: {why} (gap {gap}).{advice}"
