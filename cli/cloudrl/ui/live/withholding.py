"""Keeps the live page from sending an output that may hold a secret.

A runner masks secrets in text as it uploads to a bucket, but in a folder only as the attempt ends,
and that of an earlier release never did. No binary file is masked, but a small one is checked at
the end. The page changes no file, since a guess at a secret could spoil it.
"""

import re

from cloudrl.core.store.manifest import StoredFile
from cloudrl.ui.live.dashboard_state import WatchedRun
from cloudrl.ui.live.files import workspace_of
from cloudrl.ui.live.media import media_type

_HEAD = 2**13  # in which a binary file has a zero byte
_SMALL_FILE = 2**20  # the largest that a runner warns of
_WARNING = re.compile(r"a secret is in its output (.*?)( and \d+ more)?, which anyone", re.DOTALL)


def why_withheld(run: WatchedRun, name: str, file: StoredFile) -> str | None:
    secrets, settings = run.reader.secret_filter(run.view.plan), run.run.settings
    head = next(run.files.chunks(file, 0), b"")
    if secrets.knows_one_in(head):
        return "It holds a secret, so this page does not send it."
    for warned in filter(None, map(_WARNING.match, run.status.warnings)):
        is_named = f", {secrets.text(name)}, " in f", {warned[1]}, "
        if is_named or (warned[2] and file.size <= _SMALL_FILE):
            return "The run warned that it may hold a secret, so this page does not send it."
    has_secrets = settings.secrets or settings.typed_secrets or settings.found_secrets
    until = " before the run has ended" if run.status.held else ""
    if b"\0" in head[:_HEAD]:
        is_unchecked = run.view.mark == "running" and file.size <= _SMALL_FILE
        if has_secrets and is_unchecked and not media_type(name):
            return f"It has not been checked for secrets, so this page does not send it{until}."
        return None
    if _is_masked(run):
        return None
    if has_secrets:
        return f"The run's secrets are not masked in it, so this page does not send it{until}."
    if secrets.would_hide_any(run.files.chunks(file, 0)):
        return f"It seems to hold a credential, so this page does not send it{until}."
    return None


def _is_masked(run: WatchedRun) -> bool:
    workspace = workspace_of(run)
    if workspace and (workspace.place.is_working or run.view.mark in ("running", "retrying")):
        return False
    report = run.reader.report(run.view)
    return report is not None and report.stepless is not None  # which no earlier release recorded
