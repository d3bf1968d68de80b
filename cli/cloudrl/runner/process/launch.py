"""Puts together what an attempt starts: the command's arguments, its folder and its variables."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cloudrl.core.launchers import launcher_variables, process_count, resized
from cloudrl.core.nodes import Node
from cloudrl.core.programs import with_project_programs
from cloudrl.core.records import Run, Settings
from cloudrl.core.secrets.references import filled
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.checkpoints.whole import Start
from cloudrl.runner.job import Job
from cloudrl.runner.outputs.container import Container
from cloudrl.runner.process.display import virtual_display
from cloudrl.runner.process.environment import arguments, environment, free_port
from cloudrl.runner.process.exit_causes import ExitCauses
from cloudrl.runner.process.pipes import with_pipefail
from cloudrl.runner.process.ray_cluster import in_ray_cluster
from cloudrl.runner.resuming import resumed

_EXCEPTIONS = "exceptions"  # a working file of the attempt


class Launch(NamedTuple):
    argv: list[str]
    folder: str
    env: dict[str, str]
    display_server: int | None  # its pid
    container: Container | None  # as it was before the command, if the run has one to itself
    exit_causes: ExitCauses
    is_service: bool = False  # it only serves the other nodes, and is stopped when they have ended
    is_runtime: bool = False  # it starts a container, and passes signals on to the command in it


def prepare_launch(
    job: Job,
    run: Run,
    attempt: int,
    workspace: Workspace,
    start: Start | None,
    helpers: contextlib.ExitStack,
    node: Node | None = None,
    secret: str = "",
) -> Launch:
    """Readies the command in a staged folder. Any display that it needs lasts as `helpers` does.

    `secret` is known to all the nodes of this attempt, and to nobody else.
    """
    settings, root = job.plan.settings, job.root
    argv = arguments(replace(run, command=resized(run.command, settings)), settings, workspace)
    folder = workspace.place.path if settings.code else root or os.getcwd()
    if start:
        argv = resumed(argv, start, run, settings, workspace, folder)
    for name, text in run.files.items():
        Path(folder, name).write_text(filled(text), "utf-8")
    project = None if settings.image else root  # whose programs and environment the command uses
    env = environment(job, run, attempt, workspace, project)
    env.update({k: v for k, v in launcher_variables(settings).items() if k not in settings.env})
    for name in ("CLOUDRL_NODE", "CLOUDRL_RAY"):  # of a run that submits runs itself
        env.pop(name, None)
    if settings.nodes == 1:  # so that one script serves any number of nodes
        node = _only_node()
    if node:
        env.update(node.variables, **_for_torchrun(node, settings, env))
    server = container = None
    if settings.virtual_display:
        env["DISPLAY"], server = helpers.enter_context(virtual_display())
    if project:
        argv = with_project_programs(argv, Path(project))
    if settings.image and not root:
        container = Container.survey(workspace, settings)
        if "HOME" in env:
            env["HOME"] = container.lasting_home(env["HOME"])
    argv, is_ray = with_pipefail(argv, folder), settings.launcher == "ray"
    if is_ray:
        argv, env = in_ray_cluster(argv, env, settings, node or _only_node(), secret, helpers)
    is_service = bool(is_ray and node and node.rank)
    causes = ExitCauses(job, workspace.home / str(attempt) / _EXCEPTIONS)
    env.update(causes.variables)
    launch = Launch(argv, folder, env, server, container, causes, is_service)
    return job.environment.wrap(launch, settings, run)


def _only_node() -> Node:
    return Node(0, 1, "127.0.0.1", free_port(), "127.0.0.1")


def _for_torchrun(node: Node, settings: Settings, env: dict[str, str]) -> dict[str, str]:
    """Returns torchrun's defaults, and what `startup/cloudrl_launchers.py` overrules it with."""
    if node.nodes == 1 or settings.launcher == "ray":
        return {}
    count = str(process_count(settings.processes, settings.gpus))
    return {
        **{f"PET_{name}": value for name, value in node.variables.items()},
        "PET_NPROC_PER_NODE": env.get("PET_NPROC_PER_NODE", count),
        "CLOUDRL_NODE": f"{node.rank} {node.nodes} {node.master_address}:{node.master_port}",
    }
