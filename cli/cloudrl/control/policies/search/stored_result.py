"""Reads a search's result for `status`, `wait`, `view` and `report`."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from cloudrl.control.submission import Lane
from cloudrl.core.errors import CloudrlError
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.tuning import own_runs, with_request

# Working a result out reads every run's points, and a page that follows a study asks each second.
_WORKED_OUT = WeakKeyDictionary[StateReader, tuple[object, dict[str, Any]]]()


def search_summary(
    reader: StateReader, views: Mapping[str, RunView], requests: Requests | None = None
) -> dict[str, Any]:
    """Returns the fields of a `SearchSummary`, or nothing if the runs are no search's."""
    # The stored result is the latest search's, and says nothing of an archive.
    if reader.archive is not None or not any(plan.settings.is_search for plan in reader.plans):
        return {}
    requests = requests or Requests.read(reader)
    searches = list(requests.latest("search"))  # a `resume` of named runs is none
    summaries = (requests.result(id_).summary for id_ in searches)
    if set(requests.live()).intersection(searches):  # the latest may be waiting for an earlier one
        return next(filter(None, summaries), {})
    summary = next(summaries, {})
    newer = [v for v in views.values() if v.run.generation >= summary.get("generation", 0)]
    if not _is_current(summary, newer):
        runs = [(id_, view.plan.id, view.attempts, view.state) for id_, view in views.items()]
        if _WORKED_OUT.get(reader, [None])[0] != (version := (runs, requests.markers)):
            _WORKED_OUT[reader] = version, _worked_out(reader, views, requests)
        summary = _WORKED_OUT[reader][1]
    if not summary:
        return {}
    # To its controller a trial is live until it has an outcome, which it may now never get.
    own = own_runs(newer, summary)
    going = {view.run.trial for view in own if view.held and requests.goes_on(view.plan)}
    trials = [
        each | {"state": "unfinished"}
        if each["state"] == "live" and each["number"] not in going
        else each
        for each in summary["trials"]
    ]
    return summary | {"trials": trials}


def with_search(
    status: Status, reader: StateReader, views: Mapping[str, RunView], requests: Requests
) -> Status:
    """Makes a `Tuning` of a status whose latest request is a search."""
    request = status.request
    if (
        request
        and request.policy == "search"
        and (found := search_summary(reader, views, requests))
    ):
        return with_request(status, request, found)
    return status


def _is_current(summary: dict[str, Any], views: Sequence[RunView]) -> bool:
    """Tells whether no run has got an outcome since this summary was stored."""
    live = {each["number"] for each in summary.get("trials", ()) if each["state"] == "live"}
    lost = {v.run.trial for v in views if v.settled and v.state not in ("succeeded", "cancelled")}
    succeeded = sum(view.state == "succeeded" for view in views)
    return summary.get("succeeded") == succeeded and live.isdisjoint(lost)


def _worked_out(
    reader: StateReader, views: Mapping[str, RunView], requests: Requests
) -> dict[str, Any]:
    """Works a result out from the journal, where runs have ended with no controller to store it."""
    from cloudrl.control.policies.search.journal import stored_specification  # which loads NumPy
    from cloudrl.control.policies.search.result import summarise
    from cloudrl.control.policies.search.search import Search

    if not (specification := stored_specification(requests)):
        return {}
    search = Search(reader, specification)
    search.follow(views)
    own = search.views_of(views)
    if not search.history.facts.metric:  # which its controller was yet to store
        try:
            search.read_ended(own)
        except CloudrlError as error:
            if error.transient:
                raise
            return summarise(search, views, str(error).rstrip("."), None)
    is_settled = len(own) == len(search.runs) and all(
        view.settled and view.state != "cancelled" for view in own.values()
    )
    # A request that was cut short may have had budget left, unless it got to the fresh seeds.
    last = next(requests.latest("search"), None)
    if last and requests.markers[last].is_unfinished:
        is_settled &= search.is_confirming and bool(requests.result(last).summary)
    if search.strategy.next_step(room=0):  # the race lacks a run, so the pick is not made
        search.strategy.pick = None
    if not (is_settled and (search.strategy.pick is not None or search.strategy.objection)):
        if not search.is_confirming:  # the rest of its budget may find a better one
            search.strategy.pick = None
        return summarise(search, views, "it has runs still to start", None)
    plan = next(plan for plan in reversed(reader.plans) if plan.settings.is_search)
    lane = Lane(reader.records, plan.owner or "", reader.queue(plan), plan.settings, [], [])
    return summarise(search, views, None, lane)
