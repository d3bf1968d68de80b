"""Stores logs as runs that have succeeded, under a plan that has ended."""

import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloudrl.core.errors import Refused, first_few
from cloudrl.core.metrics.files import no_metric_note
from cloudrl.core.records import AttemptReport, Plan, Run, Settings
from cloudrl.core.store.layout import (
    LOG,
    METRICS,
    METRICS_SUMMARY,
    ExperimentStore,
    new_submission_id,
)
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.metrics_summary import LARGE, try_to_summarise
from cloudrl.manage.importing.logs import PreviousImports, RunLogs, import_mark
from cloudrl.manage.importing.paths import SEED, find
from cloudrl.spec.identity import run_id
from cloudrl.spec.labels import VARIANT
from cloudrl.spec.values import as_numbers, scalar
from cloudrl.state.owners import current_owner
from cloudrl.state.reader import StateReader

log = logging.getLogger(__name__)

_QUEUE = {"kind": "local", "name": "imported"}
_MOST_NAMED = 20


def import_logs(reader: StateReader, patterns: Sequence[str], settings: Settings) -> int:
    """Stores the runs that are new or whose logs have changed, and returns their number."""
    records, views = reader.records, reader.read()
    if any(plan.queue["name"] != _QUEUE["name"] for plan in reader.plans):
        raise Refused(
            f"'{records.name}' has runs that were submitted. Import under another name; "
            f"`cloudrl report {records.name} OTHER` compares the two."
        )
    fits = _without_companions(_matches(patterns), settings)
    places = {path: _place(path, reader.root) for path in fits}
    attempts = {id_: number for id_, (number, _) in records.marks().items()}
    latest = {id_: attempts.get(id_, 0) for id_ in views}
    previous = PreviousImports(records.imported(), latest, set(places.values()))
    runs = {path: _run(previous.id_at(places[path]), values) for path, values in fits.items()}
    empty, stored, kept, causes = [], {}, {}, {}

    def take(path: Path) -> None:
        run, logs = runs[path], RunLogs.find(path, settings)
        fingerprint = logs.fingerprint(run.variant, as_numbers(run.params), run.seed)
        if previous.has(run.id, fingerprint):
            kept[path] = run
        elif run.id not in views and (moved := previous.claim(fingerprint)):
            kept[path] = replace(run, id=moved)
            mark = import_mark(attempts[moved], fingerprint, places[path])
            records.record_import(views[moved].run, mark)
        elif reading := logs.read():
            records.store.prepare()
            attempt = attempts.get(run.id, 0) + 1
            _store(records, run, attempt, path, *reading)
            stored[path] = import_mark(attempt, fingerprint, places[path])
        else:
            empty.append(path)
            causes[path] = logs.skipped

    reader.map(take, runs)
    why = [f"{path}: {causes[path][0]}" for path in sorted(empty) if causes[path]]
    if why and len(empty) == len(runs):
        raise Refused(f"No metric could be read. {first_few(why)}.")
    if len(empty) == len(runs):
        is_untried = settings.metrics_pattern and not settings.metrics_file and empty[0].is_dir()
        hint = " In a folder, a pattern is tried only on the files that --metrics-file names."
        raise Refused(
            f"In {_first_few(empty)}, {no_metric_note(settings)}.{hint if is_untried else ''}"
        )
    if empty:
        log.warning("Left out, as they hold no metric: %s.", _first_few(empty))
    if why:
        log.warning("%s.", first_few(why))
    _warn_of_repeats({path: run for path, run in runs.items() if path not in set(empty)})
    # The fingerprint is the same for `3.10` as for `3.1`.
    renamed = [r for r in kept.values() if r.configuration != views[r.id].run.configuration]
    if new := [run for path, run in runs.items() if path in stored] + renamed:
        _write_plan(reader, new, settings)
        # Last, so that an import that is cut short is done again.
        reader.map(lambda path: records.record_import(runs[path], stored[path]), stored)
    return len(new)


