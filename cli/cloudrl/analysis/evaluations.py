"""Derives an evaluation's traits from those of its training and of its own command."""

import re
from dataclasses import replace

from cloudrl.analysis.tasks import is_environment_key, is_usual_task_key
from cloudrl.analysis.traits import Traits, reported_traits
from cloudrl.core.records import Run, Settings
from cloudrl.spec.labels import shown

RESETS = "resets"  # of the training; a run's id hashes it, and it sets no configuration apart
CHECKPOINT_PATH = "checkpoint-path"

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def is_evaluation(run: Run, settings: Settings) -> bool:
    return bool(run.checkpoint) and not settings.restore


def evaluation_traits(run: Run, settings: Settings) -> Traits:
    """Merges the two. Where they differ on a key, training's value becomes `KEY-trained`."""
    trained = {key: value for key, value in run.params.items() if key != RESETS}
    own = reported_traits(replace(run, params={}), settings)
    found = reported_traits(replace(run, params=trained), settings)
    if "command" in trained:
        found["evaluator"] = own.pop("command")
    placed = {name for word in settings.command for name in _PLACEHOLDER.findall(word)}
    tasks = [key for key in trained if is_usual_task_key(key) and key not in placed | own.keys()]
    for key, value in own.items():
        holds = set(_PLACEHOLDER.findall(shown(value)))
        if key in trained and key not in holds:
            found |= {key: value, f"{key}-trained": trained[key]}
        elif is_usual_task_key(key) and not holds:
            found = _on_task(found, key, [each for each in tasks if each in found])
    return found


def _on_task(traits: Traits, key: str, trained: list[str]) -> Traits:
    """Makes `key` the task, where training called its own task by other names."""
    found = dict(traits)
    for other in trained:
        if is_environment_key(key) and is_environment_key(other):
            found[f"{other}-trained"] = found.pop(other)
        else:
            # The two may be parts of one task, so agents of unlike training stay apart.
            found[key] = f"{shown(found[key])} (trained on {shown(found.pop(other))})"
    return found
