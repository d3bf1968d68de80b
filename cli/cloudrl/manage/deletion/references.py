"""Finds what the plans of a whole store refer to. Anything that cannot be read is an error."""

import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from cloudrl.core.records import Plan
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.requests import FOLDER as REQUESTS
from cloudrl.core.store.requests import RequestStore
from cloudrl.core.store.root import Store

ARCHIVE = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
READS_AT_ONCE = 16


def archives_in_use(store: Store) -> set[str]:
    """Finds the archives that any project's plans name.

    It goes by their text and not their fields, so a newer cloudrl's uses count too.
    """

    def named_by(records: ExperimentStore) -> set[str]:
        return {name for text in plan_texts(records) for name in ARCHIVE.findall(text)}

    every = [each for project in store.projects() for each in experiments_of(store, project)]
    if root := store.backend.local_path(""):
        _check_readable(str(root))
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        return set().union(*pool.map(named_by, every))


def experiments_of(store: Store, project: str) -> list[ExperimentStore]:
    if project == "lost+found":  # at the top of a disk, and for root alone
        return []
    if folder := store.backend.local_path(project):
        _check_readable(str(folder))
    return [ExperimentStore(store, project, name) for name in store.experiments(project)]


def plan_texts(records: ExperimentStore) -> Iterator[str]:
    """Yields each unfinished request as JSON, and each plan less the runs that were removed."""

    def text(submission: str, data: dict[str, Any]) -> str:
        runs = zip(Plan.decode(data).runs, data["runs"], strict=True)
        kept = [raw for run, raw in runs if not markers[submission].hides(run.key)]
        return json.dumps(data | {"runs": kept}, ensure_ascii=False)

    if records.backend.local_path(""):  # where a plain listing skips what it may not open
        for folder in ("submissions", REQUESTS):
            list(records.backend.entries(records.key(folder)))
    requests = RequestStore(records)  # first, since a request ends after its plans are written
    for id_, request in requests.listing().items():
        if request.is_unfinished:
            key = requests.key(id_, "request", request.policy)
            yield records.store.read(key, partial(json.dumps, ensure_ascii=False)) or ""
    markers = records.submissions()
    for submission in markers:
        key = records.submission_key(submission, "plan.json")
        yield records.store.read(key, partial(text, submission)) or ""


def _check_readable(folder: str) -> None:
    """Raises OSError for a folder that is closed to us, or that links to a disk that is away."""
    if os.path.lexists(folder):
        for child in list(os.scandir(folder)):
            if child.is_symlink():
                child.stat()
