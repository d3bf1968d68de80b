"""Turns experiment files, flags and the environment into requests."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cloudrl.experiment.load import load_experiment, load_report_settings
from cloudrl.experiment.project import Project
from cloudrl.experiment.report_settings import ReportSettings
from cloudrl.experiment.request import Request
from cloudrl.queues.registry import implied_queue
from cloudrl.state.locate import store_from_environment
from cloudrl.submit import checks


def with_environment(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Adds what the environment and other flags imply, which beats the file as flags do."""
    return {
        **flags,
        "queue": flags.get("queue") or implied_queue(flags),
        "store": flags.get("store") or store_from_environment(),
        "stack": flags.get("stack") or os.environ.get("CLOUDRL_STACK") or None,
    }


def from_files(files: Sequence[Path], flags: Mapping[str, Any]) -> list[Request]:
    """Makes a request of each experiment file; with none, of the project's own."""
    here = Project.around(Path.cwd())
    sources: list[tuple[Project, Path | None]] = [(Project.of(file), file) for file in files]
    sources = sources or [(here, here.file)]
    for project, _ in sources:
        checks.check_typed_here(flags.get("command"), project.root)
    names = tuple(str(file.resolve()) for _, file in sources if file)
    return [
        Request(
            project,
            load_experiment(project, file, flags),
            files=names,
            file=os.path.relpath(file.resolve(), project.root) if file else "",
        )
        for project, file in sources
    ]


def scoring_of(request: Request, flags: Mapping[str, Any]) -> ReportSettings:
    """Loads how a request's runs are to be scored, from its `report:` key and these flags."""
    written = request.experiment.report.scoring if request.experiment.report else {}
    return load_report_settings(None, written | {k: v for k, v in flags.items() if v is not None})
