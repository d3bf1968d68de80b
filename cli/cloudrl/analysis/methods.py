"""Words how the runs were tuned, trained and scored, for a paper's methods section."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from cloudrl.analysis.background import Search
from cloudrl.analysis.report import Report
from cloudrl.analysis.verdict_text import joined, scored_by
from cloudrl.core.group_by import group_by
from cloudrl.spec.labels import shown

_CHECKPOINTS = {"best": "its best", "latest": "its last", "all": "each", None: "its"}


def methods_line(report: Report, checkpoint: str | None) -> str:
    """`checkpoint` is that of each trained run from which the scored ones start, if known."""
    variants = dict.fromkeys(run.status.variant for run in report.scored if not run.status.role)
    searches = [each for each in report.searches if not variants or each.variant in variants]
    sentences = []
    if searches:
        clauses = list(_tuning(report, searches))
        tuned = {each.variant for each in searches}
        if others := [name for name in variants if name and name not in tuned]:
            clauses.append(f"{joined(others)} {'were' if others[1:] else 'was'} not tuned")
        sentences.append("; ".join(clauses))
    if report.groups:
        sentences.append(_training(report, searches, checkpoint))
    return " ".join(f"{sentence}." for sentence in sentences)


def _tuning(report: Report, searches: Sequence[Search]) -> Iterator[str]:
    """Yields a clause for each set of searches that were given the same."""
    params = group_by((run.status for run in report.scored), lambda status: status.variant)

    def terms(search: Search) -> tuple[str, bool]:
        own = params.get(search.variant, [])
        fixed = [
            f"{key}={text}"
            for key, text in search.fixed.items()
            if not own or any(shown(each.params.get(key)) != text for each in own)
        ]
        tasks, budget = search.tuning.tasks, search.tuning.budget
        where = f" across {tasks} tasks" if tasks > 1 else ""
        space = joined([f"{key} in {axis}" for key, axis in search.space.items()])
        return (
            f"{' for each task' if search.task else where} over {space}, with a budget of "
            f"{budget:g} run{'s' * (budget != 1)}"
            f"{f' at {joined(fixed)}' if fixed else ''}"
        ), search.pick is not None

    for (given, has_pick), alike in group_by(searches, terms).items():
        names = list(dict.fromkeys(each.variant for each in alike if each.variant))
        verb = "were each" if names[1:] else "was"
        trials = _count([len(each.trials) for each in alike], "trial")
        seeds = _count([len(each.seeds) for each in alike], "seed")
        so_far = "" if has_pick else ", and no pick"
        yield f"{joined(names) or 'The script'} {verb} tuned{given} ({trials} on {seeds}{so_far})"


def _training(report: Report, searches: Sequence[Search], checkpoint: str | None) -> str:
    runs, tuning = report.scored, {seed for each in searches for seed in each.seeds}
    are_fresh = tuning and tuning.isdisjoint(run.status.seed for run in runs)
    seeds = _count([g.n + g.missing for g in report.groups], "other seed" if are_fresh else "seed")
    text = f"Each configuration was trained on {seeds}{' per task' if report.tasks[1:] else ''}"
    if inner := Counter(run.status.id for run in report.runs if run.inner_seed):
        text += f" (each process trains {_count(inner.values(), 'seed')})"
    start = f"{_CHECKPOINTS[checkpoint]} checkpoint"
    if all(run.is_joined for run in runs):
        text += f", and each seed was trained further from {start}"
    elif all(run.trained_in for run in runs):
        text += f", and each seed was scored in a further run from {start}"
    if lost := len(report.left_out):
        text += f" ({lost:,} of {len(report.runs):,} have no score and are left out)"
    return f"{text}; scores are of {report.metric}: {scored_by(report)}"


def _count(counts: Collection[int], noun: str) -> str:
    fewest, most = min(counts), max(counts)
    return f"{f'{fewest:,} to ' if fewest < most else ''}{most:,} {noun}{'' if most == 1 else 's'}"
