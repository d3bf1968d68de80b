"""Loads an experiment whose defaults come from another launcher's file or flags."""

from collections.abc import Mapping
from typing import Any

from cloudrl.compute.queues.registry import full_spec
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.keys import Scope
from cloudrl.spec.load import load_experiment, without_none
from cloudrl.spec.project import Project


def load_with_defaults(
    project: Project, defaults: dict[str, Any], flags: Mapping[str, Any], inherit: Scope
) -> Experiment:
    """Loads an experiment in which flags beat the defaults, and those beat cloudrl.yaml."""
    settings = defaults | without_none(flags)
    return load_experiment(full_spec(), project, project.file, settings, inherit)