def _matches(patterns: Sequence[str]) -> dict[Path, dict[str, str]]:
    found = [find(pattern) for pattern in patterns]
    fits = {path: values for each in found for path, values in each.fits.items()}
    on_the_way = {above for path in fits for above in (path, *path.parents)}
    misfits = sorted({path for each in found for path in each.misfits} - on_the_way)
    for pattern, each in zip(patterns, found, strict=True):
        if not each.fits:
            there = f" There is {_first_few(each.misfits)}." if each.misfits else ""
            raise Refused(f"Nothing fits '{pattern}'.{there} Write each value in it as {{NAME}}.")
        for path in each.ambiguous[:1]:
            values = ", ".join(f"{key}={value}" for key, value in each.fits[path].items())
            log.warning("%s fits in more than one way, and is read as %s.", path, values)
    if misfits:
        log.warning("Left out, as they do not fit the pattern: %s.", _first_few(misfits))
    return fits


def _without_companions(
    fits: dict[Path, dict[str, str]], settings: Settings
) -> dict[Path, dict[str, str]]:
    """Drops a file such as run.json or run.pt that lies beside the folder with the run's logs."""

    def is_companion(path: Path) -> bool:
        folder = path.parent / path.stem
        is_beside = folder in fits and path.is_file() and folder.is_dir()
        return is_beside and bool(RunLogs.find(folder, settings).names)

    return {path: values for path, values in fits.items() if not is_companion(path)}


def _place(path: Path, root: Path) -> str:
    """Returns the id that a run gets if it is first found at this path."""
    return run_id({"imported": os.path.relpath(path.resolve(), root)})


def _run(id_: str, values: dict[str, str]) -> Run:
    params = {k: scalar(text).meaning for k, text in values.items() if k not in (SEED, VARIANT)}
    seed = int(values[SEED]) if SEED in values else None
    return Run(id_, seed, params, [], variant=values.get(VARIANT))


def _store(
    records: ExperimentStore,
    run: Run,
    attempt: int,
    path: Path,
    metrics: bytes,
    report: AttemptReport,
) -> None:
    """Stores an attempt, and empties the earlier attempts, since it replaces them."""
    files, note = RunFiles(records, run), f"[cloudrl] imported from {path.absolute()}\n"
    _write(files, attempt, {LOG: os.fsencode(note), METRICS: metrics})
    records.write_report(run, attempt, report)
    for number in range(1, attempt):
        _write(files, number, {LOG: b"[cloudrl] replaced by a later import\n", METRICS: b""})
    files.backend.delete(files.key(f"{number}/{METRICS_SUMMARY}") for number in range(1, attempt))
    if len(metrics) >= LARGE:
        try_to_summarise(files, attempt)


def _write(files: RunFiles, attempt: int, contents: dict[str, bytes]) -> None:
    parts = {}
    for name, data in contents.items():
        files.backend.write(files.key(f"{attempt}/{name}"), data)
        parts[name] = StoredFile([(f"{attempt}/{name}", len(data))], modified=time.time())
    if not files.backend.local_path(""):
        files.commit(attempt, parts)


def _write_plan(reader: StateReader, runs: list[Run], settings: Settings) -> None:
    id_, jobs = new_submission_id(), [list(range(len(runs)))]
    plan = Plan(id_, time.time(), _QUEUE, socket.gethostname(), None, settings, runs, jobs)
    reader.records.close(id_, {})
    reader.records.write_plan(replace(plan, owner=current_owner(reader.root)))


def _warn_of_repeats(runs: dict[Path, Run]) -> None:
    runs = {path: run for path, run in runs.items() if run.seed is not None}
    counts = Counter((run.configuration, run.seed) for run in runs.values())
    if twice := [path for path, run in runs.items() if counts[run.configuration, run.seed] > 1]:
        log.warning(
            "These share their parameters and seed, so their groups get no verdict: %s. "
            "Import under a new name, with a pattern that tells them apart or leaves some out.",
            _first_few(twice),
        )


def _first_few(paths: Sequence[Path]) -> str:
    return first_few(list(map(str, paths)), _MOST_NAMED)
