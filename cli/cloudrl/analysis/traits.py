"""Derives a run's traits: everything that sets it apart from other runs, except its seed."""

import re
import shlex
from typing import Any

from cloudrl.core.records import Run, Settings
from cloudrl.spec.labels import shown
from cloudrl.spec.values import scalar

# An evaluation takes these over from training, so they are part of its runs' ids.
TASK_KEYS = ("env-id", "env_id", "env", "env-name", "env_name")

Traits = dict[str, Any]


def traits(run: Run, settings: Settings) -> Traits:
    """Returns the traits that an evaluation takes over. Run ids hash them, so they never change."""
    return _traits(run, settings, *_split_flags(run.template or settings.command, ends_flags=False))


def reported_traits(run: Run, settings: Settings) -> Traits:
    """Returns the traits that group a report's runs. It parses the command more closely."""
    words, flags = _split_flags(_shell_words(run.template or settings.command), ends_flags=True)
    # In `--game {game}-v5`, the parameter would hide the rest of its flag's value.
    filled = {
        key: text.replace(own, shown(run.params[key]))
        for key, text in flags.items()
        if key in run.params and isinstance(text, str) and text != (own := f"{{{key}}}")
        if own in text
    }
    return _traits(run, settings, words, flags) | filled


def _traits(run: Run, settings: Settings, words: list[str], flags: Traits) -> Traits:
    """Merges settings, flags and parameters, so that `--env-id` is a task wherever it is."""
    others = {
        "stop": " or ".join(f"{r['metric']}{r['comparison']}{r['value']}" for r in settings.stop),
        "restore": settings.restore,
        **{f"${name}": value for name, value in (settings.env | run.env).items()},
        **{f"input {name}": source for name, source in settings.sources.items()},
    }
    given = {key: value for key, value in others.items() if value}
    return {"command": " ".join(words), **flags, **given, **run.params}


def differing(all_traits: list[Traits]) -> list[str]:
    keys = dict.fromkeys(key for each in all_traits for key in each)
    return [key for key in keys if len({shown(each.get(key)) for each in all_traits}) > 1]


def _shell_words(command: list[str]) -> list[str]:
    """Splits a shell's line, as in `bash -c "..."`, into words of the command."""
    if len(command) < 3 or not re.fullmatch(r"(.*/)?(ba|z|da)?sh -\w*c", " ".join(command[:2])):
        return command
    line = shlex.shlex(command[2], posix=True, punctuation_chars=True)
    line.whitespace_split, line.commenters = True, ""
    try:
        return [*command[:2], *line, *command[3:]]
    except ValueError:  # quoting that only a shell understands
        return command


def _split_flags(command: list[str], ends_flags: bool) -> tuple[list[str], Traits]:
    """Splits a command into words and flags. Without `ends_flags`, only a long flag ends one."""
    words: list[str] = []
    values: dict[str, list[str]] = {}
    current = words
    for word in command:
        word = re.sub(r" --seed[= ](\d+|\{seed\})", "", word)  # in a shell's line
        if flag := re.fullmatch(r"--([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            current = values.setdefault(flag[1], [])
            if flag[2] is not None:
                current.append(flag[2])
                current = words if ends_flags else current
        elif ends_flags and re.fullmatch(r"-[A-Za-z].*|--|[;&|<>]+", word, re.DOTALL):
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
