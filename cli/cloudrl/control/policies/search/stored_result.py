"""Reads a search's result for `wait`, `view` and `report`."""

from collections.abc import Mapping
from typing import Any

from cloudrl.control.submission import Lane
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView


def search_summary(
    reader: StateReader, views: Mapping[str, RunView], requests: Requests | None = None
) -> dict[str, Any]:
    """Returns the fields of a `SearchSummary`, or nothing if the runs are no search's."""
    # The stored result is the latest search's, and says nothing of an archive.
    if reader.archive is not None or not any(plan.settings.is_search for plan in reader.plans):
        return {}
    requests = requests or Requests.read(reader)
    summaries = (requests.result(id_).summary for id_ in requests.latest("search"))
    if requests.live():  # the latest may be waiting for an earlier one
        return next(filter(None, summaries), {})
    summary = next(summaries, {})
    newer = (v for v in views.values() if v.run.generation >= summary.get("generation", 0))
    is_current = summary.get("succeeded") == sum(view.state == "succeeded" for view in newer)
    return summary if is_current else _worked_out(reader, views, requests)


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
        return summarise(search, views, "it has runs still to start", None)
    plan = next(plan for plan in reversed(reader.plans) if plan.settings.is_search)
    lane = Lane(reader.records, plan.owner or "", reader.queue(plan), plan.settings, [], [])
    return summarise(search, views, None, lane)
