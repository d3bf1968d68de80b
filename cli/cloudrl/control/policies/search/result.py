"""Summarises a search: its leading trial so far, or its pick with the score on fresh seeds."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.intervals import mean_interval
from cloudrl.analysis.objections import FEW_SEEDS
from cloudrl.analysis.report import Report
from cloudrl.analysis.significance import FEWEST_SEEDS
from cloudrl.analysis.study import Study
from cloudrl.analysis.submit_line import submit_line
from cloudrl.control.policies.search.history import DEFAULTS, Key
from cloudrl.control.policies.search.search import Search
from cloudrl.control.submission import Lane
from cloudrl.core.records import encode
from cloudrl.integrations.wandb.sweep import (
    CONFIG_VARIABLE,
    config_of,
    config_variables,
    with_arguments,
)
from cloudrl.spec.labels import SHORT_ID
from cloudrl.spec.typed_secrets import concealed
from cloudrl.spec.values import Value
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.tuning import Pick, SearchSummary, Tuning, no_effect

_LATER_SEEDS = 1000  # past the fresh ones, so that the next experiment repeats none


def summarise(
    search: Search, views: Mapping[str, RunView], problem: str | None, lane: Lane | None
) -> dict[str, Any]:
    """Makes a search's result as JSON data. Given its `lane`, it takes the search to have ended."""
    own, trials, strategy = search.views_of(views), search.trials(), search.strategy
    sign = 1 if search.settings.maximises else -1
    outcomes = search.history.outcomes.items()
    scores = {search.runs[k].id: sign * it.score for k, it in outcomes if it.score is not None}
    tuning = _standing(search, problem)
    if lane:
        tuning = _concluded(search, tuning, own, lane)
    objection = strategy.doubt(is_final=True) if trials else None
    better = "higher" if search.settings.objective.maximises else "lower"
    notes = [
        "Only fresh seeds are compared, and not those that did the choosing. The search ranked "
        f"its trials by {search.history.facts.metric or 'the return'}, where {better} is better."
    ]
    if objection:
        notes.append(f"No trial is best, as {objection.cause}. {objection.remedy}")
    elif trials and trials[0].score is not None and (idle := search.idle_axes(trials[0].number)):
        notes.append(no_effect(idle))
    summary = SearchSummary(
        result={k: v for k, v in vars(tuning).items() if k not in Status.__dataclass_fields__},
        generation=search.specification.generation,
        succeeded=sum(view.state == "succeeded" for view in own.values()),
        trials=[vars(trial) for trial in trials],
        has_pick=strategy.pick is not None,
        has_best_trial=not objection,
        scores=scores,
        notes=notes,
        scales={
            run.id: [sign * end for end in strategy.board.scale(key.task)]
            for key, run in search.runs.items()
            if search.design.tasks > 1 and run.role == "confirming"
        },
    )
    return dict(json.loads(encode(summary)))


def _standing(search: Search, problem: str | None) -> Tuning:
    """Tells how much of the budget is used, and which trial leads."""
    design, strategy, records, best = search.design, search.strategy, search.reader.records, None
    board = strategy.board
    ranked = [] if strategy.objection else board.ranked(board.finishers(), design.seeds)
    for leader in ranked[:1]:
        trial = leader if strategy.pick is None else strategy.pick
        params = _fixed(search) | search.params(trial)
        best = Pick(params, fmean(search.scores(trial, design.seeds)), trial=trial)
        best = replace(best, no_effect=search.idle_axes(trial))
    return Tuning(
        *(records.name, records.project, records.store.url, []),
        budget=design.budget,
        budget_used=search.spent,
        trials=len(search.history.trials),
        tasks=design.tasks,
        metric=search.history.facts.metric,
        mode=search.settings.objective.direction,
        maximises=design.tasks > 1 or search.settings.maximises,
        best=best,
        has_pick=bool(best) and strategy.pick is not None,
        problem=problem,
    )


