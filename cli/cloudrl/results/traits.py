"""What sets a run apart from others, its seed aside."""

import re
from typing import Any

from cloudrl.experiment.values import scalar
from cloudrl.results.labels import shown
from cloudrl.store.records import Run, Settings

TASK_KEYS = ("env-id", "env_id", "env", "env-name", "env_name")

Traits = dict[str, Any]


def traits(run: Run, settings: Settings) -> Traits:
    """Flags in the command count as parameters, so that `--env-id` is a task wherever it is."""
    words, flags = _taken_apart(settings.command)
    others = {
        "stop": " or ".join(f"{r['metric']}{r['comparison']}{r['value']}" for r in settings.stop),
        "restore": settings.restore,
        **{f"${name}": value for name, value in settings.env.items()},
        **{f"input {name}": source for name, source in settings.sources.items()},
    }
    given = {key: value for key, value in others.items() if value}
    return {"command": " ".join(words), **flags, **given, **run.params}


def differing(all_traits: list[Traits]) -> list[str]:
    keys = dict.fromkeys(key for each in all_traits for key in each)
    return [key for key in keys if len({shown(each.get(key)) for each in all_traits}) > 1]


def _taken_apart(command: list[str]) -> tuple[list[str], Traits]:
    words: list[str] = []
    values: dict[str, list[str]] = {}
    current = words
    for word in command:
        word = re.sub(r" --seed[= ](\d+|\{seed\})", "", word)  # in a shell's line
        if flag := re.fullmatch(r"--([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            current = values.setdefault(flag[1], [])
            current += [] if flag[2] is None else [flag[2]]
        elif current and (pair := re.fullmatch(r"\+*([A-Za-z][\w./-]*)=(\S*)", word)):  # Hydra's
            values[pair[1]] = [pair[2]]
        else:
            current.append(word)
    return words, {
        key: scalar(" ".join(given)).meaning if given else True
        for key, given in values.items()
        if key != "seed"
    }
