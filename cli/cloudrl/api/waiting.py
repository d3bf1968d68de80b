"""The function that waits for an experiment, wherever it was started."""

import socket
import time

from pydantic import NonNegativeInt

from cloudrl.api.guard import PathLike, guarded
from cloudrl.compute.queues.plan_lock import warn_of_unknown
from cloudrl.control.planning.resume import course_plan
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import Plan
from cloudrl.core.store.rereading import repeated
from cloudrl.spec.types import Region
from cloudrl.state.cleanup import read_and_clear_up
from cloudrl.state.drivers import drivers_of, log_path
from cloudrl.state.locate import Locator
from cloudrl.state.pace import readings
from cloudrl.state.reader import StateReader
from cloudrl.state.status import Status
from cloudrl.state.summary import Progress, reporter, status_of

_SELDOM = 20  # seconds between looks for an experiment that has long been waiting its turn
_BETWEEN_WAVES = 120  # seconds that a search or rounds driven elsewhere may take to go on


@guarded
def wait(
    name: str | None = None,
    *,
    progress: Progress | None = None,
    rows: NonNegativeInt | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Status:
    """Waits until an experiment has ended, and returns what `submit` or `tune` would have.

    That is the runs that it waited for and those last asked for from this folder, or else all.
    It starts nothing. `progress` and `rows` are as for `status`.
    """
    locator = repeated(lambda: Locator(store, stack, project, region))
    reader = _once_it_exists(locator, name)
    name, report = reader.records.name, reporter(reader, progress)
    awaited: set[str] = set()
    last_busy = time.monotonic()
    try:
        drivers = drivers_of(locator.project, name)  # before each reading, which is then final
        for views in readings(reader, may_rest=True):
            report(list(views.values()))
            held = {id_ for id_, view in views.items() if view.held}
            awaited |= held
            for lock in (lock for lock in drivers.live if lock.is_alive is None):
                warn_of_unknown(name, lock.holder.host)
            if held or drivers.are_live:
                last_busy = time.monotonic()
            elif time.monotonic() - last_busy > _BETWEEN_WAVES or not _may_go_on(reader):
                break
            drivers = drivers_of(locator.project, name)
    except Refused as error:  # such as expired credentials: a wait that failed, and no bad input
        raise CloudrlError(f"{error}\nAny jobs go on.") from error

    views = read_and_clear_up(reader)
    if not drivers.asked and (plan := course_plan(reader, ())):
        status, is_whole = _course_status(reader, plan, rows)
    else:
        asked = drivers.asked
        own = asked.keys() & views.keys()
        chosen = [view for id_, view in views.items() if not own or id_ in own or id_ in awaited]
        # Until a reset run has its plan, the result from before the reset still shows.
        reached = {id_ for id_ in own if views[id_].run.generation >= asked[id_]}
        status = status_of(reader, chosen, rows)
        is_whole = drivers.are_done or reached == asked.keys()
    if not is_whole and status.succeeded:
        path = log_path(locator.project, name)
        raise CloudrlError(
            f"The command that drove '{name}' ended with runs still to start. Give it again."
            + (f" What it printed is in {path}." if path.exists() else "")
        )
    return status


def _once_it_exists(locator: Locator, name: str | None) -> StateReader:
    """Opens an experiment, which a command may have yet to reach."""
    began = time.monotonic()
    while True:
        coming = drivers_of(locator.project, name).live if name else []
        try:
            return repeated(lambda: locator.open(name))
        except Refused:
            if not name or not coming:
                raise
        for lock in (lock for lock in coming if lock.is_alive is None):
            warn_of_unknown(name, lock.holder.host)
        time.sleep(min(max(1, (time.monotonic() - began) / 2), _SELDOM))


def _may_go_on(reader: StateReader) -> bool:
    """Tells whether a search or rounds are unfinished, and driven where no lock here shows it."""
    plan = course_plan(reader, ())
    if not plan or (plan.host, plan.settings.root) == (socket.gethostname(), str(reader.root)):
        return False
    status, is_whole = _course_status(reader, plan, rows=0)
    return not (is_whole and status.succeeded)


def _course_status(reader: StateReader, plan: Plan, rows: int | None) -> tuple[Status, bool]:
    from cloudrl.control.policies.resume import outcome  # which loads NumPy

    return outcome(reader, plan, rows)
