"""Finds reasons to withhold a verdict that lie in how the runs were made, not in their scores."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from cloudrl.analysis.inner_seeds import to_one_agent
from cloudrl.analysis.measures import Measure
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun
from cloudrl.analysis.series import Series
from cloudrl.analysis.significance import FEWEST_SEEDS, Array
from cloudrl.analysis.statistics import Objection
from cloudrl.analysis.translations import unshared_fixes
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.returns import is_episode_return
from cloudrl.spec.project import FILE_NAME
from cloudrl.state.resets import ARCHIVE_MARK

PAST_COINCIDENCE = 5  # different values in a curve; with fewer, two seeds may agree by chance
_ENDS = 16  # points

FEW_SEEDS = f"no winner is named below {FEWEST_SEEDS} seeds a side"
FAILURES = "the lead does not survive scoring the leader's failed and NaN seeds as the worst seen"
HALF_FAILED = "half or more of the leader's seeds failed or ended in NaN"
UNLIKE_STEPS = "the lead does not hold when both are scored at the same steps"
UNLIKE_LENGTHS = "the lead does not hold when both are scored over the same share of their steps"

IGNORED_SEED = Objection(
    "different seeds gave one and the same curve, so the script seems to ignore its seed",
    "Name the flag that it reads with `seed_flag`, or write it in the command, as in --rng {seed}.",
)
UNCERTAIN_STEPS = Objection(
    "a retry counted its steps from 0 again, and the lead depends on where it went on from",
    "Use --score final, or score a log whose steps go on after a reload. Stable-Baselines3's "
    "TensorBoard log does with reset_num_timesteps=False.",
)
UNLIKE_GAPS = Objection(
    "the lead does not hold without the steps at which the other has no values",
    "Use --score final, or --score at:STEP with a step at which both have one.",
)
UNLIKE_RATES = Objection(
    "the lead does not hold when both are read at as many points",
    "Have them log equally often, or use --score auc.",
)


def to_unequal_axes(cause: str, runs: Sequence[ScoredRun], measure: Measure) -> Objection:
    """Returns an objection with this cause, and a remedy that says how to line the runs up."""
    ends = [run.last_step or 0 for run in runs]
    facts = f"They end at steps {min(ends):,} to {max(ends):,}."
    if all(run.counts_rows for run in runs):
        remedy = f"{facts} If the script logs no `step`, rows count as steps, so have it log one."
    else:
        remedy = f"{facts} --score at:{min(ends)} compares them at one step."
    if any(run.is_imported for run in runs):
        remedy += " If logs were cut short, import them again once they are whole."
    else:
        score = "" if measure.rule.kind == "final" else "--score final "
        remedy += f" {score}--last {DEFAULT_LAST} compares their last points, wherever they lie."
    return Objection(cause, remedy)


def to_unfinished(runs: Sequence[ScoredRun]) -> Objection | None:
    """Returns an objection if a run is unfinished, since the first to end are no fair sample."""
    if not (unfinished := [run for run in runs if run.is_unfinished]):
        return None
    run = next((each for each in unfinished if not each.status.held), unfinished[0])
    name = run.experiment
    if ARCHIVE_MARK in name:
        remedy = "They are archived, so pick those that did with --where seed=A,B."
    elif run.status.held:
        remedy = f"`cloudrl wait {name}` waits for them."
    elif run.settings.stage:
        remedy = f"`cloudrl status {name}` shows how they stand, and {_submit(run)} finishes them."
    else:
        remedy = f"`cloudrl resume {name}` finishes them, and `cloudrl rm {name} RUN` removes one."
    again = " Then evaluate again." if run.trained_in == name and not run.settings.stage else ""
    return Objection("some runs have not finished", remedy + again)


def to_few_seeds(runs: Sequence[ScoredRun]) -> Objection | None:
    """Returns an objection to a group that has too few scores. `runs` includes those with none."""
    scored = sum(run.score is not None for run in runs)
    if scored >= FEWEST_SEEDS:
        return None
    if scored == len(runs):
        return Objection(FEW_SEEDS, _how_to_add_seeds(runs[0], FEWEST_SEEDS), wants_seeds=True)
    cause = f"{FEW_SEEDS}, and only {scored} of {len(runs)} runs of one have a score"
    return to_lost_seeds(cause, runs)._replace(wants_seeds=True)


def to_lost_seeds(cause: str, runs: Sequence[ScoredRun]) -> Objection:
    """Returns an objection whose remedy suits the unscored runs of this one configuration."""
    lost = [run for run in runs if run.score is None]
    seeds = len({run.status.seed for run in runs})
    more = _how_to_add_seeds(runs[0], max(seeds, FEWEST_SEEDS) + FEWEST_SEEDS)
    failed = [r for r in lost if r.status.state != "succeeded" and ARCHIVE_MARK not in r.experiment]
    if not failed:
        return Objection(cause, f"The list of runs left out says why. {more}")
    run = failed[0]
    command = _submit(run) if run.settings.stage else f"`cloudrl resume {run.experiment}`"
    retry = f"{command} retries the runs that failed."
    return Objection(cause, f"{retry} If they fail again, it takes more seeds. {more}")


def _submit(run: ScoredRun) -> str:
    """Returns the command that submits a run's study again."""
    files = filter(None, {run.settings.file} - {FILE_NAME})
    return f"`{shlex.join(['cloudrl', 'submit', *files])}`"


