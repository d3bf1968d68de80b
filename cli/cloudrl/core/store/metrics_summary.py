"""Stores the summary of a run's points, and reads it back only if it still fits them.

Its first line names the tags and says how the attempts' `metrics.jsonl` stood. Then comes a line
for each tag, and a checksum. It holds nothing that those files lack, so it may be deleted.
"""

from __future__ import annotations

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from tempfile import SpooledTemporaryFile

from cloudrl.core.records import Claim, encode
from cloudrl.core.store.backend import Missing
from cloudrl.core.store.layout import METRICS, METRICS_SUMMARY
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.metrics import MetricsParser, Source
from cloudrl.core.store.summarising import Log, summaries

log = logging.getLogger(__name__)

LARGE = 2**18  # bytes of points, below which they are as quick to read as a summary
_IN_MEMORY = 2**24  # bytes of points, beyond which they wait in a temporary file
_VERSION = 1  # a change in what a curve is, or in how it is summarised, needs a new one


def stored_metrics(files: RunFiles, attempts: int) -> list[StoredFile]:
    return [files.record(attempt, METRICS) for attempt in range(1, attempts + 1)]


def write_summary(
    files: RunFiles, attempts: int, claim_of: Callable[[int], Claim | None] = lambda _: None
) -> None:
    """Summarises the points of a run's first `attempts`, if they are many. Raises Damaged."""
    stored = stored_metrics(files, attempts)
    if sum(file.size for file in stored) < LARGE:
        return
    claims = ((attempt, claim_of(attempt)) for attempt in range(1, attempts + 1))
    started = {attempt: claim.started for attempt, claim in claims if claim}
    parser, states, before = MetricsParser(files), [], 0
    with SpooledTemporaryFile(_IN_MEMORY) as scratch:
        logs: dict[Source, Log] = defaultdict(partial(Log, scratch))
        for attempt, file in enumerate(stored, 1):
            checksum, end = 0, before
            for line in files.lines(attempt, METRICS, file=file):
                checksum, start, end = zlib.crc32(line, checksum), end, end + len(line) + 1
                with parser.reporting_damage(attempt):
                    source, lists, seeds = parser.parse(attempt, line)
                    logs[source].add_line(lists, seeds, start, end)
            states.append([file.size, file.modified, checksum])
            before += file.size
        tags = summaries(logs, started)
    header = encode({"version": _VERSION, "files": states, "tags": list(tags)})
    data = b"\n".join([header, *(line or b"null" for line in tags.values()), b""])
    if stored_metrics(files, attempts) == stored:  # or else the run was removed meanwhile
        files.backend.write(files.key(f"{attempts}/{METRICS_SUMMARY}"), data + _last_line(data))


def try_to_summarise(
    files: RunFiles, attempts: int, claim_of: Callable[[int], Claim | None] = lambda _: None
) -> None:
    """Works like `write_summary`, but only warns of an error: readers just take longer."""
    try:
        write_summary(files, attempts, claim_of)
    except Exception as error:  # noqa: BLE001 (not even a bug may end a job or an import)
        url = files.backend.url(files.key(f"{attempts}/{METRICS}"))
        log.warning("%s got no summary, so it takes longer to open: %r", url, error)


def read_summary(files: RunFiles, stored: Sequence[StoredFile]) -> dict[str, bytes | None] | None:
    """Returns each tag's line, or None for a tag without one, if a summary fits these files."""
    if sum(file.size for file in stored) < LARGE:
        return None
    key = files.key(f"{len(stored)}/{METRICS_SUMMARY}")
    try:
        data = files.backend.read(key)
    except (Missing, PermissionError):
        return None
    end = data.rfind(b"\n", 0, -1) + 1
    if not end or data[end:] != _last_line(data[:end]):
        log.debug("%s is damaged, so every point is read.", files.backend.url(key))
        return None
    first, *lines = data[: end - 1].split(b"\n")
    header = json.loads(first)
    if header["version"] != _VERSION or len(header["files"]) != len(stored):
        return None
    for attempt, (file, (size, modified, checksum)) in enumerate(zip(stored, header["files"]), 1):
        if file.size != size:
            return None
        if file.modified != modified:  # as in a copy of the store, so the content decides
            own = files.lines(attempt, METRICS, file=file)
            if reduce(lambda so_far, line: zlib.crc32(line, so_far), own, 0) != checksum:
                return None
    return {tag: None if line == b"null" else line for tag, line in zip(header["tags"], lines)}


def _last_line(data: bytes) -> bytes:
    return encode({"crc32": zlib.crc32(data)}) + b"\n"
