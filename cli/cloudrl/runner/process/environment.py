"""Builds the environment variables and the arguments of a run's command."""

from __future__ import annotations

import math
import os
import socket
import sys
from collections import ChainMap
from pathlib import Path

from cloudrl.core.programs import GPU_COUNT, PORT, import_folders, search_path
from cloudrl.core.records import Run, Settings
from cloudrl.core.secrets.references import PREFIX, filled
from cloudrl.core.shares import gpu_share_variables
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.job import Job
from cloudrl.runner.process import wandb
from cloudrl.runner.process.poetry import with_poetry_environment
from cloudrl.runner.process.stacks import STACK_SIGNAL

THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# As a git hook has them, they would lead the run's git to the project.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def environment(
    job: Job, run: Run, attempt: int, workspace: Workspace, project: Path | None
) -> dict[str, str]:
    """Builds the command's variables. `project` is the user's own tree, if on this machine."""
    settings = job.plan.settings
    given = {name: filled(value) for name, value in {**settings.env, **run.env}.items()}
    for_wandb = job.retry(lambda: wandb.variables(job, run, attempt))
    inherited = {
        name: value
        for name, value in job.variables.items()
        if not name.startswith(PREFIX) and name not in wandb.NOT_INHERITED
    }
    venv = project and project / ".venv"
    has_venv = venv and venv.is_dir()
    env = {
        **dict.fromkeys(THREAD_COUNTS, str(math.ceil(settings.cpus or 1))),
        "PYTHONUNBUFFERED": "1",
        **({"PYTORCH_ENABLE_MPS_FALLBACK": "1"} if sys.platform == "darwin" else {}),
        **gpu_share_variables(settings.gpus, ChainMap(given, inherited)),
        **({"UV_PROJECT_ENVIRONMENT": str(venv), "UV_NO_SYNC": "1"} if has_venv else {}),
        # W&B's copy of the log would hide no credential.
        **({"WANDB_CONSOLE": "off"} if job.secrets.has_inherited_credentials else {}),
        **inherited,
        **{name: filled(v) if name in settings.wandb else v for name, v in for_wandb.items()},
        **given,
        "CLOUDRL_RUN_ID": run.id,
        "CLOUDRL_SEED": "" if run.seed is None else str(run.seed),
        "CLOUDRL_ATTEMPT": str(attempt),
        "CLOUDRL_GPU_COUNT": _gpu_count(settings),
        "CLOUDRL_OUTPUT": os.path.abspath(workspace.output),
    }
    if project:
        env["PATH"] = search_path(env)
    if settings.code:
        if project:
            env = with_poetry_environment(env, run.argv(), project)
        for name in set(_GIT_LOCATIONS) - given.keys():
            env.pop(name, None)
        env.update(_snapshot_variables(workspace, settings, project, env))
    else:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, env.get("PYTHONPATH")]))
    if settings.timeout is not None:
        env["CLOUDRL_STACK_SIGNAL"] = str(int(STACK_SIGNAL))  # for startup/sitecustomize.py
    return env


def arguments(run: Run, settings: Settings, workspace: Workspace) -> list[str]:
    """Returns the command with its output folder, port, GPU count and secrets filled in."""
    argv = run.argv(os.path.abspath(workspace.given_output))
    if any(GPU_COUNT in word for word in run.template or settings.command):
        argv = [word.replace(GPU_COUNT, _gpu_count(settings)) for word in argv]
    return list(map(filled, _with_free_port(argv)))


def _gpu_count(settings: Settings) -> str:
    return str(math.ceil(settings.gpus or 0))


def _with_free_port(argv: list[str]) -> list[str]:
    if PORT not in argv:
        return argv
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return [str(probe.getsockname()[1]) if word == PORT else word for word in argv]


def _snapshot_variables(
    workspace: Workspace, settings: Settings, project: Path | None, env: dict[str, str]
) -> dict[str, str]:
    """Returns the variables that lead Python and git to the run's folder, not the project."""
    folder = Path(os.path.abspath(workspace.folder))
    roots = sorted({os.path.abspath(root) for root in (project, settings.root) if root})
    variables = {
        "PWD": str(folder),
        "PYTHONPATH": _import_path(folder, env.get("PYTHONPATH", "")),
        "CLOUDRL_REDIRECT": "\n".join([str(folder), *roots]),  # for startup/sitecustomize.py
    }
    if not settings.commit:  # or git would find a repository that the store happens to lie in
        ceilings = (str(folder.parent), env.get("GIT_CEILING_DIRECTORIES"))
        variables["GIT_CEILING_DIRECTORIES"] = os.pathsep.join(filter(None, ceilings))
    return variables


def _import_path(folder: Path, inherited: str) -> str:
    """Builds a PYTHONPATH with the snapshot before any install of the same package."""
    entries = list(map(str, import_folders(folder)))
    has_own_hook = any(os.path.exists(f"{entry}/sitecustomize.py") for entry in entries)
    entries.insert(0 if has_own_hook else len(entries), _STARTUP)
    return os.pathsep.join(filter(None, [*entries, inherited]))
