"""Resolves and checks mounts, which are data that runs read in place."""

import os
from pathlib import Path

from cloudrl.compute.queues.base import Queue
from cloudrl.core.errors import Refused
from cloudrl.spec.experiment import Experiment


def mounted_paths(experiment: Experiment, root: Path) -> dict[str, str]:
    """Gives each mount's whole path, and refuses one that has no place in a run's folder."""
    paths = {}
    for name, source in experiment.mounts.items():
        if not experiment.code:
            raise Refused("Mounts appear beside the code, so they cannot go with --no-code.")
        for other in (*experiment.inputs, *experiment.mounts.keys() - {name}):
            if Path(name).is_relative_to(other) or Path(other).is_relative_to(name):
                raise Refused(f"The mount '{name}' and '{other}' would overlap. Rename one.")
        paths[name] = os.path.normpath(root / os.path.expanduser(source))
        if paths[name] == str(root):
            raise Refused(f"The mount '{name}' is the project itself. Name a folder of data.")
    return paths


def check_mounts(paths: dict[str, str], queue: Queue) -> None:
    """Refuses a path that is missing, where runs see this machine's files."""
    if queue.can.remote and queue.can.environment != "submitter":
        return
    for name, path in paths.items():
        if not os.path.exists(path):
            raise Refused(f"There is no {path} for the mount '{name}'. Correct its path.")
