"""The commands, for notebooks and scripts. Errors are `cloudrl.CloudrlError`."""

import os
from pathlib import Path
from typing import Any

from cloudrl.operations import cancel as cancelling
from cloudrl.operations import pull as pulling
from cloudrl.operations.locate import Locator
from cloudrl.operations.logs import Logs
from cloudrl.operations.prepare import prepare
from cloudrl.operations.resume import prepare_resume
from cloudrl.operations.spending import status_with_cost
from cloudrl.operations.submission import Submission
from cloudrl.results.status import Status


def submit(
    file: str | os.PathLike[str] | None = None,
    *,
    wait: bool = False,
    dry_run: bool = False,
    build: bool = False,
    reuse: bool = False,
    reset: bool = False,
    **settings: Any,
) -> Status:
    """Start the runs that are missing. `settings` are the keys of cloudrl.yaml, and beat it.

    >>> submit(command="python ppo.py", grid={"gamma": [0.9, 0.99]}, seeds=5).succeeded
    """
    files = [Path(file)] if file else []
    (submission,) = prepare(files, settings, build=build, reuse=reuse, reset=reset, dry_run=dry_run)
    return submission.dry_run() if dry_run else _carry_out(submission, wait)


def status(name: str | None = None, **where: str | None) -> Status:
    """Every run of an experiment, or of the latest. `where` is `store`, `stack` or `project`."""
    return status_with_cost(Locator(**where).ledger(name))


def resume(name: str | None = None, *, wait: bool = False, **where: str | None) -> Status:
    """Start what did not finish, with the stored code and settings."""
    return _carry_out(prepare_resume(Locator(**where).ledger(name), {}), wait)


def cancel(name: str, *runs: str, **where: str | None) -> Status:
    """Stop these runs (id prefixes, or like "seed=3"), or all. Returns those that it stopped."""
    ledger = Locator(**where).ledger(name)
    return ledger.status(cancelling.cancel(ledger, runs))


def logs(name: str | None = None, *runs: str, **where: str | None) -> dict[str, str]:
    """What each run has printed, by its id."""
    reader = Logs(Locator(**where).ledger(name), runs)
    output = {run.id: bytearray() for run in reader.runs}
    for run, chunk in reader.read():
        output[run.id] += chunk
    return {id_: data.decode(errors="replace") for id_, data in output.items()}


def pull(
    name: str | None = None,
    *runs: str,
    to: str | os.PathLike[str] | None = None,
    **where: str | None,
) -> dict[str, Path]:
    """Copy runs to this machine. Returns each one's folder, by its id."""
    ledger = Locator(**where).ledger(name)
    return {run.id: folder for run, folder in pulling.pull(ledger, runs, Path(to) if to else None)}


def _carry_out(submission: Submission, wait: bool) -> Status:
    submission.start()
    if wait or not submission.remote:
        submission.wait()
    return submission.status(submission.standings())
