"""What sets a run apart from others, its seed aside."""

import re
import shlex
from typing import Any

from cloudrl.experiment.values import scalar
from cloudrl.results.labels import shown
from cloudrl.store.records import Run, Settings

# An evaluation takes these over from training, so they are part of its runs' ids.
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


def shell_words(command: list[str]) -> list[str]:
    """The command with a shell's line, as in `bash -c "..."`, split into its words."""
    if len(command) < 3 or not re.fullmatch(r"(.*/)?(ba|z|da)?sh -\w*c", " ".join(command[:2])):
        return command
    line = shlex.shlex(command[2], posix=True, punctuation_chars=True)
    line.whitespace_split, line.commenters = True, ""
    try:
        return [*command[:2], *line, *command[3:]]
    except ValueError:  # quoting that only a shell understands
        return command


def _taken_apart(command: list[str]) -> tuple[list[str], Traits]:
    words: list[str] = []
    values: dict[str, list[str]] = {}
    current = words
    for word in command:
        word = re.sub(r" --seed[= ](\d+|\{seed\})", "", word)  # in a shell's line
        if flag := re.fullmatch(r"--([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            current = values.setdefault(flag[1], [])
            if flag[2] is not None:
                current.append(flag[2])
                current = words
        elif re.fullmatch(r"-[A-Za-z].*|--|[;&|<>]+", word, re.DOTALL):  # ends a flag's values
            current = words
            current.append(word)
        elif current and (pair := re.fullmatch(r"\+*([A-Za-z][\w./-]*)=(\S*)", word)):  # Hydra's
            values[pair[1]] = [pair[2]]
        else:
            current.append(word)
    return words, {
        key: scalar(" ".join(given)).meaning if given else True
        for key, given in values.items()
        if key != "seed"
    }
