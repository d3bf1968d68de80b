"""Copies runs out of a store: their outputs, logs and metrics, a folder for each."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cloudrl.experiment.labels import SHORT_ID, select
from cloudrl.experiment.names import as_name
from cloudrl.model.points import Point
from cloudrl.model.records import Run
from cloudrl.render.spreadsheet import write_csv
from cloudrl.state.history import readable_history
from cloudrl.state.inventory import take_inventory
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.store.layout import FILES, LOG, METRICS
from cloudrl.store.manifest import RunFiles
from cloudrl.store.paths import inside
from cloudrl.store.workspace import Workspace

log = logging.getLogger(__name__)

DEFAULT_FOLDER = "cloudrl-results"


def pull(
    ledger: Ledger, names: Sequence[str], folder: Path | None
) -> Iterator[tuple[RunStatus, Path]]:
    """Yields each run that has made an attempt, once it is in its folder."""
    folder = folder or Path(DEFAULT_FOLDER, ledger.records.name)
    views = ledger.read()
    chosen = select([view.run for view in views.values()], names)
    begun = [views[run.id] for run in chosen if views[run.id].attempts]
    for view, status in zip(begun, ledger.details(begun), strict=True):
        target = folder / _folder_name(view.run)
        target.mkdir(parents=True, exist_ok=True)
        # Keeps the copy out of git, and so out of the next snapshot of the code.
        (target / ".gitignore").write_text("*\n")
        files = RunFiles(ledger.records, view.run)
        inventory = take_inventory(ledger.records, view)
        status = replace(status, warnings=[*status.warnings, *inventory.warnings])
        for warning in status.warnings:
            log.warning("%s: %s.", target.name, warning.rstrip("."))
        # What is gone from the store must not wipe out the copy that an earlier pull made.
        if FILES not in inventory.gone:
            _copy_outputs(files, view, target, inventory.gone)
        if LOG not in inventory.gone:
            with (target / LOG).open("wb") as stream:
                for attempt in range(1, view.attempts + 1):
                    stream.writelines(files.read(attempt, LOG))
        if METRICS not in inventory.gone:
            _write_metrics(files, view, target / "metrics.csv")
        (target / "run.json").write_text(json.dumps(vars(status), indent=2) + "\n")
        yield status, target


def _folder_name(run: Run) -> str:
    """Stays the same as the experiment grows, so that pulling again updates in place."""
    seed = "" if run.seed is None else f"seed-{run.seed}-"
    return as_name(seed + run.key.replace(run.id, run.id[:SHORT_ID]))


def _copy_outputs(files: RunFiles, view: RunView, target: Path, gone: set[str]) -> None:
    home = files.backend.local_path(files.key(""))
    if home is None:
        stored = files.outputs(view.attempts)
        files.download({name: stored[name] for name in stored.keys() - gone}, target)
        return
    workspace = Workspace(home)
    workspace.adopt_leftovers()  # a run in progress still has its code there
    for name in workspace.outputs():
        path = inside(target, f"{FILES}/{name}")
        path.unlink(missing_ok=True)
        shutil.copy2(workspace.folder / name, path, follow_symlinks=False)


def _write_metrics(files: RunFiles, view: RunView, path: Path) -> None:
    series = readable_history(files, view.attempts).values()
    write_csv(path, Point._fields, (point for points in series for point in points))
