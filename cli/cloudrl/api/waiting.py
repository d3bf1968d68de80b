"""The function that waits for an experiment, wherever it was started."""

from pydantic import NonNegativeInt

from cloudrl.api.guard import PathLike, guarded
from cloudrl.control.cleanup import read_and_clear_up
from cloudrl.control.waiting import outcome, until_ended
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.store.rereading import repeated
from cloudrl.spec.types import Region
from cloudrl.state.locate import Locator
from cloudrl.state.requests import Requests
from cloudrl.state.status import Status
from cloudrl.state.summary import Progress, reporter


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
    reader = repeated(lambda: Locator(store, stack, project, region).open(name))
    report, runs, awaited = reporter(reader, progress), set[str](), set[str]()
    try:
        for views, live in until_ended(reader):
            report(list(views.values()))
            runs |= {id_ for id_, view in views.items() if view.held}
            awaited.update(live)
    except Refused as error:  # such as expired credentials: a wait that failed, and no bad input
        raise CloudrlError(f"{error}\nAny jobs go on.") from error
    views, requests = read_and_clear_up(reader), Requests.read(reader)
    if not (views or any(requests.latest())):
        raise Refused(f"'{reader.name}' has no runs, as the command to start them was refused.")
    own = requests.latest_from_here()
    return outcome(reader, views, requests, {*awaited, own} if own else (), runs, rows)
