"""Words the question that a report answers, and its answer, for a reader who was not there."""

from collections import Counter
from collections.abc import Iterator

from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.number_text import interval, number
from cloudrl.analysis.remark import Remark
from cloudrl.analysis.report import Report
from cloudrl.analysis.verdict_text import SeedCounts, joined

_MOST_NAMED = 4


def question(report: Report) -> str:
    labels, tasks = SeedCounts(report).labels, list(filter(None, SeedCounts(report).tasks))
    searches = report.own_searches if is_of_searches(report) else []
    count = max([len(tasks), *(search.tuning.tasks for search in searches)])
    where = f" across {count} tasks" if count > 1 else f" on {tasks[0]}" if tasks else ""
    if searches:
        names = list(dict.fromkeys(name for search in searches for name in search.space))
    elif len(labels) < 2:
        who = joined(labels or report.experiments) or "it"
        if report.counts_steps:
            return f"How soon does {who} get {_goal(report)}{where}?"
        return f"What {report.metric} does {who} reach{where}?"
    else:
        are_set = all(key in run.status.params for run in report.runs for key in report.keys)
        are_named = any(run.status.variant for run in report.runs)
        names = report.keys if are_set and not are_named else []
    if 0 < len(names) <= _MOST_NAMED:
        subject, ending = joined(names), "" if names[1:] else "s"
    elif searches:
        subject, ending = f"values of {len(names)} parameters", ""
    else:
        is_short = len(labels) <= _MOST_NAMED and not any("=" in label for label in labels)
        subject = f"of {joined(labels)}" if is_short else f"of {len(labels):,} configurations"
        ending = "s"
    if report.counts_steps:
        return f"Which {subject} get{ending} {_goal(report)} soonest{where}?"
    metric, mode = report.metric, report.mode
    if searches:  # whose pick stands, however this report scores it
        metric, mode = searches[0].tuning.metric or metric, searches[0].tuning.mode
    best = "highest" if mode == "max" else "lowest"
    return f"Which {subject} give{ending} the {best} {metric or 'return'}{where}?"


def is_of_searches(report: Report) -> bool:
    searches = report.own_searches
    return bool(searches) and all(run.status.role for run in report.runs)


def answer(report: Report) -> str:
    """Sums the verdicts up in a sentence, which names a best only if that beat every other."""
    seeds = SeedCounts(report)
    if not report.groups:
        return "There is no verdict, as no run has a score."
    if len(seeds.labels) == 1:
        return _alone(report)
    is_across = len(seeds.tasks) > 1
    pairs = report.overall if is_across else report.comparisons
    wins = {win[:2] for win in report.wins if is_across == (len(win) == 2)}
    where, others = " across tasks" if is_across else "", len(seeds.labels) - 1
    for label, count in Counter(winner for winner, _ in wins).items():
        if count == others:
            return f"{label} is {'best' if others > 1 else 'better'}{where}."
    if wins and report.baseline:
        better = sorted(winner for winner, loser in wins if loser == report.baseline)
        who = joined(better) if 0 < len(better) <= _MOST_NAMED else f"{len(better)} of {others}"
        verb = "is" if len(better) == 1 else "are"
        return f"{who} {verb} shown to beat the baseline, {report.baseline}{where}."
    top = None if is_across else report.groups[verdicts.ranked(report, report.tasks[0])[0]].label
    if beaten := sum(winner == top for winner, _ in wins):
        return f"{top} has the best mean, but is shown to beat only {beaten} of {others} others."
    if wins:
        return f"Some configurations beat others{where}, but none is shown to beat them all."
    if not pairs or any(each.withheld for each in pairs):
        return f"There is no verdict{where}."
    return f"It is too close to call{where}."


def grounds(report: Report) -> Iterator[str]:
    """Yields the verdicts that the answer sums up."""
    if len(SeedCounts(report).tasks) == 1:
        yield from verdicts.verdicts(report, report.tasks[0]) if report.tasks else ()
        return
    yield from verdicts.improvements(report)
    within = Counter(win[:2] for win in sorted(report.wins) if len(win) == 3)
    for (winner, loser), count in within.most_common(_MOST_NAMED):
        yield f"Task by task, {winner} beats {loser} on {count} of {len(report.tasks)}."


def caveats(report: Report) -> list[str]:
    notes = (note for note in report.warnings if not isinstance(note, Remark))
    return list(filter(None, [_missing_scores(report), _rescored(report), *notes]))


def remarks(report: Report) -> list[str]:
    return [note for note in report.warnings if isinstance(note, Remark)]


def _missing_scores(report: Report) -> str | None:
    """Says which configurations lack scores, since those that are left may be the lucky ones."""
    if not (lost := Counter(run.label for run in report.left_out)):
        return None
    every = Counter(run.label for run in report.runs)
    named = [f"{n:,} of {every[label]:,} of {label}" for label, n in lost.most_common(_MOST_NAMED)]
    named += ["others"] if len(lost) > _MOST_NAMED else []
    return f"Runs that have no score are left out: {joined(named)}. They are listed at the end."


def _rescored(report: Report) -> str | None:
    searches = report.own_searches if report.groups else []
    if all(search.scores_like(report.settings, report.metric) for search in searches):
        return None
    return "A pick's own score is the search's. The verdicts and tables score its runs another way."


def _alone(report: Report) -> str:
    if len(report.groups) > 1:
        return "There is only one configuration, so nothing is compared. Its scores are below."
    (group,) = report.groups
    if group.never_reached:
        return f"It gets there on {group.n - group.never_reached} of {group.n} seeds."
    score = number(group.mean) + (" steps" if report.counts_steps else "")
    if group.n == 1:
        return f"{score}, on one seed."
    spread = f", with a 95% interval of {interval(group.ci)}" if group.ci else ""
    return f"{score}, as the mean of {group.n} seeds{spread}."


def _goal(report: Report) -> str:
    return f"{report.metric} to {report.settings.score.number:.12g}"
