"""Chooses the metric that scores checkpoints, and whether it is sure enough to delete by."""

import glob
import logging
from dataclasses import replace
from typing import Any

from cloudrl.core.metrics.objective import Objective
from cloudrl.core.records import Settings
from cloudrl.spec.experiment import CheckpointSettings, Experiment
from cloudrl.spec.request import Request

log = logging.getLogger(__name__)


def with_objectives(settings: Settings, experiment: Experiment, request: Request) -> Settings:
    """Gives checkpoints the runs' metric and mode, unless they have their own."""
    stated, rule = list(request.objectives), settings.checkpoints
    if rule and experiment.checkpoints:
        own, scoring = experiment.checkpoints.objective, request.scoring or experiment.report
        of_runs = scoring.objective if scoring else Objective()
        of_runs = Objective(of_runs.metric) if request.has_default_mode else of_runs
        rule = _rule(experiment.checkpoints, own.with_mode_from([of_runs]) if any(own) else of_runs)
        stated.append(own)
    objectives = [list(each) for each in stated if any(each)]
    scored_by = request.scoring.scoring if request.scoring else {}
    return replace(settings, checkpoints=rule, objectives=objectives, scoring=scored_by)


def _rule(asked: CheckpointSettings, objective: Objective) -> dict[str, Any]:
    obstacle = _why_not_pruned(asked, objective)
    if asked.keep and obstacle:
        log.warning("`checkpoints.keep` will delete nothing, since %s.", obstacle)
    elif not objective.is_direction_known:
        log.warning(
            "The checkpoint with the highest %s is taken to be the best. "
            "Set `checkpoints.mode` to max or min to settle that.",
            objective.metric,
        )
    keep = None if obstacle else asked.keep
    scoring = {"metric": objective.metric, "mode": objective.direction}
    return {"glob": asked.glob, "keep": keep, "prune": bool(keep), **scoring}


def _why_not_pruned(asked: CheckpointSettings, objective: Objective) -> str | None:
    if not glob.has_magic(asked.glob):
        return f"{asked.glob} names one checkpoint. Put * in `checkpoints.glob` where they differ"
    if not objective.metric:
        return "no metric is named to judge them by. Set `checkpoints.metric`"
    if not objective.is_direction_known:
        return (
            f"the name {objective.metric} does not say whether higher or lower is better. "
            "Set `checkpoints.mode` to max or min"
        )
    return None
