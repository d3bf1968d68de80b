"""Puts a report into sentences and rows of figures, for the terminal, the pages and the paper."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from cloudrl.analysis.background import Search
from cloudrl.analysis.number_text import interval, number
from cloudrl.analysis.objections import FEW_SEEDS
from cloudrl.analysis.report import Aggregate, Group, Overall, Report
from cloudrl.analysis.statistics import Comparison

_MOST_PAIRS = 15
_MOST_NAMED = 20
_SMALLEST_SHOWN = 0.0001

AGGREGATE_COLUMNS = ["IQM", "95% interval"]
NO_PEEKING = (
    "To settle an open comparison, use fresh seeds and a plan made beforehand: "
    "seeds that are added by hand after a look are judged much more strictly."
)

NORMALISED_IQM = "Normalised IQM"


def heading(report: Report) -> str:
    better = "higher" if report.maximises else "lower"
    return f"{report.metric}: {scored_by(report)}; {better} is better."


def scored_by(report: Report) -> str:
    (kind, value), last = report.settings.score, report.settings.last
    if kind == "auc":
        return "the mean of each run's curve"
    if kind == "best":
        return "each run's best bin of steps"
    if kind == "at":
        where = f"step {value:,.12g}"
        return f"the mean of the {last} points up to {where}" if last else f"the value at {where}"
    if kind == "steps-to":
        verb = "reaches" if report.mode == "max" else "falls to"
        return f"the steps until it {verb} {value:.12g}"
    points = f"last {report.last} points"
    if stretched := {stretch.task for stretch in report.stretches}:
        points = "final stretch" if stretched >= {*report.tasks} else f"{points} or final stretch"
    return f"the mean of each run's {points}"


def method(report: Report) -> str:
    if report.is_planned:
        return "Verdicts use Pocock's level at each planned look, shared among all pairs."
    if report.counts_steps:
        return "Verdicts use an exact rank-sum test, Holm-corrected over all pairs."
    return "Verdicts use Welch's t, Holm-corrected over all pairs, and a shuffle test."


def ranked(report: Report, task: str | None) -> list[int]:
    """Lists the indexes of the task's groups, the best mean first."""
    indexes = (index for index, group in enumerate(report.groups) if group.task == task)
    return sorted(indexes, key=lambda i: report.groups[i].mean, reverse=report.maximises)


def group_columns(report: Report) -> list[str]:
    counts = ["n", "reach it"] if report.counts_steps else ["n"]
    return [*counts, "mean", "95% interval", "median", "IQM"]


def group_rows(report: Report, task: str | None) -> list[tuple[Group, list[str]]]:
    def figures(g: Group) -> list[str]:
        counts = [g.n, g.n - g.never_reached] if report.counts_steps else [g.n]
        ci = None if g.never_reached else g.ci
        return [*map(str, counts), number(g.mean), interval(ci), number(g.median), number(g.iqm)]

    return [(g, figures(g)) for g in (report.groups[index] for index in ranked(report, task))]


def subject_search(report: Report) -> Search | None:
    """Returns the search that the whole report is of, if that gave its runs the same scores."""
    searches = report.own_searches if len(report.experiments) == 1 else []
    return next((it for it in searches if it.scores_like(report.settings, report.metric)), None)


def aggregate_rows(report: Report) -> list[tuple[Aggregate, list[str]]]:
    """A search has none: it states its own score across tasks, and a second would confuse."""
    if subject_search(report):
        return []
    best_first = sorted(report.aggregates, key=lambda each: -each.iqm)
    return [(each, [number(each.iqm), interval(each.ci)]) for each in best_first]


def verdicts(report: Report, task: str | None) -> Iterator[str]:
    """Words each pair's verdict or, if there are many, those of the best and its nearest rivals."""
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


def how_to_settle(report: Report) -> str:
    if any(run.settings.stage for run in report.scored):
        return (
            f"{NO_PEEKING} In the study's file, give the stage that trains more `seeds` and a "
            "`seed_start` past the present ones, and submit it."
        )
    command = f" This adds them in rounds: {report.follow_up}" if report.follow_up else ""
    return NO_PEEKING + command


