"""Checks that a run's files are still in its store, and whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cloudrl.core.errors import listed
from cloudrl.core.records import AttemptReport
from cloudrl.core.store.layout import FILES, LOG, METRICS
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.rereading import repeated
from cloudrl.core.store.root import Damaged
from cloudrl.core.store.workspace import Workspace
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView


@dataclass(frozen=True)
class Inventory:
    gone: set[str] = field(default_factory=set)  # names as in a manifest, where they are known
    warnings: Sequence[str] = ()


def take_inventory(reader: StateReader, view: RunView, files: RunFiles | None = None) -> Inventory:
    """Compares the store with what the run's last attempt left, if that has ended."""
    if view.held or view.mark in (None, "running"):
        return Inventory()
    files = files or RunFiles(reader.records, view.run)
    try:
        report = reader.report(view)
        if report is None or report.exit_code is None:  # it may never have had any
            return Inventory()
        if files.backend.local_path("") is None:
            return _in_bucket(files, view.attempts, report)
        return repeated(partial(_in_folder, files, view.attempts, report))
    except Damaged as error:
        return Inventory(warnings=[str(error)])


def _in_folder(files: RunFiles, attempt: int, report: AttemptReport) -> Inventory:
    home = files.backend.local_path(files.key(""))
    assert home
    records = [LOG, METRICS] if report.metrics and attempt == 1 else [LOG]
    gone = {name for name in records if not (home / str(attempt) / name).exists()}
    lost = sorted(gone)
    workspace = Workspace(home)
    missing = (report.outputs or 0) - sum(1 for _ in workspace.outputs())
    if missing > 0:
        lost.insert(0, f"{missing} of its {report.outputs} outputs")
    elif report.outputs is None and not workspace.folder.exists():
        lost.insert(0, "all its outputs")
    return Inventory(gone, [_gone_from(files, ", ".join(lost))] if lost else [])


def _in_bucket(files: RunFiles, attempt: int, report: AttemptReport) -> Inventory:
    manifest = files.manifest(attempt)
    if manifest is None:
        return Inventory({LOG, METRICS, FILES}, [_gone_from(files, "all of them")])
    keys = files.stored_keys()
    gone = {name for name, file in manifest.items() if any(k not in keys for k, _ in file.parts)}
    cut_off = {name for name, file in manifest.items() if file.partial} - gone
    warnings = [_gone_from(files, _names(gone))] if gone else []
    if cut_off:
        warnings.append(f"partial, as the script was still writing: {_names(cut_off)}")
    return Inventory(gone, warnings)


def _gone_from(files: RunFiles, what: str) -> str:
    return f"stored files are gone from {files.backend.url()}: {what}"


def _names(names: set[str]) -> str:
    return listed({name.removeprefix(f"{FILES}/") for name in names})
