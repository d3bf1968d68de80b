"""Finds which of a run's traits say what task it is on."""

import re
from collections.abc import Sequence

from cloudrl.analysis.traits import Traits
from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.spec.labels import shown

NO_TASK = "none"

# The surest first. Each may follow a section, as in `env_args.map_name`, or be a variable.
_USUAL_NAMES = [
    re.compile(rf"(\$|.*[./])?({name})", re.IGNORECASE)
    for name in (
        r"(env|environment|gym)[-_./]?id",
        r"env|environment|gym[-_]env",
        r"(env|environment)[-_./]?name|env_args\.key",
        r"(game|rom)([-_./]?(name|id))?",
        r"domain[-_./]?name",
        r"task([-_./]?(name|id))?",
        r"scenario([-_./]?name)?|map[-_]name|domain|suite",
        r"dataset([-_./]?(name|id|path|dir))?",
    )
]
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def is_usual_task_key(key: str) -> bool:
    return any(name.fullmatch(key) for name in _USUAL_NAMES)


def is_environment_key(key: str) -> bool:
    """Returns whether it is one of the spellings of `env`, which all name the same thing."""
    return any(name.fullmatch(key) for name in _USUAL_NAMES[:3])


def find_tasks(all_traits: Sequence[Traits], named: str | None) -> tuple[str | None, list[Traits]]:
    """Returns the task's key, and the traits with each run's whole task under that key.

    Several keys can make up a task, as `domain_name` and `task_name` do.
    """
    known = dict.fromkeys(key for traits in all_traits for key in traits)
    if named == NO_TASK and named not in known:
        return None, list(all_traits)
    if named:
        keys = [named] if named in known else named.split(",")
        for key in (key for key in keys if key not in known):
            hint = did_you_mean(key, known) or f" They have: {', '.join(known)}."
            raise Refused(f"--task: no run has a parameter '{key}'.{hint}")
        all_traits = [_filled_in(traits, keys) for traits in all_traits]
    else:
        usual = list(dict.fromkeys(k for n in _USUAL_NAMES for k in known if n.fullmatch(k)))
        if not usual:
            return None, list(all_traits)
        usual.sort(key=lambda key: key.startswith("$"))
        all_traits = [_under_one_name(_filled_in(traits, usual), usual) for traits in all_traits]
        values = {key: {shown(each[key]) for each in all_traits if key in each} for key in usual}
        keys = [key for key in usual if len(values[key]) > 1] or usual[:1]
    task = ",".join(keys)
    return task, [_with_task(traits, keys, task) for traits in all_traits]


def _filled_in(traits: Traits, keys: list[str]) -> Traits:
    """Fills the task's placeholders, as in `ALE/{game}-v5`, and drops the traits that fill them."""
    used = set()

    def value(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in traits:
            return placeholder[0]
        used.add(placeholder[1])
        return shown(traits[placeholder[1]])

    filled = {
        key: _PLACEHOLDER.sub(value, text) if key in keys and isinstance(text, str) else text
        for key, text in traits.items()
    }
    return {key: each for key, each in filled.items() if key not in used}


def _under_one_name(traits: Traits, usual: list[str]) -> Traits:
    """Moves the task to the first usual key, since one script's --env is another's --env-id."""
    own = next((key for key in usual if key in traits), None)
    return {usual[0] if key == own else key: value for key, value in traits.items()}


def _with_task(traits: Traits, keys: list[str], task: str) -> Traits:
    parts = [shown(traits[key]) for key in keys if key in traits]
    others = {key: value for key, value in traits.items() if key not in keys}
    return others | {task: " ".join(parts)} if parts else others
