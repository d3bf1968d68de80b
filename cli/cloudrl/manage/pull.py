"""Copies runs out of a store: their outputs, logs and metrics, a folder for each."""

import itertools
import json
import logging
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from cloudrl.analysis.spreadsheet import write_csv
from cloudrl.core.errors import Refused
from cloudrl.core.metrics.points import Point
from cloudrl.core.store.backend import Missing
from cloudrl.core.store.layout import FILES, METRICS, node_log
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.paths import inside, locked, remove, replacing
from cloudrl.core.store.workspace import Workspace, parent_folders
from cloudrl.manage.pull_cache import CachedRunFiles
from cloudrl.manage.pull_layout import arrange, holds, run_folders
from cloudrl.state.inventory import take_inventory
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.state.studies import Part, selected

log = logging.getLogger(__name__)

DEFAULT_FOLDER = "cloudrl-results"
_DRAFTS = ".pulling"  # in a run's folder
# Earlier runners stored a link with the path that its target had on the worker.
_ON_WORKER = re.compile(rf"/.*/run-[0-9a-f]{{16}}/({FILES}(?:/.*)?)", re.DOTALL)
_TRIES = 3
_LARGE_METRICS = 2**21
_ONE_LARGE_HISTORY = threading.Lock()  # parsed points take many times their bytes


class Pull:
    """Copies the named runs of some experiments to a folder, except those that never started.

    `parts` are those of the study, if the experiments belong to one.
    """

    def __init__(
        self,
        readers: Sequence[StateReader],
        parts: Sequence[Part],
        names: Sequence[str],
        folder: Path,
    ) -> None:
        self._top, self._views = folder, {reader: reader.read() for reader in readers}
        self._folders = run_folders(self._views, parts)
        self._chosen = {
            reader: [view for view in views.values() if view.attempts]
            for reader, views in selected(self._views, names, parts).items()
        }
        self.count = sum(map(len, self._chosen.values()))

    def runs(self) -> Generator[RunStatus, None, None]:
        """Yields the runs in order, each once it is in its folder, which is its `path`."""
        if self.count:
            self._folders = arrange(self._top, self._views, self._folders)
        for reader, views in self._chosen.items():
            targets = {it.run.id: self._top / self._folders[reader, it.run.id] for it in views}
            for target in (it for it in targets.values() if holds(it, reader) is False):
                raise Refused(f"{target} has a run of another experiment. Give another --to.")
            yield from _Copier(reader, views, targets, len(self._views[reader])).runs()


class _Copier:
    """Copies some of an experiment's `total` runs, each to the target that its id has."""

    def __init__(
        self, reader: StateReader, views: list[RunView], targets: dict[str, Path], total: int
    ) -> None:
        self._reader, self._views, self._targets = reader, views, targets
        # One listing of a bucket serves them all, unless it would be mostly of other runs.
        self._lists_all = len(views) > max(1, total / 10)
        self._abandoned = threading.Event()

    def runs(self) -> Generator[RunStatus, None, None]:
        records = self._reader.records
        is_listed = self._lists_all and not records.backend.local_path("")
        copy = partial(self._copy, records.file_versions() if is_listed else None)
        try:
            described = zip(self._views, self._reader.details(self._views), strict=True)
            for status in self._reader.stream(lambda pair: copy(*pair), described):
                for warning in status.warnings:
                    log.warning("%s: %s.", Path(status.path).name, warning.rstrip("."))
                yield status
        finally:
            self._abandoned.set()

    def _copy(
        self, listing: dict[str, dict[str, str]] | None, view: RunView, status: RunStatus
    ) -> RunStatus:
        records, run = self._reader.records, view.run
        target, files = self._targets[run.id], RunFiles(records, run)
        with _writing(target):
            if not records.backend.local_path(""):
                versions = (
                    records.backend.versions(records.run_prefix(run))
                    if listing is None
                    else listing.get(run.key, {})
                )
                files = CachedRunFiles(records, view, target, versions, self._abandoned)
                files.load_receipt()
            inventory = take_inventory(self._reader, view, files)
            # What is gone from the store must not wipe out the copy that an earlier pull made.
            if isinstance(files, CachedRunFiles):
                _from_bucket(files, view, target, inventory.gone)
            else:
                _from_folder(files, view, target, inventory.gone)
            status = replace(status, warnings=[*status.warnings, *inventory.warnings])
            with _draft(target, "run.json") as draft:
                draft.write_text(json.dumps(vars(status), indent=2) + "\n")
        return replace(status, path=str(target))


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    """Locks a run's folder and gives it a place for drafts, which the next pull clears."""
    target.mkdir(parents=True, exist_ok=True)
    with locked(target):
        remove(target / _DRAFTS)
        (target / _DRAFTS).mkdir()
        try:
            # Keeps the copy out of git, and so out of the next snapshot of the code.
            with _draft(target, ".gitignore") as draft:
                draft.write_text("*\n")
            yield
        finally:
            remove(target / _DRAFTS)


