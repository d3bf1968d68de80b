"""Describes a search's progress and outcome in sentences."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cloudrl.analysis.background import Search
from cloudrl.analysis.importances import MOST_TRIALS, Importances
from cloudrl.analysis.number_text import interval, number
from cloudrl.analysis.verdict_text import joined
from cloudrl.spec.labels import shown, varying
from cloudrl.state.deletion_summary import counted
from cloudrl.state.tuning import Pick, Tuning, no_effect

TRIAL_STATES = ("finished", "pruned", "failed", "live", "unfinished")

_TIED = "(tied)"


def configuration(params: dict[str, Any], separator: str = ",") -> str:
    return separator.join(f"{key}={shown(value)}" for key, value in params.items())


def standing(tuning: Tuning) -> str:
    if best := tuning.best:
        rank = "Pick" if tuning.has_pick else "Leader"
        score = f"{number(best.tuning_score)}; {_direction(tuning)}"
        return f"{_used(tuning)} {rank}: {_values(best)} ({score})"
    return _used(tuning)


def pick_or_leader(tuning: Tuning) -> str:
    """Tells how a search stands, with its pick's score on fresh seeds once there is one."""
    if not (tuning.best and tuning.best.score is not None):
        return standing(tuning)
    return f"{_used(tuning)} Pick: {_values(tuning.best)}\n{next(fresh_scores(tuning))}"


def in_brief(tuning: Tuning) -> str:
    """Names the values of the pick or the leader that were searched for, in a few words."""
    trials = counted(tuning.trials, "trial")
    if not (best := tuning.best):
        return f"no leader after {trials}"
    keys = varying(tuning.runs)
    searched = {key: value for key, value in best.params.items() if key in keys} or best.params
    rank = "picked" if tuning.has_pick else "leader"
    return f"{rank} {_values(replace(best, params=searched))} ({trials})"


def outcome(tuning: Tuning) -> Iterator[str]:
    best = tuning.best
    if not best or best.score is None:
        yield standing(tuning)
        return
    yield _used(tuning)
    yield f"Best: {_values(best)}"
    if best.no_effect:
        yield no_effect(best.no_effect)
    yield from fresh_scores(tuning)
    yield from filter(None, [tuning.verdict])
    yield f"To run it: {best.submit}"


def fresh_scores(tuning: Tuning) -> Iterator[str]:
    """Words the scores of the pick and of the defaults on fresh seeds, if they have any."""
    if not (best := tuning.best) or best.score is None:
        return
    chosen_on = f"{number(best.tuning_score)} on those that chose it"
    yield f"{score_name(tuning)}: {_score(best)} ({chosen_on}); {_direction(tuning)}"
    if tuning.defaults and tuning.defaults.score is not None:
        yield f"The script's defaults: {_score(tuning.defaults)}"


def score_name(tuning: Tuning) -> str:
    scale = f", normalised over {tuning.tasks} tasks" if tuning.tasks > 1 else ""
    return f"{tuning.metric or 'score'}{scale}"


def scale_note(tuning: Tuning) -> str:
    return (
        f"A score is the mean over {tuning.tasks} tasks. On each, 0 is the worst of the first "
        "trials to finish, and 1 the best."
    )


def rank(search: Search) -> str:
    return "Pick" if search.tuning.has_pick else "Leader"


def no_pick(tuning: Tuning) -> str:
    return "It has no pick." if tuning.problem else "It has no pick yet."


def best_values(search: Search) -> dict[str, str]:
    """Returns the value on each axis of the pick or the leader, if there is one."""
    best = search.tuning.best
    if not (best and search.has_best_trial):
        return {}
    return {k: _TIED if k in best.no_effect else shown(best.params[k]) for k in search.space}


def best_score(search: Search) -> Iterator[str]:
    """Words the score of the pick or the leader, and how far that can be trusted."""
    tuning = search.tuning
    if not ((best := tuning.best) and search.has_best_trial):
        return
    if best.score is not None:
        yield from fresh_scores(tuning)
        return
    yield (
        f"{score_name(tuning)}: {number(best.tuning_score)} on the seeds that chose it, which "
        f"flatter it; {_direction(tuning)}"
    )
    if tuning.is_unconfirmed_pick:
        yield "A later stage of the study runs it on fresh seeds"


def why_stopped(tuning: Tuning) -> str | None:
    return tuning.problem and f"The search stopped: {tuning.problem}."


def what_next(tuning: Tuning) -> str:
    resume = f"The same command, or `cloudrl resume {tuning.experiment}`, goes on from here."
    return tuning.remedy or resume


def name(search: Search) -> str:
    return " on ".join(filter(None, [search.variant, *search.task.values()])) or search.experiment


def progress(search: Search) -> str:
    counts = Counter(trial.state for trial in search.trials)
    states = ", ".join(f"{counts[state]:,} {state}" for state in TRIAL_STATES if counts[state])
    return f"{_used(search.tuning)} Of those, {states}."


def what_mattered(found: Importances) -> str:
    """Says which parameters mattered, and never that one did not: its effect may only be small."""
    if found.problem:
        return f"It cannot be told which parameters mattered: {found.problem}."
    trials = f"{'the first ' if found.trials == MOST_TRIALS else ''}{found.trials} trials"
    if not found.shares:
        return f"In {trials}, no parameter had an effect that can be told from luck."
    is_alone = len(found.shares) + len(found.unclear) == 1
    names = [k if is_alone else f"{k} ({percent(share)})" for k, share in found.shares.items()]
    rest = f" No effect of {joined(found.unclear, 'or')} can be told from luck."
    return f"In {trials}, {joined(names)} mattered.{rest if found.unclear else ''}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _values(pick: Pick) -> str:
    return configuration({k: _TIED if k in pick.no_effect else v for k, v in pick.params.items()})


def _direction(tuning: Tuning) -> str:
    def better(is_higher: bool) -> str:
        return "higher" if is_higher else "lower"

    if tuning.tasks > 1:
        return f"{better(tuning.mode == 'max')} {tuning.metric} is better, and scores higher"
    return f"{better(tuning.maximises)} is better"


def _used(tuning: Tuning) -> str:
    return f"Budget: {tuning.budget_used:.1f} of {tuning.budget:g} runs, in {tuning.trials} trials."


def _score(pick: Pick) -> str:
    spread = f" {interval(pick.ci)}" if pick.ci else ""
    seeds = f"{len(pick.seeds)} fresh seeds" if pick.seeds[1:] else "1 fresh seed"
    return f"{number(pick.score)}{spread} on {seeds}"
