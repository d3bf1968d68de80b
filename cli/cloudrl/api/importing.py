"""The function that makes an experiment of earlier logs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloudrl.api.guard import PathLike, guarded
from cloudrl.compute.queues.registry import full_spec
from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.manage.importing.record import import_logs
from cloudrl.spec.keys import Scope
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.types import Region
from cloudrl.state.locate import project_region, store_from_environment
from cloudrl.state.reader import StateReader
from cloudrl.state.recent import remember, store_url
from cloudrl.state.status import Status
from cloudrl.state.summary import status_of


@guarded
def import_runs(
    name: str,
    *patterns: PathLike,
    metrics_file: str | Sequence[str] | None = None,
    metrics_pattern: str | Sequence[str] | None = None,
    store: PathLike | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Status:
    """Adds a run to the experiment for each folder or file that a pattern fits.

    `started` counts the runs that were new, or whose logs had changed.

    >>> import_runs("old", "runs/{env-id}__{algo}__{seed}__*").started
    """
    if not patterns:
        raise Refused("Give a pattern for the runs' folders, such as 'runs/{algo}_{seed}'.")
    here = Project.around(Path.cwd())
    flags: dict[str, object] = {
        "command": "-",
        "name": name,
        "project": project,
        "store": store or store_from_environment(),
    }
    flags |= {"metrics_file": metrics_file, "metrics_pattern": metrics_pattern}
    asked = load_experiment(full_spec(), here, here.file, flags, Scope.SCRIPT)
    url = store_url(asked.store, here.root) if asked.store else str(here.local_store)
    records = ExperimentStore(Store.open(url, project_region(here, region)), asked.project, name)
    reader = StateReader(records, here.root)
    settings = Settings(metrics_file=asked.metrics_file, metrics_pattern=asked.metrics_pattern)
    count = import_logs(reader, [os.fspath(each) for each in patterns], settings)
    remember(here, records, region, None)
    return replace(status_of(reader, list(reader.read().values())), started=count)
