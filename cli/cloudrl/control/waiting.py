"""Waits for an experiment that some controller drives, and tells what came of its requests."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from cloudrl.control.policies.search.stored_result import search_summary
from cloudrl.state.polling import readings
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
    for views in readings(reader, may_rest=True):
        requests = Requests(reader)
        yield views, (live := requests.live())
        if live or _any_goes_on(reader, views, requests):
            continue
        # A controller may have started runs since that reading, just before it ended.
        if not _any_goes_on(reader, reader.read(), requests):
            return


def _any_goes_on(reader: StateReader, views: Mapping[str, RunView], requests: Requests) -> bool:
    plans = {view.plan.id: view.plan for view in views.values() if view.held}.values()
    if any(reader.queue(plan).can.remote for plan in plans):
        return True
    return bool(plans and {plan.request for plan in plans} - requests.expired())


def outcome(
    reader: StateReader,
    views: Mapping[str, RunView],
    requests: Requests,
    chosen: Collection[str],
    also: Collection[str] = (),
    rows: int | None = None,
) -> Status:
    """Describes the runs that the `chosen` requests asked for, and those with the ids in `also`.

    With none chosen it describes every run. It reads the policy's result, and decides nothing.
    """
    chosen = [id_ for id_ in requests.markers if id_ in chosen]
    last = chosen[-1] if chosen else next(requests.latest("search", "rounds"), None)
    request = requests.status(last) if last else None
    views = requests.with_unplanned(views)
    if chosen and all(requests.markers[id_].policy == "sweep" for id_ in chosen):
        records = filter(None, map(requests.record, chosen))
        asked = {*also, *(id_ for each in records for lane in each.asked for id_ in lane)}
        runs = [view for id_, view in views.items() if id_ in asked] or list(views.values())
        return replace(status_of(reader, runs, rows), request=request)
    summary = search_summary(reader, views, requests)
    if summary and not request:  # a store that was written before there were requests
        request = RequestStatus.of("", "search", "done", None, summary)
    status = status_of(reader, own_runs(list(views.values()), summary), rows)
    return with_request(status, request, summary) if request else status
