"""Sends an output of a run exactly as it is stored, or else says why not. Nothing sent can run."""

import posixpath
import re
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from itertools import chain
from urllib.parse import quote, urlencode

from cloudrl.core.store.backend import Missing
from cloudrl.core.store.manifest import StoredFile
from cloudrl.ui.live.dashboard_state import WatchedRun, code
from cloudrl.ui.live.files import outputs
from cloudrl.ui.live.media import media_type, why_not_shown
from cloudrl.ui.live.reply import Reply
from cloudrl.ui.live.withholding import why_withheld

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


def address(run: WatchedRun, name: str, file: StoredFile) -> str:
    """Names an output by a code, as its name may hold a secret. It changes with the file."""
    version = code(f"{file.size} {file.modified}")
    return f"file?{urlencode({'run': run.name, 'name': code(name), 'version': version})}"


def download(runs: Mapping[str, WatchedRun], query: Mapping[str, str], span: str) -> Reply:
    """Replies with the output at an `address`, or with the `span` of it that a player asks for.

    With `why` in the query, it replies with what may keep a browser from showing that output.
    """
    run = runs.get(query.get("run", ""))
    found = outputs(run, lambda name: code(name) == query.get("name")) if run else {}
    name, file = next(iter(found.items()), ("", None))
    if not run or not file or file.link is not None:
        raise Missing("The run has no such file now.")
    if why := why_withheld(run, name, file):
        return Reply.of(
            HTTPStatus.CONFLICT, "text/plain", f"{why} `cloudrl pull` copies it as it is."
        )
    if "why" in query:
        why = why_not_shown(name, file.size, partial(_read, run, file), run.status.held)
        return Reply.of(HTTPStatus.OK, "text/plain", why)

    saved_as = posixpath.basename(run.reader.secret_filter(run.view.plan).text(name))
    headers = {
        "Accept-Ranges": "bytes",
        # A picture or a player still shows it, but no tab does.
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(saved_as, errors='replace')}",
    }
    status, first, last = HTTPStatus.OK, 0, file.size - 1
    if (asked := _RANGE.fullmatch(span)) and any(asked.groups()) and file.size:
        if asked[1]:
            first, last = int(asked[1]), min(int(asked[2] or last), last)
        else:
            first = max(file.size - int(asked[2]), 0)
        if first > last:
            whole = {"Content-Range": f"bytes */{file.size}"}
            return Reply.of(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, "text/plain", "", whole)
        status = HTTPStatus.PARTIAL_CONTENT
        headers["Content-Range"] = f"bytes {first}-{last}/{file.size}"
    chunks = run.files.chunks(file, first)
    begun = chain([next(chunks, b"")], chunks)  # so that a failure to open it is still told
    kind = media_type(name) or "application/octet-stream"
    return Reply(status, kind, last - first + 1, begun, headers)


def _read(run: WatchedRun, file: StoredFile, start: int, size: int) -> bytes:
    return next(run.files.chunks(file, start), b"")[:size]
