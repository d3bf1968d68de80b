"""Waits for an experiment that some controller drives, and tells what came of its requests."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from cloudrl.control.policies.search.stored_result import search_summary
from cloudrl.state.polling import Poller
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RequestStatus, Status
from cloudrl.state.summary import status_of
from cloudrl.state.tuning import own_runs, with_request


def until_ended(reader: StateReader) -> Iterator[tuple[dict[str, RunView], list[str]]]:
    """Yields the runs and the live requests at each reading, until nothing more will happen.

    An expired lease ends the wait for the runs that needed its controller. It frees none of them.
    """

    def goes_on(views: Mapping[str, RunView], requests: Requests) -> bool:
        plans = {view.plan.id: view.plan for view in views.values() if view.held}.values()
        return any(map(requests.goes_on, plans))

    poller, views = Poller(reader), dict[str, RunView]()
    while True:
        with poller.reading():
            views = reader.read() if poller.must_read() else views
            requests = Requests.read(reader)
            yield views, (live := requests.live())
            # A controller may have started runs since that reading, just before it ended.
            if not (live or goes_on(views, requests) or goes_on(reader.read(), requests)):
                return
        poller.pause()


def outcome(
    reader: StateReader,
    views: Mapping[str, RunView],
    requests: Requests,
    chosen: Collection[str],
    also: Collection[str] = (),
    rows: int | None = None,
) -> Status:
    """Describes the runs that the `chosen` requests asked for, and those with the ids in `also`.

    With none chosen, or for a search, it describes every run. It decides nothing.
    """
    chosen = [id_ for id_ in requests.markers if id_ in chosen]
    views = requests.with_unplanned(views)
    summary = search_summary(reader, views, requests)
    if chosen and not summary and all(requests.markers[id_].policy == "sweep" for id_ in chosen):
        records = filter(None, map(requests.record, chosen))
        asked = {*also, *(id_ for each in records for lane in each.asked for id_ in lane)}
        runs = [view for id_, view in views.items() if id_ in asked] or list(views.values())
        return replace(status_of(reader, runs, rows), request=requests.status(chosen[-1]))
    # Whoever took a search, rounds or a study up last knows how they stand.
    growing = requests.latest("search", "rounds", "stage", "study")
    latest = growing if chosen or summary else requests.latest()
    request = next(map(requests.status, latest), None)
    if summary and not request:  # a store that was written before there were requests
        request = RequestStatus("", "search", "done", None)
    status = status_of(reader, own_runs(list(views.values()), summary), rows)
    return with_request(status, request, summary) if request else status
