"""The commands, for notebooks and scripts. Errors are `cloudrl.CloudrlError`."""

import os
from pathlib import Path
from typing import Any

from cloudrl.analysis.report import Report
from cloudrl.analysis.study import Study
from cloudrl.state import cancel as cancelling
from cloudrl.state import pull as pulling
from cloudrl.state.locate import Locator
from cloudrl.state.logs import Logs
from cloudrl.state.spending import status_with_cost
from cloudrl.state.status import Status
from cloudrl.submit.checkpoints import evaluation
from cloudrl.submit.drive import Submission
from cloudrl.submit.plan import prepare
from cloudrl.submit.requests import from_files, with_environment
from cloudrl.submit.resume import prepare_resume


def submit(
    file: str | os.PathLike[str] | None = None,
    *,
    wait: bool = False,
    dry_run: bool = False,
    build: bool = False,
    reuse: bool = False,
    reset: bool = False,
    smoke: bool = False,
    **settings: Any,
) -> Status:
    """Start the runs that are missing. `settings` are the keys of cloudrl.yaml, and beat it.

    >>> submit(command="python ppo.py", grid={"gamma": [0.9, 0.99]}, seeds=5).succeeded
    """
    (request,) = from_files([Path(file)] if file else [], with_environment(settings))
    submission = prepare(
        request, build=build, reuse=reuse, reset=reset, smoke=smoke, dry_run=dry_run
    )
    return submission.dry_run() if dry_run else _carry_out(submission, wait)


def evaluate(
    trained: str,
    command: str | list[str],
    *,
    checkpoint: str | None = None,
    wait: bool = False,
    reuse: bool = False,
    reset: bool = False,
    **settings: Any,
) -> Status:
    """Run a command on each finished run's best {checkpoint}. `settings` are as for `submit`."""
    ledger = Locator(*map(settings.get, ("store", "stack", "project"))).ledger(trained)
    request = evaluation(ledger, [], with_environment(settings | {"command": command}), checkpoint)
    return _carry_out(prepare(request, reuse=reuse, reset=reset), wait)


def report(
    *names: str,
    metric: str | None = None,
    mode: str = "max",
    last: int | None = None,
    task: str | None = None,
    normalize: str | os.PathLike[str] | None = None,
    **where: str | None,
) -> Report:
    """The groups and comparisons of these experiments, or of the latest.

    A score is the mean of a run's `last` points: by default 10, or a common final stretch.
    """
    references = Path(normalize) if normalize else None
    return Study(Locator(**where), names).report(metric, mode, last, task, references)


def results(
    *names: str,
    points: bool = False,
    metric: str | None = None,
    last: int | None = None,
    task: str | None = None,
    **where: str | None,
) -> list[dict[str, Any]]:
    """Flat rows, one for each run or for each point. Scores are as in `report`.

    >>> pandas.DataFrame(results("ppo")).groupby("learning-rate").score.mean()
    """
    study = Study(Locator(**where), names)
    return list(study.point_rows(metric)) if points else study.run_rows(metric, last, task)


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
    return submission.status(submission.views())