def improvements(report: Report) -> Iterator[str]:
    overall = {(each.a, each.b): each for each in report.overall}
    iqms = [-each.iqm for each in report.aggregates]
    for each in sorted(report.improvements, key=lambda e: sorted((iqms[e.a], iqms[e.b]))):
        a, b = (report.aggregates[index].label for index in (each.a, each.b))
        chance, ci, verdict = each.probability, each.ci, overall.get((a, b))
        if chance < 0.5:
            a, b, chance, ci = b, a, 1 - chance, ci and (1 - ci[1], 1 - ci[0])
        # Rounded outwards, so that no interval looks certain.
        ends = ci and (math.floor(ci[0] * 100) / 100, math.ceil(ci[1] * 100) / 100)
        spread = f" [{ends[0]:.2f}, {ends[1]:.2f}]" if ends else ""
        odds = f"A run of {a} beats one of {b} with probability {chance:.2f}{spread}."
        yield f"{odds} {_overall(verdict)}" if verdict else odds


def _overall(each: Overall) -> str:
    if each.winner is not None:
        return f"{each.winner} wins across tasks, {_p_text(each.p_corrected)}."
    if each.withheld:
        return f"No verdict across tasks: {each.withheld}. {each.remedy}"
    return "Across tasks it is too close to call."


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
    swap = swap if each.winner is None else each.winner == each.b  # ranks may differ from means
    ahead, behind = (report.groups[i] for i in ((each.b, each.a) if swap else (each.a, each.b)))
    ci = each.ci and ((-each.ci[1], -each.ci[0]) if each.difference < 0 else each.ci)
    gap = number(abs(each.difference)) + (f" {interval(ci)}" if ci else "")
    if each.winner is not None and report.counts_steps:
        return f"{ahead.label} gets there sooner than {behind.label}, {_p_text(each.p_corrected)}."
    if each.winner is not None:
        return f"{ahead.label} beats {behind.label} by {gap}, {_p_text(each.p_corrected)}."
    why = f"undecided, as {each.withheld}" if each.withheld else "too close to call"
    # The other remedies are long, and each is given once, in a note.
    advice = f" {each.remedy}" if each.withheld == FEW_SEEDS else ""
    if each.next_seeds:
        resume = f"`cloudrl resume {ahead.experiment}`"
        advice = f" Its next look is at {each.next_seeds} seeds; {resume} goes on."
    elif each.seeds_needed and each.seeds_needed <= min(g.n + g.missing for g in (ahead, behind)):
        advice += " A fresh comparison of these two alone would probably settle it."
    elif each.seeds_needed:
        count = f"about {each.seeds_needed}" if each.seeds_needed <= 1000 else "over 1,000"
        advice += f" A fresh comparison would need {count} seeds a side."
    return f"{ahead.label} against {behind.label}: {why} (gap {gap}).{advice}"


def which_is_better(maximises: bool, is_normalised: bool) -> str:
    """Says which way is better. If normalised scores are shown too, higher is better for those."""
    if maximises:
        return "Higher is better."
    return "Lower is better; normalised, higher is." if is_normalised else "Lower is better."


class SeedCounts:
    """Counts the scored and the lost seeds, even of configurations that have no score at all."""

    def __init__(self, report: Report) -> None:
        self._scored = Counter({(group.label, group.task): group.n for group in report.groups})
        self._lost = Counter((run.label, run.task) for run in report.left_out)
        self.labels = list(dict.fromkeys([*report.labels, *(label for label, _ in self._lost)]))
        self.tasks = list(dict.fromkeys([*report.tasks, *(task for _, task in self._lost)]))

    def has_runs(self, label: str, *tasks: str | None) -> bool:
        return all(self._scored[label, task] + self._lost[label, task] for task in tasks)

    def mark(self, label: str, *tasks: str | None) -> str:
        """Says how many of its seeds on these tasks have a score, unless all do."""
        scored, lost = (sum(n[label, task] for task in tasks) for n in (self._scored, self._lost))
        return f"{scored}/{scored + lost} seeds" if lost else ""


def joined(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
