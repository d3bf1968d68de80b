"""Experiment -> runs."""

import itertools
import logging
import math
import re

from cloudrl.errors import Refused
from cloudrl.experiment.flags import spell
from cloudrl.experiment.identity import identity, run_id
from cloudrl.experiment.parsing import MOST_RUNS
from cloudrl.experiment.spec import Experiment
from cloudrl.experiment.values import Value, scalar
from cloudrl.store.records import Run

log = logging.getLogger(__name__)

LONGEST_ARGUMENT = 2**17 - 1  # Linux starts no program with a longer one

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def expand(experiment: Experiment) -> list[Run]:
    """Every combination of the grid, with every seed. Values that mean the same make one run."""
    for key in experiment.params.keys() & experiment.grid.keys():
        raise Refused(f"'{key}' is both fixed and in the grid. Keep one of the two.")
    own_seed = _seed_in_command(experiment)
    seeds = _seeds(experiment) if own_seed is None else [own_seed]
    count = math.prod(map(len, experiment.grid.values())) * len(seeds)
    if count > MOST_RUNS:
        raise Refused(
            f"That makes {count:,} runs, and the limit is {MOST_RUNS:,} a submission. "
            "Submit the grid in parts."
        )

    runs: dict[str, Run] = {}
    shared = identity(experiment, {}, None)
    for combination in itertools.product(*experiment.grid.values()):
        values = {**experiment.params, **dict(zip(experiment.grid, combination, strict=True))}
        params = {key: value.meaning for key, value in values.items()}
        for seed in seeds:
            seeded = values if own_seed is not None else {**values, "seed": scalar(str(seed))}
            id_ = run_id({**shared, "params": params, "seed": seed})
            runs.setdefault(id_, Run(id_, seed, params, _command(experiment, seeded)))
    for run in runs.values():
        _check_arguments(run)
    if len(runs) < count:
        log.warning(
            "Values that mean the same, like 3.1 and 3.10, make one run. Quotes keep them apart."
        )
    if _shell_drops_arguments(experiment.command) and len(runs) > 1:
        log.warning(
            "Parameters and the seed are appended after the shell's line, which does not use them. "
            "Put {seed} and {KEY} in the line."
        )
    return list(runs.values())


def _seeds(experiment: Experiment) -> list[int]:
    start, step = experiment.seed_start, experiment.seed_step
    if isinstance(experiment.seeds, list):
        if start is not None or step is not None:
            raise Refused("--seed-start and --seed-step go with a count of seeds, not a list.")
        return experiment.seeds
    first = 1 if start is None else start
    return [first + index * (step or 1) for index in range(experiment.seeds or 1)]


def _seed_in_command(experiment: Experiment) -> int | None:
    if any("{seed}" in word for word in experiment.command):
        return None
    flag = "seed=" if experiment.flag_style == "hydra" else "--seed[= ]"
    pairs = (" ".join(pair) for pair in itertools.pairwise(experiment.command))
    words = itertools.chain(experiment.command, pairs)
    match = next(filter(None, (re.fullmatch(rf"{flag}(-?\d+)", word) for word in words)), None)
    if match is None:
        return None
    if experiment.seeds is not None or experiment.seed_start is not None:
        raise Refused(
            f"The command already has `{match[0]}`, so every run would get that seed. "
            "Remove it, or write {seed} in place of the number."
        )
    return int(match[1])


def _command(experiment: Experiment, values: dict[str, Value]) -> list[str | list[str]]:
    placed: set[str] = set()
    command: list[str | list[str]] = []
    for word in experiment.command:
        around_output = [""]
        # Splitting gives text and names by turns, so a value is never searched for braces.
        for index, piece in enumerate(_PLACEHOLDER.split(word)):
            if index % 2 == 0:
                around_output[-1] += piece
            elif piece in values:
                placed.add(piece)
                around_output[-1] += "" if values[piece].content is None else values[piece].text
            elif piece == "output":
                around_output.append("")
            else:
                around_output[-1] += f"{{{piece}}}"
        whole = _PLACEHOLDER.fullmatch(word)
        if whole and whole[1] in values and values[whole[1]].content is None:
            continue
        command.append(around_output if len(around_output) > 1 else around_output[0])
    for key, value in values.items():
        if key not in placed:
            command += spell(key, value, experiment.flag_style)
    return command


def _shell_drops_arguments(command: list[str]) -> bool:
    is_shell = len(command) > 2 and re.fullmatch(r"(.*/)?(ba|z|da)?sh -\w*c", " ".join(command[:2]))
    return bool(is_shell) and not re.search(r"\$[@*\d]|\{[\w.@-]+\}|CLOUDRL_SEED", command[2])


def _check_arguments(run: Run) -> None:
    for word in run.argv():
        if "\0" in word:
            raise Refused(f"The argument {word[:40]!r} holds a NUL, which no program can be given.")
        if len(word.encode(errors="replace")) > LONGEST_ARGUMENT:
            raise Refused(
                f"The argument '{word[:40]}...' is longer than a program can be given "
                f"({LONGEST_ARGUMENT:,} bytes). Put it in a file of the project."
            )
