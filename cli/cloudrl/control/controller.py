"""The one loop that drives runs: read the state, ask a policy, do as it says, wait."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cloudrl.compute.queues.base import Handle
from cloudrl.compute.queues.plan_lock import present
from cloudrl.control.cancel import stop
from cloudrl.control.cost import check_cost, committed
from cloudrl.control.deletion_races import secure
from cloudrl.control.policies.base import Policy
from cloudrl.control.submission import Lane, Submission
from cloudrl.core.records import Plan, Run
from cloudrl.state.cleanup import read_and_clear_up
from cloudrl.state.cost import Quote
from cloudrl.state.pace import Pace
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.summary import status_of

_TURN = 0.1  # seconds to wait on all the attached plans once
_LINGER = 60  # how long to wait for jobs to end once their runs have, in order to clear up


@dataclass(frozen=True)
class _Attached:
    """A plan whose runs depend on this process, if only to be handed to their queue."""

    lane: Lane
    handle: Handle
    lock: contextlib.ExitStack


class Controller:
    """Drives a staged submission. A run that a policy adds goes to the first lane."""

    def __init__(self, submission: Submission, watch: Callable[[list[RunView]], None]) -> None:
        self._submission = submission
        self._reader = submission.reader
        self._watch = watch
        self._lanes = {run.id: lane for lane in submission.lanes for run in lane.asked}
        self._views = self._own(submission.views)
        self._is_current = False  # the views show all that this process has done
        self._plans: list[Plan] = []
        self._quotes: list[Quote] = []
        self._attached: list[_Attached] = []
        self._handles: list[Handle] = []
        self._tried: set[tuple[str, int]] = set()
        self._stopped: set[tuple[str, str]] = set()

    def drive(self, policy: Policy) -> None:
        """Returns when no job holds a run, or the policy is done and the jobs can go on alone."""
        pace, last_held = (
            Pace(self._reader, 0.02 if self._submission.course else 0.1),
            time.monotonic(),
        )
        try:
            while True:
                decision = policy.decide(self._views)
                self._stop(decision.stop)
                self._start(decision.start, decision.again)
                if self._attached:
                    pace.pause(self._attend)
                elif decision.done:
                    return
                elif self._is_current:
                    if decision.waits or any(view.held for view in self._views):
                        last_held = time.monotonic()
                    elif self._have_jobs_ended() or time.monotonic() - last_held > _LINGER:
                        return
                    pace.pause()
                elif pace.is_failing:
                    pace.pause()
                # To give up on the store, as when credentials expire, would stop the attached runs.
                with pace.reading(never_give_up=bool(self._attached)):
                    if pace.must_read(has_acted=not self._is_current):
                        self._read()
                    self._watch(self._views)
        finally:
            with contextlib.ExitStack() as closing:
                for attached in self._attached:
                    closing.callback(self._detach, attached)
                    closing.callback(attached.handle.close)

    @property
    def has_live_jobs(self) -> bool:
        """Whether, as far as it knows, jobs would go on if this process ended."""
        is_remote = any(lane.queue.can.remote for lane in self._submission.lanes)
        was_started = self._started() and not self._is_current
        return is_remote and bool(was_started or any(view.held for view in self._views))

    def status(self, rows: int | None) -> Status:
        """Tells how the runs stand now, and what this driver did."""
        if not self._is_current:
            self._read()
        status = status_of(self._reader, self._views, rows)
        return replace(status, started=len(self._started()), quotes=self._quotes)

    def _read(self) -> None:
        self._views = self._own(read_and_clear_up(self._reader))
        self._is_current = True

    def _started(self) -> set[str]:
        return set().union(*(handle.started for handle in self._handles))

    def _own(self, views: dict[str, RunView]) -> list[RunView]:
        return [
            view for id_, view in views.items() if self._submission.course or id_ in self._lanes
        ]

    def _start(self, runs: Sequence[Run], again: bool) -> None:
        by_lane: dict[Lane, list[Run]] = {}
        started = self._started() if runs and not again else ()
        for run in runs:
            if run.id not in started and (run.key, run.after) not in self._tried:
                lane = self._lanes.setdefault(run.id, self._submission.lanes[0])
                by_lane.setdefault(lane, []).append(run)
        for lane, due in by_lane.items():
            # Lanes on this machine take turns, since each would fill it.
            if lane.queue.can.remote or all(each.lane is lane for each in self._attached):
                self._launch(lane, due)

    def _launch(self, lane: Lane, runs: list[Run]) -> None:
        # A search numbers its runs' generations itself.
        due = runs if lane.settings.is_search else [*map(self._submission.retired.unretired, runs)]
        part = lane if due == lane.to_start else replace(lane, to_start=due)
        records = self._reader.records
        self._quotes += part.quotes
        # A course's runs may end far short of their quotes, so what they did cost is counted.
        is_course = self._submission.course and part.quotes
        check_cost(
            [*committed(self._reader, self._views), *part.quotes] if is_course else self._quotes,
            [part],
        )
        self._tried |= {(run.key, run.after) for run in runs}
        self._is_current = False
        plan = part.plan()
        with contextlib.ExitStack() as lock:
            descriptor = lock.enter_context(present(records, plan))
            self._reader.write_plan(plan)
            secure(self._submission, plan)
            self._plans.append(plan)
            handle = lane.queue.start(records, plan, descriptor)
            self._handles.append(handle)
            if not lane.queue.can.remote or not handle.wait(0):
                self._attached.append(_Attached(lane, handle, lock.pop_all()))

    def _stop(self, reasons: Mapping[str, str]) -> None:
        by_reason: dict[tuple[str, str], list[RunView]] = {}
        for view in self._views:
            if view.run.id in reasons and (view.plan.id, view.run.id) not in self._stopped:
                self._stopped.add((view.plan.id, view.run.id))
                by_reason.setdefault((view.plan.id, reasons[view.run.id]), []).append(view)
        for (plan, _), views in by_reason.items():
            settled = sum(view.settled for view in self._views if view.plan.id == plan)
            is_whole = settled + len(views) == len(views[0].plan.runs)
            stop(self._reader, views, reasons[views[0].run.id], whole_plans=is_whole)
            self._is_current = False

    def _attend(self, seconds: float) -> bool:
        """Waits until a plan is done with this process, which it tells, or for that long."""
        deadline = time.monotonic() + seconds
        turn = seconds if len(self._attached) == 1 else _TURN / len(self._attached)
        while not (ended := [each for each in self._attached if each.handle.wait(turn)]):
            if len(self._attached) == 1 or time.monotonic() >= deadline:
                break
        for attached in ended:
            self._detach(attached)
        return bool(ended)

    def _detach(self, attached: _Attached) -> None:
        self._attached.remove(attached)
        self._is_current = False
        attached.lock.close()

    def _have_jobs_ended(self) -> bool:
        """Tells whether the jobs of our plans have, and of others' that have no run but ours."""
        plans = {view.plan.id: view.plan for view in self._views}.values()
        others = (plan for plan in plans if all(run.id in self._lanes for run in plan.runs))
        return all(map(self._reader.has_ended, (*self._plans, *others)))
