"""The environment and argument list that a run's command starts with."""

from __future__ import annotations

import math
import os
import socket
import sys
from pathlib import Path

from cloudrl.runner.workspace import Workspace
from cloudrl.store.records import Run, Settings

PORT = "{free-port}"  # as a whole argument
THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def environment(
    run: Run,
    attempt: int,
    settings: Settings,
    workspace: Workspace,
    project: Path | None,
    for_wandb: dict[str, str],
) -> dict[str, str]:
    """`project` is the user's own tree, when the run is on the machine that has it."""
    env = {
        **dict.fromkeys(THREAD_COUNTS, str(math.ceil(settings.cpus or 1))),
        "PYTHONUNBUFFERED": "1",
        **({"PYTORCH_ENABLE_MPS_FALLBACK": "1"} if sys.platform == "darwin" else {}),
        **(_project_environment(project) if project else {}),
        **os.environ,
        **for_wandb,
        **settings.env,
        "CLOUDRL_RUN_ID": run.id,
        "CLOUDRL_SEED": "" if run.seed is None else str(run.seed),
        "CLOUDRL_ATTEMPT": str(attempt),
        "CLOUDRL_OUTPUT": str(workspace.output),
    }
    if project:
        env["PATH"] = search_path(env)
    if settings.code:
        env["PWD"] = str(workspace.folder)
        env["PYTHONPATH"] = _import_path(workspace.folder, env.get("PYTHONPATH", ""))
    return env


def with_free_port(argv: list[str]) -> list[str]:
    if PORT not in argv:
        return argv
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return [str(probe.getsockname()[1]) if word == PORT else word for word in argv]


def search_path(env: dict[str, str]) -> str:
    """PATH, then cloudrl's own interpreter, for machines where `python` means nothing."""
    return os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])


def with_project_programs(argv: list[str], project: Path) -> list[str]:
    """Point `.venv/bin/python` and the like at the project's environment: no snapshot has one."""

    def located(word: str) -> str:
        venv, _, program = word.rpartition("/bin/")
        if venv and os.path.exists(os.path.join(project, venv, "pyvenv.cfg")):
            return os.path.join(project, venv, "bin", program)
        return word

    return [located(word) for word in argv]


def _project_environment(project: Path) -> dict[str, str]:
    venv = project / ".venv"
    if not venv.is_dir():
        return {}
    return {"UV_PROJECT_ENVIRONMENT": str(venv), "UV_NO_SYNC": "1"}


def _import_path(folder: Path, inherited: str) -> str:
    """The snapshot comes before an editable install of the same package."""
    src = folder / "src"
    own = [folder] if (src / "__init__.py").exists() else [src, folder]
    entries = [str(path) for path in own if path.is_dir() and not _would_hide_stdlib(path)]
    return os.pathsep.join(filter(None, [*entries, inherited]))


def _would_hide_stdlib(folder: Path) -> bool:
    standard = getattr(sys, "stdlib_module_names", ())  # since Python 3.10
    modules = (*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py")))
    return any(module.stem in standard for module in modules)
