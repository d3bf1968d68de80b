"""The functions that look at runs, stop them and fetch them.

With no `name`, each means the latest experiment. `runs` are id prefixes, or like "seed=3".
`store`, `stack`, `project` and `region` say where to look. Those that only read also take the
name of an archive, such as "ppo@1". A study's name means all its stages, unless `stage` names one.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeInt

from cloudrl.api.figures import pull_figures
from cloudrl.api.guard import PathLike, guarded
from cloudrl.api.waiting import follow_to_end
from cloudrl.control import cancel as cancelling
from cloudrl.control.cleanup import clear_up, read_and_clear_up, record_outcomes
from cloudrl.control.controller_jobs import cancel_controllers, clear_up_controllers
from cloudrl.control.policies.search.stored_result import with_search
from cloudrl.core.errors import Refused
from cloudrl.core.store.rereading import repeated
from cloudrl.manage.listing import overviews, overviews_by_owner, with_sizes
from cloudrl.manage.pull import DEFAULT_FOLDER, Pull
from cloudrl.spec.labels import title, varying
from cloudrl.spec.types import Region
from cloudrl.state.locate import Locator
from cloudrl.state.logs import LogReader, controller_output
from cloudrl.state.other_stores import warn_of_live_runs
from cloudrl.state.overviews import by_study, stages_if_study
from cloudrl.state.owners import Confirm
from cloudrl.state.polling import Poller
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.status import Overview, Status
from cloudrl.state.studies import Stages, selected
from cloudrl.state.summary import Progress, status_of, whole_status


@guarded
def status(
    name: str | None = None,
    *,
    stage: str | None = None,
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
    but no metrics. A study has the status of each of its parts in `experiments`.
    """
    locator = Locator(store, stack, project, region)
    stages, readers = repeated(lambda: locator.open_stages(name, stage))
    own = [stages.reader] if stages and not stage else []
    repeated(lambda: warn_of_live_runs(locator, readers, "status"))
    if watch:
        follow_to_end([*readers, *own], progress)
    statuses = [_status(reader, rows) for reader in readers]
    if not stages:
        return statuses[0]
    return replace(stages.status(statuses, stages.request() if own else None), stage=stage)


def _status(reader: StateReader, rows: int | None) -> Status:
    planned = record_outcomes(reader, read_and_clear_up(reader))
    requests = repeated(lambda: Requests.read(reader))
    clear_up_controllers(requests)
    return with_search(whole_status(reader, planned, requests, rows), reader, planned, requests)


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
    runs that each reset set aside. Only the plain list has a study as one entry.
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
    found = with_sizes(found, readers) if size else found
    if running or spend or archived:
        return found
    return by_study(found, filter(None, map(stages_if_study, readers)))


@guarded
def cancel(
    name: str,
    *runs: str,
    stage: str | None = None,
    confirm: Confirm | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Status:
    """Stops these runs, or all. Returns those that it stopped. `confirm` is as for `submit`."""
    locator = Locator(store, stack, project, region)
    reader = locator.open(name)
    stages, readers = locator.parts_of(reader, stage)
    warn_of_live_runs(locator, readers, "cancel", runs)
    own = [reader] if stages and not stage else []
    statuses = []
    done = cancelling.cancel([*readers, *own], runs, stages.parts if stages else [], confirm)
    for each, (stopped, ended) in done.items():
        cancel_controllers(each)
        clear_up(each)
        request = Requests.read(each).status(ended[-1]) if ended else None
        statuses.append(replace(status_of(each, stopped), request=request))
    if not stages:
        return statuses[0]
    request = next((each.request for each in reversed(statuses) if each.request), None)
    return replace(stages.status(statuses[: len(readers)], request), stage=stage)


@guarded
def logs(
    name: str | None = None,
    *runs: str,
    stage: str | None = None,
    follow: bool = False,
    controller: bool = False,
    node: NonNegativeInt = 0,
    output: Callable[[str | None, bytes], object] | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> dict[str, str]:
    """Returns what each run has printed, by its id. With `follow`, once the runs have ended.

    `output` takes it piece by piece instead, with the run's title if there are several runs.
    `node` chooses among the machines of a run that spans several.
    With `controller` it returns, under that key, what the latest detached controller has printed.
    """
    stages, readers = Locator(store, stack, project, region).open_stages(name, stage)
    if controller:
        if runs:
            raise Refused("The controller has one log for all runs. Leave out RUN.")
        chunks = controller_output(stages.reader if stages else readers[0], follow)
        if not output:
            return {"controller": b"".join(chunks).decode(errors="replace")}
        for chunk in chunks:
            output(None, chunk)
        return {}
    texts: dict[str, bytearray] = {}
    seen: set[tuple[StateReader, str]] = set()
    poller = Poller(readers[0], may_rest=False)
    while True:  # a study adds runs as it goes
        goes_on = stages and follow and any(Requests.read(each).live() for each in readers)
        every = {each: each.read() for each in readers}
        for reader, views in selected(every, runs, stages.parts if stages else []).items():
            new = {id_: view for id_, view in views.items() if (reader, view.run.key) not in seen}
            seen |= {(reader, view.run.key) for view in new.values()}
            texts |= {id_: bytearray() for id_ in new if id_ not in texts}
            keys = varying([view.run for view in views.values()])
            part = f"{reader.name} " if stages else ""
            for run, chunk in LogReader(reader, new, node).read(follow):
                if output:
                    output(part + title(run, keys) if part or len(texts) > 1 else None, chunk)
                else:
                    texts[run.id] += chunk
            clear_up(reader)
        if not goes_on:
            return {id_: text.decode(errors="replace") for id_, text in texts.items()}
        poller.pause()


@guarded
def pull(
    name: str | None = None,
    *runs: str,
    stage: str | None = None,
    to: PathLike | None = None,
    bundle: PathLike | None = None,
    progress: Progress | None = None,
    total: Callable[[int], object] | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> dict[str, Path]:
    """Copies runs, and any figure and table, to this machine. Returns each run's folder, by id.

    `progress` gets the runs copied so far, at first and after each, with their folders as `path`.
    `total` first gets how many there will be. With `bundle` it makes no folder, and writes that
    one file of points and provenance, which `report` takes in place of a name.
    """
    if bundle and (runs or to):
        raise Refused("A bundle is one file, with all the runs. Leave out RUN and --to.")
    locator = Locator(store, stack, project, region)
    stages, readers = locator.open_stages(name, stage)
    if bundle:
        _bundle(Path(bundle), locator, stages, readers)
        return {}
    named = stages.reader if stages else readers[0]
    pulled, tell = status_of(named, []), progress or id
    folder = Path(to) if to else Path(DEFAULT_FOLDER, named.name)
    copying = Pull(readers, stages.parts if stages else [], runs, folder)
    if total:
        total(copying.count)
    tell(pulled)
    with closing(copying.runs()) as copied:
        for run in copied:
            pulled.runs.append(run)
            tell(pulled)
    if not runs:
        pull_figures(named, folder)
    for reader in readers:
        clear_up(reader)
    return {run.id: Path(run.path) for run in pulled.runs}


def _bundle(path: Path, locator: Locator, stages: Stages | None, parts: list[StateReader]) -> None:
    from cloudrl.api.reports import settings_for  # which loads NumPy
    from cloudrl.manage.bundle import write_bundle

    write_bundle(path, stages, parts, lambda reader: settings_for(locator.project, reader, {})[0])
    locator.project.remember_written(path)