def _draft(target: Path, name: str) -> AbstractContextManager[Path]:
    return replacing(inside(target, name), target / _DRAFTS)


def _from_bucket(files: CachedRunFiles, view: RunView, target: Path, gone: set[str]) -> None:
    attempts = view.attempts
    try:
        if FILES not in gone:
            _download_outputs(files, attempts, target, gone)
        for record, name, write in _records(files, view):
            if record in gone:
                continue
            sources = [files.record(attempt, record) for attempt in range(1, attempts + 1)]
            if not files.is_current(name, sources):
                is_large = record == METRICS and sum(s.size for s in sources) > _LARGE_METRICS
                one_at_a_time = _ONE_LARGE_HISTORY if is_large else nullcontext()
                with one_at_a_time, _draft(target, name) as draft:
                    is_whole = write(files, attempts, draft)
                if is_whole:
                    files.remember(name, sources)
    finally:
        files.save_receipt()


def _download_outputs(files: CachedRunFiles, attempts: int, target: Path, gone: set[str]) -> None:
    def done(name: str) -> None:
        files.remember(name, [stored[name]])

    for tries_left in reversed(range(_TRIES)):
        stored = {name: _portable(name, file) for name, file in files.outputs(attempts).items()}
        _make_way(target, stored)
        stale = {n: f for n, f in stored.items() if n not in gone and not files.is_current(n, [f])}
        try:
            files.download(stale, target, done, target / _DRAFTS)
            return
        except Missing:  # a run in progress may have replaced those parts meanwhile
            if not tries_left:
                raise


def _portable(name: str, file: StoredFile) -> StoredFile:
    if file.link and (match := _ON_WORKER.fullmatch(file.link)):
        return replace(file, link=posixpath.relpath(match[1], posixpath.dirname(name)))
    return file


def _from_folder(files: RunFiles, view: RunView, target: Path, gone: set[str]) -> None:
    workspace = Workspace(Path(files.backend.url(files.key(""))))
    workspace.adopt_leftovers()  # a run in progress still has its code there
    names = workspace.kept()
    _make_way(target, (f"{FILES}/{name}" for name in names))
    for name in names:
        source = workspace.path(name)
        try:
            with _draft(target, f"{FILES}/{name}") as draft:
                if source.is_symlink():
                    draft.symlink_to(workspace.links.portable(name))
                else:
                    shutil.copy2(source, draft)
        except FileNotFoundError:  # a run in progress may have deleted it meanwhile
            if os.path.lexists(source):
                raise
    for record, name, write in _records(files, view):
        if record not in gone:
            with _draft(target, name) as draft:
                write(files, view.attempts, draft)


def _make_way(target: Path, names: Iterable[str]) -> None:
    """Renames whatever an earlier pull left as a file where a folder now goes, or the reverse."""
    files = {name for name in names if ".." not in name.split("/")}  # which `inside` refuses
    folders = parent_folders(files) - {FILES}
    for name in sorted(files | folders):  # outer ones first, so that no link is followed
        path = inside(target, name)
        is_folder = path.is_dir() and not path.is_symlink()
        if os.path.lexists(path) and is_folder != (name in folders):
            asides = (path.with_name(f"{path.name}.earlier-{n}") for n in itertools.count(1))
            aside = path.rename(next(each for each in asides if not os.path.lexists(each)))
            log.warning("What an earlier pull put at %s is now %s.", path, aside.name)


def _write_log(name: str, files: RunFiles, attempts: int, path: Path) -> bool:
    with path.open("xb") as stream:
        for attempt in range(1, attempts + 1):
            stream.writelines(files.read(attempt, name))
    return True


def _write_metrics(files: RunFiles, attempts: int, path: Path) -> bool:
    """Writes the points as CSV, and returns whether there were any. Damaged ones give none."""
    from cloudrl.state.points import exported_points  # `status` must not wait for NumPy to load

    points = exported_points(files, attempts)
    first = list(itertools.islice(points, 1))
    write_csv(path, Point._fields, itertools.chain(first, points))
    return bool(first)


def _records(
    files: RunFiles, view: RunView
) -> list[tuple[str, str, Callable[[RunFiles, int, Path], bool]]]:
    """Lists a run's own records, each with the name of its copy and what writes that."""
    nodes, earlier = view.plan.settings.node_count, range(1, view.attempts)
    while any(any(files.read(attempt, node_log(nodes))) for attempt in earlier):
        nodes += 1  # it had more before a resume
    logs = map(node_log, range(nodes))
    metrics = (METRICS, "metrics.csv", _write_metrics)
    return [*((name, name, partial(_write_log, name)) for name in logs), metrics]