def _how_to_add_seeds(run: ScoredRun, count: int) -> str:
    if run.is_imported:
        return "Import the logs of more seeds."
    if run.settings.stage:
        stage = "the stage that trains" if run.trained_in else f"the stage '{run.settings.stage}'"
        return f"Give {stage} `seeds: {count}` or more, and run {_submit(run)}."
    if run.trained_in:
        return f"Train '{run.trained_in}' on {count} seeds or more, and evaluate it again."
    if run.status.role:  # whose seeds cannot change once they have had a verdict
        anew = " and --reset" if count > FEWEST_SEEDS else ""
        return f"Give the `tune` command again with --confirm {count}{anew}."
    if run.settings.rounds or ARCHIVE_MARK in run.experiment:
        return f"Submit under a new --name, with --seeds {count} or more."
    return f"Submit with --seeds {count} or more."


def to_unlike_metrics(runs: Sequence[ScoredRun]) -> Objection | None:
    """Returns an objection if it is only a guess that differently named metrics are the same."""
    names = sorted({run.metric for run in runs if run.metric})
    if len(names) < 2 or all(map(is_episode_return, names)):
        return None
    return Objection(
        f"the scripts' returns are called {' and '.join(names)}, and may not be the same thing",
        f"If they are, give --metric {shlex.quote(','.join(names))}. If not, name a shared one.",
    )


def in_training(objection: Objection, evaluation: ScoredRun) -> Objection:
    cause = f"in the training '{evaluation.trained_in}', {objection.cause}"
    then = "" if evaluation.settings.stage else " Then evaluate again."
    return Objection(cause, objection.remedy + then)


def to_translations(runs: Sequence[ScoredRun]) -> Objection | None:
    """Returns an objection if cloudrl's RLlib trainer treated some of the runs differently."""
    if subjects := unshared_fixes(run.translation for run in runs):
        return Objection(
            f"some runs began before cloudrl corrected its handling of {' and '.join(subjects)}",
            "Train the earlier ones anew with --reset, or leave them out.",
        )
    return None


def to_stale(runs: Iterable[ScoredRun]) -> Objection | None:
    return next((run.stale for run in runs if run.stale), None)


def to_group(runs: Sequence[ScoredRun]) -> Objection | None:
    """Returns an objection that bars a group from every verdict, if there is one."""
    if of_origin := to_stale(runs) or next((r.inherited for r in runs if r.inherited), None):
        return of_origin
    if mixed := to_translations(runs):
        return mixed
    if writers := sorted({name for run in runs for name in run.writers}):
        return Objection(
            f"the score mixes the metrics {' and '.join(writers)}",
            f"Choose one, as in --metric {shlex.quote(writers[0])}.",
        )
    seeds = Counter((r.status.seed, r.inner_seed) for r in runs if r.status.seed is not None)
    if twice := list(dict.fromkeys(str(seed) for (seed, _), count in seeds.items() if count > 1)):
        return Objection(
            f"seed {', '.join(twice)} is there twice",
            "Submit or import under a new name, with each seed once, or pick runs with --where.",
        )
    if has_copies([run.points for run in runs if run.points is not None]):
        return IGNORED_SEED
    if of_seeds := to_one_agent(runs):
        return of_seeds
    if rule := next((run.stopped_by for run in runs if run.stopped_by), None):
        return Objection(
            f"the stop rule `{rule}` ended runs, so their scores show only how far they overshot",
            "Name another --metric, or submit with a --stop on steps instead.",
        )
    return None


def has_copies(curves: list[Series]) -> bool:
    """Returns whether seeds gave identical curves that vary too much for that to be chance."""
    if len(curves) < 2:
        return False
    shared = min(each.size for each in curves)  # a limit on time cuts copies at different points

    def copies_among(alike: list[Series], start: int, stop: int) -> list[list[Series]]:
        def digest(each: Series) -> bytes:
            return hashlib.blake2b(each.columns(start, stop)[1].tobytes()).digest()

        return [same for same in group_by(alike, digest).values() if len(same) > 1]

    # As a rule their ends tell curves apart, and then the rest is not read.
    groups = [curves]
    for start, stop in ((0, min(_ENDS, shared)), (max(shared - _ENDS, 0), shared), (0, shared)):
        groups = [same for alike in groups for same in copies_among(alike, start, stop)]
    return any(
        variety(same[0].columns(0, shared)[1]) >= (2 if same == curves else PAST_COINCIDENCE)
        for same in groups
    )


def variety(values: Array) -> int:
    """Counts a curve's different values."""
    return len(np.unique(values[np.isfinite(values)]))
