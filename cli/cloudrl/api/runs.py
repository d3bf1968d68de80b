"""The functions that look at runs, stop them and fetch them.

With no `name`, each means the latest experiment. `runs` are id prefixes, or like "seed=3".
`store`, `stack`, `project` and `region` say where to look. Those that only read also take the
name of an archive, such as "ppo@1".
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeInt

from cloudrl.api.guard import PathLike, guarded
from cloudrl.control import cancel as cancelling
from cloudrl.control.cleanup import clear_up, read_and_clear_up, record_outcomes
from cloudrl.control.waiting import until_ended
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.store.rereading import repeated
from cloudrl.manage.listing import overviews, overviews_by_owner, with_sizes
from cloudrl.manage.pull import Pull
from cloudrl.spec.labels import title, varying
from cloudrl.spec.types import Region
from cloudrl.state.cost import added
from cloudrl.state.locate import Locator
from cloudrl.state.logs import LogReader
from cloudrl.state.other_stores import warn_of_live_runs
from cloudrl.state.owners import Confirm
from cloudrl.state.requests import Requests
from cloudrl.state.spending import cost_by_plan
from cloudrl.state.status import Overview, Status
from cloudrl.state.summary import Progress, reporter, status_of, with_inventory


@guarded
def status(
    name: str | None = None,
    *,
    watch: bool = False,
    progress: Progress | None = None,
    rows: NonNegativeInt | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Status:
    """Tells how each run stands. With `watch` it first waits until they have ended.

    `progress` gets a `Status` at each reading on the way. With `rows`, only that many of the runs
    that plainly go well are read in full, which keeps a large sweep quick: the rest have a state,
    but no metrics.
    """
    locator = Locator(store, stack, project, region)
    reader = repeated(lambda: locator.open_to_read(name))
    repeated(lambda: warn_of_live_runs(locator, [reader], "status"))
    report = reporter(reader, progress)
    try:
        for reading, _ in until_ended(reader) if watch else ():
            report(list(reading.values()))
    except Refused as error:  # such as expired credentials: a wait that failed, and no bad input
        raise CloudrlError(f"{error}\nAny jobs go on.") from error
    planned = record_outcomes(reader, read_and_clear_up(reader))
    requests = repeated(lambda: Requests.read(reader))
    views = list(requests.with_unplanned(planned).values())
    found = repeated(lambda: with_inventory(status_of(reader, views, rows), reader, views, rows))
    costs = cost_by_plan(reader, views)
    request = next(map(requests.status, requests.latest()), None)
    return replace(found, spent=added(costs.values()), billed=bool(costs), request=request)


@guarded
def experiments(
    *,
    running: bool = False,
    spend: bool = False,
    size: bool = False,
    archived: bool = False,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> list[Overview]:
    """Lists the project's experiments, with the latest last.

    With `running` or `spend` it lists those of every project, in the stack's bucket too, that have
    live runs or a cost. Each person's part in an experiment is then an entry of its own.
    With `size` it adds up each experiment's files. With `archived` it lists, in their place, the
    runs that each reset set aside.
    """
    locator = Locator(store, stack, project, region)
    if archived and (running or spend):
        raise Refused("Archived runs are neither live nor billed apart. Give --archived alone.")
    if running or spend:
        readers = locator.all_readers()
        found = overviews_by_owner(readers, running, spend)
    else:
        readers = locator.readers()
        warn_of_live_runs(locator, readers, "status")
        found = overviews(readers, archived)
    return with_sizes(found, readers) if size else found


@guarded
def cancel(
    name: str,
    *runs: str,
    confirm: Confirm | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Status:
    """Stops these runs, or all. Returns those that it stopped. `confirm` is as for `submit`."""
    locator = Locator(store, stack, project, region)
    reader = locator.open(name)
    warn_of_live_runs(locator, [reader], "cancel", runs)
    stopped, ended = cancelling.cancel(reader, runs, confirm)
    clear_up(reader)
    request = Requests.read(reader).status(ended[-1]) if ended else None
    return replace(status_of(reader, stopped), request=request)


@guarded
def logs(
    name: str | None = None,
    *runs: str,
    follow: bool = False,
    output: Callable[[str | None, bytes], object] | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> dict[str, str]:
    """Returns what each run has printed, by its id. With `follow`, once the runs have ended.

    `output` takes it piece by piece instead, with the run's title if there are several runs.
    """
    reader = Locator(store, stack, project, region).open_to_read(name)
    printed = LogReader(reader, reader.read(), runs)
    keys, texts = varying(printed.runs), {run.id: bytearray() for run in printed.runs}
    for run, chunk in printed.read(follow):
        if output:
            output(title(run, keys) if len(texts) > 1 else None, chunk)
        else:
            texts[run.id] += chunk
    clear_up(reader)
    return {id_: text.decode(errors="replace") for id_, text in texts.items()}


@guarded
def pull(
    name: str | None = None,
    *runs: str,
    to: PathLike | None = None,
    progress: Progress | None = None,
    total: Callable[[int], object] | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> dict[str, Path]:
    """Copies runs to this machine. Returns each one's folder, by its id.

    `progress` gets the runs copied so far, at first and after each, with their folders as `path`.
    `total` first gets how many there will be.
    """
    reader = Locator(store, stack, project, region).open_to_read(name)
    pulled, tell = status_of(reader, []), progress or id
    copying = Pull(reader, reader.read(), runs, Path(to) if to else None)
    if total:
        total(len(copying.views))
    tell(pulled)
    with closing(copying.runs()) as copied:
        for run in copied:
            pulled.runs.append(run)
            tell(pulled)
    clear_up(reader)
    return {run.id: Path(run.path) for run in pulled.runs}
