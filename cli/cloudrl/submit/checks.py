"""Refuses runs that could not start, before anything is stored."""

import os
import re
import shutil
from pathlib import Path

from cloudrl.errors import CloudrlError, Refused, did_you_mean
from cloudrl.experiment.spec import LOCAL, Experiment
from cloudrl.model.programs import search_path, with_project_programs
from cloudrl.model.records import Run, Settings
from cloudrl.snapshot.archive import Archive
from cloudrl.snapshot.missing import how_to_include
from cloudrl.store.inputs import list_input


def check_s3_input(name: str, url: str) -> None:
    try:
        list_input(url)
    except CloudrlError as error:
        raise Refused(f"The input '{name}' cannot be read. {error}") from error


def check_commands(
    runs: list[Run], settings: Settings, code: Archive | None, root: Path, here: bool
) -> None:
    """`here` says that the runs will use this machine's programs."""
    for start in {_program_and_script(run.argv()) for run in runs}:
        program, *script = with_project_programs(list(start), root) if here else start
        if "/" in program and not os.path.isabs(program):
            _check_in_project(program, settings, code, root, here)
            if (root / program).exists() and not os.access(root / program, os.X_OK):
                raise Refused(f"{program} is not executable. Run `chmod +x {program}`.")
        elif here and not shutil.which(program, path=search_path(os.environ | settings.env)):
            hint = "Install it, or correct the command."
            if " " in program:
                hint = "Leave out the quotes around the whole command."
            elif (root / program).is_file():
                hint = f"Write `python {program}` or `./{program}`."
            raise Refused(f"The command '{program}' was not found on this machine. {hint}")
        if script and not os.path.isabs(script[0]):
            _check_in_project(script[0], settings, code, root, here)


def check_launcher(
    experiment: Experiment,
    run: Run,
    settings: Settings,
    code: Archive | None,
    root: Path,
    dry_run: bool,
) -> None:
    """A dry run shows the launcher's line on a machine that lacks it."""
    if experiment.accelerate_config and experiment.launcher != "accelerate":
        raise Refused("--accelerate-config goes with --launcher accelerate. Add that.")
    if experiment.launcher == "none" and (experiment.processes or 1) > 1:
        raise Refused("--processes needs a --launcher: accelerate or torchrun.")
    here = experiment.queue == LOCAL
    if experiment.accelerate_config:
        _check_in_project(experiment.accelerate_config, settings, code, root, here)
    if experiment.launcher != "none" and not dry_run:
        check_commands([run], settings, code, root, here)


def check_typed_here(command: object, root: Path) -> None:
    """A command typed in a subfolder runs from the root, where its script's name means another."""
    if isinstance(command, list) and command and Path.cwd().resolve() != root:
        *_, script = _program_and_script(list(map(str, command)))
        if os.path.isfile(script) and not os.path.isabs(script):
            raise Refused(
                f"Runs start in the project's root, {root}. "
                f"Write {os.path.relpath(script, root)} in place of {script}."
            )


def _program_and_script(argv: list[str]) -> tuple[str, ...]:
    """The script only where Python plainly runs one."""
    if re.fullmatch(r"python[\d.]*", os.path.basename(argv[0])):
        first = next((word for word in argv[1:] if not re.fullmatch(r"-[BOu]+", word)), "")
        if first.endswith(".py"):
            return argv[0], first
    return (argv[0],)


def _check_in_project(
    path: str, settings: Settings, code: Archive | None, root: Path, here: bool
) -> None:
    name = os.path.normpath(path)
    if any(Path(name).is_relative_to(folder) for folder in settings.inputs):
        return
    if code is None:
        if here and not (root / name).exists():
            raise Refused(f"There is no {path} in {root}. Correct the command.")
    elif not any(str(part) in code.index for part in (Path(name), *Path(name).parents)):
        if (root / name).exists():
            raise Refused(
                f"{path} is not part of the project's code, so runs would not find it. "
                + how_to_include(root, name)
            )
        hint = did_you_mean(name, code.index) or " Paths start from there."
        raise Refused(f"There is no {path} in {root}.{hint}")