def _concluded(search: Search, tuning: Tuning, views: Mapping[Key, RunView], lane: Lane) -> Tuning:
    """Adds the pick's score on fresh seeds, and any verdict against the defaults."""
    design, pick = search.design, search.strategy.pick
    if pick is None or tuning.best is None:
        return _without_pick(search, tuning, views)
    if not design.fresh:
        return replace(tuning, is_unconfirmed_pick=True)
    fresh = {
        key: view
        for key, view in views.items()
        if key.seed in design.fresh and key.trial in (pick, DEFAULTS)
    }
    report = _score_together(search, fresh)
    best = replace(_confirmed(search, tuning.best, pick), submit=_submit_line(search, pick, lane))
    tuning = replace(tuning, best=best)
    if (lost := len(design.fresh) - len(best.seeds)) and not tuning.problem:
        failed = [v.run.id[:SHORT_ID] for v in fresh.values() if v.state != "succeeded"]
        retry = f"`cloudrl resume {tuning.experiment} {' '.join(failed)}` tries them again."
        tuning = replace(
            tuning,
            problem=f"the pick failed on {lost} of {len(design.fresh)} fresh seeds",
            remedy=retry if failed else f"`cloudrl report {tuning.experiment}` says why.",
        )
    if not (design.against_defaults and best.seeds and report):
        return tuning

    if design.tasks > 1:
        sentences, winners = verdicts.improvements(report), [o.winner for o in report.overall]
    else:
        sentences = verdicts.verdicts(report, report.tasks[0])
        winners = [
            report.groups[c.winner].label for c in report.comparisons if c.winner is not None
        ]
    verdict = next(sentences, "No verdict: the defaults have no score.")
    if len(design.fresh) < FEWEST_SEEDS:
        verdict = f"No verdict: {FEW_SEEDS}. Give the command again with --confirm {FEWEST_SEEDS}."
    return replace(
        tuning,
        defaults=_confirmed(search, Pick(_fixed(search), None), DEFAULTS),
        verdict=verdict,
        winner=next(iter(winners), None),
    )


def _without_pick(search: Search, tuning: Tuning, views: Mapping[Key, RunView]) -> Tuning:
    if tuning.problem:
        is_unread = tuning.metric is None and any(v.state == "succeeded" for v in views.values())
        remedy = "Give the command again with --metric, or mend the log and add --reset."
        return replace(tuning, remedy=remedy) if is_unread else tuning
    if objection := search.strategy.objection:
        problem = f"no trial is best, as {objection.cause}"
        return replace(tuning, problem=problem, remedy=objection.remedy)
    if why := next(
        (each.left_out for each in search.history.outcomes.values() if each.left_out), None
    ):
        remedy = "Give a larger --budget, or other axes or scoring under a new --name."
        return replace(tuning, problem=f"no trial has a score (of one, {why})", remedy=remedy)
    return replace(tuning, problem="no trial finished")


def _score_together(search: Search, views: Mapping[Key, RunView]) -> Report | None:
    """Gives these runs the scores of their report, which finds steps that are common to all."""
    outcomes = search.history.outcomes
    finished = {view.run.id: key for key, view in views.items() if outcomes[key].score is not None}
    if not finished:
        return None
    settings = search.settings.model_copy(update={"metric": search.history.facts.metric})
    report = Study.read({search.reader: list(views.values())}, settings).report()
    for run in report.runs:
        if run.score is not None and (key := finished.get(run.status.id)):
            score = run.score if report.maximises else -run.score
            outcomes[key] = replace(outcomes[key], score=score)
    return report


def _fixed(search: Search) -> dict[str, Any]:
    return dict(concealed({key: value.meaning for key, value in search.experiment.params.items()}))


def _confirmed(search: Search, pick: Pick, trial: int) -> Pick:
    by_seed = {
        seed: score for seed in search.design.fresh for score in search.scores(trial, [seed])
    }
    scores = list(by_seed.values())
    return replace(
        pick, score=fmean(scores) if scores else None, ci=mean_interval(scores), seeds=list(by_seed)
    )


def _submit_line(search: Search, pick: int, lane: Lane) -> str:
    experiment, space = search.experiment, search.space
    tasks = {key: list({task[key].text: 0 for task in space.tasks}) for key in space.tasks[0]}
    overridden = {key for each in experiment.overrides for key in each.params}
    chosen = {k: v for k, v in experiment.params.items() if k not in overridden}
    chosen |= space.values(search.history.trials[pick])
    values = {key: [value.text] for key, value in chosen.items()} | tasks
    command, settings = experiment.command, lane.settings
    if search.specification.is_sweep:
        names = [*tasks, *([] if experiment.seed_flag == "none" else ["seed"])]
        placeholders = {key: Value(f"{{{key}}}", f"{{{key}}}") for key in names}
        nested = search.specification.nested
        values, command = tasks, with_arguments(command, chosen | placeholders, nested)[0]
        env = {k: v for k, v in settings.env.items() if k != CONFIG_VARIABLE}
        settings = replace(settings, env=env | config_variables(config_of(chosen, nested)))
    name = re.sub("-tune$", "", search.reader.records.name)
    start = search.design.fresh[0] + _LATER_SEEDS
    flags = ["--name", f"{name}-tuned", "--seeds", "5", "--seed-start", str(start)]
    for key, value in search.settings.objective._asdict().items():
        flags += [f"--{key}", value] if value and settings.checkpoints else []
    place = lane.queue.description, search.reader.records.store.url
    argv = search.runs[Key(pick, 0, search.design.seeds[0])].argv()
    return submit_line(settings, *place, argv, flags, values, command)
