"""Refuses runs that could not start, before anything is stored."""

import os
import re
import shutil
from itertools import filterfalse
from pathlib import Path

from cloudrl.compute.queues.base import Queue
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import CloudrlError, Refused, did_you_mean
from cloudrl.core.programs import search_path, with_project_programs
from cloudrl.core.records import Run, Settings
from cloudrl.core.store.inputs import list_input
from cloudrl.core.warn_once import warn_once
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.snapshot.archive import Archive
from cloudrl.spec.snapshot.missing import how_to_include

_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_PLAIN_OPTION = re.compile(r"-[BOu]+")


def check_store(queue: Queue, url: str | None, region: RegionChoice) -> None:
    """Refuses a store that the queue's runs cannot reach. None is the project's own folder."""
    if url and "://" in url:
        if "bucket" not in queue.can.stores:
            raise Refused(
                f"Runs on '{queue.name}' may not reach AWS, so their --store must be a folder."
            )
    elif "folder" not in queue.can.stores:
        cause = f"cannot reach the folder {url}" if url else "need a bucket"
        why = "" if url else f" {region.no_stack()}"
        raise Refused(f"Jobs on '{queue.name}' {cause}. Give --store s3://BUCKET.{why}")


def check_pacing(queue: Queue) -> None:
    if queue.description.get("parallel") and not queue.can.throttles:
        raise Refused(
            f"--parallel does not apply on '{queue.name}', whose own size is the limit (on Batch, "
            "its maximum vCPUs). Leave it out."
        )
    if queue.description.get("fail_fast") and queue.can.remote:
        raise Refused("--fail-fast works only on this machine. Leave it out.")


def check_nodes(settings: Settings, queue: Queue) -> None:
    if settings.node_count == 1:
        return
    if not queue.can.spans_nodes:
        raise Refused(
            f"A run on '{queue.name}' cannot span machines. Leave out --nodes, or use Slurm, "
            "Batch, or the local or docker queue."
        )
    if settings.is_packed:
        raise Refused("A run that spans machines shares its job with no other. Leave out --pack.")


def warn_of_ignored(experiment: Experiment, queue: Queue) -> None:
    """Warns of keys that were set and have no effect on this queue."""
    values = {**dict(experiment), **dict(experiment.resources)}
    others = experiment.model_fields_set - {*Experiment.model_fields, *queue.Options.model_fields}
    ignored = [
        key.spellings(name)[0] if key.spellings(name) else name
        for name, key, field in experiment.declared()
        if values[name] != field.default
        if name in others or (key.needs and not getattr(queue.can, key.needs))
    ]
    if ignored:
        warn_once(f"The queue '{queue.name}' ignores {', '.join(ignored)}.")


def check_s3_input(name: str, url: str, region: RegionChoice) -> None:
    try:
        list_input(url, region)
    except CloudrlError as error:
        raise Refused(f"The input '{name}' cannot be read. {error}") from error


def check_commands(
    runs: list[Run], settings: Settings, code: Archive | None, root: Path, queue: Queue
) -> None:
    """Refuses a program or script that runs would not find."""
    here = queue.can.environment == "submitter" and not settings.image
    path = search_path(os.environ | settings.env) if here and not queue.extends_path else None
    for start in {_program_and_script(run.argv()) for run in runs}:
        program, *script = with_project_programs(list(start), root) if here else start
        if "/" in program and not os.path.isabs(program):
            _check_in_project(program, settings, code, root, here)
            if (root / program).exists() and not os.access(root / program, os.X_OK):
                raise Refused(f"{program} is not executable. Run `chmod +x {program}`.")
        elif path and not shutil.which(program, path=path):
            hint = "Install it, or correct the command."
            if " " in program:
                hint = "Leave out the quotes around the whole command."
            elif (root / program).is_file():
                hint = f"Write `python {program}` or `./{program}`."
            raise Refused(f"The command '{program}' was not found on this machine. {hint}")
        if script and not os.path.isabs(script[0]):
            _check_in_project(script[0], settings, code, root, here)


def check_launcher(
    experiment: Experiment, settings: Settings, code: Archive | None, root: Path, here: bool
) -> None:
    if experiment.accelerate_config and experiment.launcher != "accelerate":
        raise Refused("--accelerate-config goes with --launcher accelerate. Add that.")
    if experiment.launcher in ("none", "ray") and (experiment.processes or 1) > 1:
        raise Refused("--processes needs a --launcher: accelerate or torchrun.")
    if experiment.accelerate_config:
        _check_in_project(experiment.accelerate_config, settings, code, root, here)


def check_typed_here(command: object, root: Path) -> None:
    """Refuses a script named from a subfolder, since runs start in the root."""
    if isinstance(command, list) and command and Path.cwd().resolve() != root:
        *_, script = _program_and_script(list(map(str, command)))
        if os.path.isfile(script) and not os.path.isabs(script):
            raise Refused(
                f"Runs start in the project's root, {root}. "
                f"Write {os.path.relpath(script, root)} in place of {script}."
            )


def _program_and_script(argv: list[str]) -> tuple[str, ...]:
    """Picks out the program, and the script where Python plainly runs one."""
    if _PYTHON.fullmatch(argv[0]):
        first = next(filterfalse(_PLAIN_OPTION.fullmatch, argv[1:]), "")
        if first.endswith(".py"):
            return argv[0], first
    return (argv[0],)


def _check_in_project(
    path: str, settings: Settings, code: Archive | None, root: Path, here: bool
) -> None:
    name = os.path.normpath(path)
    if any(Path(name).is_relative_to(folder) for folder in (*settings.inputs, *settings.mounts)):
        return
    if code is None:
        if here and not (root / name).exists():
            raise Refused(f"There is no {path} in {root}. Correct the command.")
    elif not any(str(part) in code.index for part in (Path(name), *Path(name).parents)):
        if reason := code.withheld.get(name):
            raise Refused(
                f"{path} {reason}, so it cannot be stored. Take that out of it, read it from a "
                "variable, and pass the variable with --secret NAME."
            )
        if (root / name).exists():
            raise Refused(
                f"{path} is not part of the project's code, so runs would not find it. "
                + how_to_include(root, name)
            )
        hint = did_you_mean(name, code.index) or " Paths start from there."
        raise Refused(f"There is no {path} in {root}.{hint}")
