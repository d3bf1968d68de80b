"""The policy that carries a search out."""

import logging
import math
import time
from collections.abc import Container, Mapping, Sequence
from itertools import takewhile

from cloudrl.control.policies.base import Decision
from cloudrl.control.policies.search.history import Key, Outcome
from cloudrl.control.policies.search.journal import store_specification
from cloudrl.control.policies.search.restarts import Restarts
from cloudrl.control.policies.search.result import concluded, standing
from cloudrl.control.policies.search.search import Search
from cloudrl.control.submission import Lane
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import Run
from cloudrl.spec.labels import SHORT_ID
from cloudrl.spec.parsing import MOST_RUNS
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.tuning import Tuning

log = logging.getLogger(__name__)

_REMOTE_PARALLEL = 8
# A crash costs no budget, so a run of them ends the search: soon, if nothing has worked yet.
_FIRST_FAILURES, _FAILURES_IN_A_ROW = 5, 25
_RIVALS_TIME = 30  # seconds that another tuner gets to start what it has decided on


class Tuner:
    def __init__(self, search: Search, lane: Lane, views: Mapping[str, RunView]) -> None:
        if search.design.budget > MOST_RUNS:
            raise Refused(
                f"A budget of {search.design.budget:g} runs is over the limit of {MOST_RUNS:,}. "
                "A search makes its pick as its budget ends, so give a --budget such as 64; "
                "the same command with a larger one goes on from there."
            )
        self._search, self._lane = search, lane
        self._parallel = (
            search.specification.parallel or lane.queue.capacity(lane.settings) or _REMOTE_PARALLEL
        )
        self._restarts = Restarts(search.reader.records, search.views_of(views))
        self._views = views
        self._rivals: dict[Key, float] = {}  # until when each of their runs is left to them
        self._last_seen: object = None
        self._problem: str | None = None

    def prospects(self) -> list[Run]:
        """Stands for all that is left to run by as many full runs, for an estimate of its cost."""
        search, design = self._search, self._search.design
        left = max(design.budget - search.spent, 0)
        confirming = len(design.fresh) * design.tasks * (1 + design.against_defaults)
        views = search.views_of(self._views)  # those under way are priced apart
        begun = sum(view.held or key.seed in design.fresh for key, view in views.items())
        count = max(math.ceil(left) + confirming - begun, 0)
        return [search.run(Key(0, 0, design.seeds[0]), search.space.middle)] * count

    def first_runs(self) -> list[Run]:
        """Decides on the next runs without recording that, for a dry run."""
        known = set(self._search.runs)
        self._search.decide(self._parallel, record=False)
        return [run for key, run in self._search.runs.items() if key not in known]

    def begin(self) -> None:
        search = self._search
        store_specification(search.reader.records, search.specification)
        log.info(
            "%s: a search of %s on %s, with a budget of %g runs, %d at a time",
            *(search.reader.records.name, ", ".join(search.space.axes), self._lane.queue.name),
            *(search.design.budget, self._parallel),
        )

    def decide(self, runs: Sequence[RunView]) -> Decision:
        self._views = {view.run.id: view for view in runs}
        try:
            return self._decide()
        except CloudrlError as error:
            if error.transient:
                log.warning("%s; trying again.", str(error).rstrip("."))
                self._last_seen = None
                return Decision(waits=True)
            self._problem = str(error).rstrip(".")  # the runs that are under way still end
            return Decision()

    def describe(self, status: Status, is_final: bool) -> Tuning:
        tuning = standing(self._search, status, self._problem)
        return concluded(self._search, tuning, self._views, self._lane) if is_final else tuning

    def _decide(self) -> Decision:
        search = self._search
        self._catch_up()
        views = search.views_of(self._views)
        held = {key: view for key, view in views.items() if view.held}
        if self._restarts.is_cancelled(views):
            self._problem = "it was cancelled"
            return Decision(
                stop={view.run.id: "its search was cancelled" for view in held.values()}
            )
        ended = {key: view for key, view in views.items() if self._restarts.has_ended(key, view)}
        search.see(ended, live=views.keys() - ended.keys())
        self._problem = self._problem or self._without_room(views) or self._failing(ended)
        if self._problem:
            return Decision()

        free = self._parallel - len(held)
        # On a remote queue runs go in waves, so that they make arrays.
        if held and free < (self._parallel / 2 if self._lane.queue.can.remote else 1):
            return Decision()
        under_way = held.keys() | ended.keys()
        room = free - len(self._waiting(under_way, views))
        if room > 0 and (seen := (room, len(search.runs), len(ended))) != self._last_seen:
            if not search.decide(room):
                self._catch_up()
            self._last_seen = seen
        waiting = self._waiting(under_way, views)
        ours = [key for key in waiting if time.monotonic() > self._rivals.get(key, 0)]
        start = []
        for key in ours[:free]:
            self._restarts.note_start(key, view := views.get(key))
            start.append(view.continued(search.runs[key]) if view else search.runs[key])
        return Decision(start, again=True, waits=len(ours) < len(waiting))

    def _catch_up(self) -> None:
        self._rivals |= dict.fromkeys(self._search.catch_up(), time.monotonic() + _RIVALS_TIME)

    def _without_room(self, views: Mapping[Key, RunView]) -> str | None:
        """Says why to stop, if a run cannot have its say for a full disk."""
        for key, view in views.items():
            if self._restarts.waits_for_room(key, view):
                return (
                    f"the disk was full as run {view.run.id[:SHORT_ID]} ended, and no pick is made "
                    "without it. Make room, and give the same command again"
                )
        return None

    def _failing(self, ended: Mapping[Key, RunView]) -> str | None:
        """Says why to stop, if the latest trials have all failed."""
        search, seed = self._search, self._search.design.seeds[0]
        runs = {key: each for key, each in search.history.outcomes.items() if key.seed == seed}
        failed = {key.trial: key for key, each in runs.items() if each.state == "failed"}
        oldest_live = min(
            (k.trial for k, o in runs.items() if o.state == "live" and k.trial not in failed),
            default=None,
        )
        settled = range(len(search.history.trials) if oldest_live is None else oldest_live)
        streak = [failed[trial] for trial in takewhile(failed.__contains__, reversed(settled))]
        most = _FIRST_FAILURES if len(streak) == len(settled) else _FAILURES_IN_A_ROW
        if sum(map(self._restarts.is_new, streak)) < most:
            return None
        (last,) = search.reader.details([ended[streak[0]]])
        why = runs[streak[0]].left_out or last.reason
        return f"{len(streak)} trials in a row failed (run {last.id[:SHORT_ID]}: {why})"

    def _waiting(self, under_way: Container[Key], views: Container[Key]) -> list[Key]:
        """Lists the runs that are yet to start, and drops those of a trial that is lost."""
        design, outcomes = self._search.design, self._search.history.outcomes
        waiting = []
        for key in (key for key in self._search.runs if key not in under_way):
            others = (outcomes[key._replace(task=task)].state for task in range(design.tasks))
            if (
                key.seed == design.seeds[0]
                and key not in views
                and {*others} & {"pruned", "failed"}
            ):
                outcomes[key] = Outcome("dropped")
            else:
                waiting.append(key)
        return waiting
