"""What both launchers' requests have in common."""

from collections.abc import Mapping
from typing import Any

from cloudrl.compute.queues.registry import full_spec
from cloudrl.spec.keys import Scope
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.request import Request


def request_for(project: Project, settings: dict[str, Any], flags: Mapping[str, Any]) -> Request:
    """Makes a request of a launcher's settings, and cloudrl's own flags, which beat them."""
    given = {key: value for key, value in flags.items() if value is not None}
    return Request(
        project, load_experiment(full_spec(), project, project.file, settings | given, Scope.PLACE)
    )
