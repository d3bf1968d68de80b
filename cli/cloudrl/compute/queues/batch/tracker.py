"""Keeps track of the jobs that were sent for plans: their ids, their states, and ending them."""

import time
from collections import ChainMap
from collections.abc import Callable
from functools import cache, partial

from cloudrl.compute.queues import packing
from cloudrl.compute.queues.base import Poll
from cloudrl.compute.queues.batch import requests, states
from cloudrl.compute.queues.batch.fleet import Fleet
from cloudrl.compute.queues.batch.service import BatchService
from cloudrl.compute.queues.batch.states import FORGOTTEN, UNSENT, has_ended, job_state
from cloudrl.compute.queues.plan_lock import is_present
from cloudrl.core.records import Claim, JobState, Plan, Run
from cloudrl.core.store.layout import ExperimentStore

_JOBS = "jobs.json"


class Tracker:
    """Goes by jobs' ids, so it follows them on a queue that has been replaced too.

    `fleet` and `job_queue` tell of the queue as it is now. They are seldom needed.
    """

    def __init__(
        self, service: BatchService, fleet: Callable[[], Fleet], job_queue: Callable[[], str]
    ) -> None:
        self._service, self._fleet, self._job_queue = service, fleet, job_queue

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        job_ids = self._job_ids(records, plan)
        if job_ids is None:
            return Poll(ended=False)
        sent = list(filter(None, job_ids))
        parents = self._service.describe(sent)
        if len(parents) < len(sent) and time.time() - plan.created < states.SHOWS_WITHIN:
            time.sleep(3)
            parents = self._service.describe(sent)
        placed = _placements(plan, job_ids)
        # While a large array waits as a whole, only its first child is described.
        waiting = {id_ for id_, job in parents.items() if states.is_large_and_waiting(job)}
        placed |= {key: (id_, f"{id_}:0") for key, (id_, _) in placed.items() if id_ in waiting}
        wanted = {placed[run.key] for run in runs if run.key in placed}
        jobs = parents | self._service.describe(
            sorted(child for parent, child in wanted if child != parent and parent in parents)
        )

        @cache
        def is_too_large() -> bool:
            needs = packing.needs(plan.settings, len(plan.runs))
            fleet = self._fleet().for_nodes(plan.settings.node_count)
            return bool(fleet.hosts) and not fleet.smallest_for(needs)

        def state(run: Run) -> JobState:
            if run.key not in placed:
                return UNSENT
            parent, child = placed[run.key]
            if child in jobs and states.may_have_passed_over(jobs[child], plan):
                claim = records.claimant(run, run.after + 1)
                if claim and claim.job != child:  # ours found the run taken, and did nothing
                    return self._claimant_state(plan, claim)
            if child in jobs and (parent not in waiting or not has_ended(jobs[child])):
                return job_state(jobs[child], parents.get(parent), is_too_large)
            lives = parent in parents and not has_ended(parents[parent])
            return job_state({"status": "SUBMITTED"}) if lives else FORGOTTEN

        found = {run.key: state(run) for run in runs}
        ended = all(map(has_ended, parents.values())) and not any(s.alive for s in found.values())
        return Poll(ended, found)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        job_ids = self._job_ids(records, plan) or []
        if runs is not None:
            placed = _placements(plan, job_ids)
            cancelled = records.submissions()[plan.id].cancelled
            # In a pack that others still need, the run's own runner heeds its marker.
            needed = {child for key, (_, child) in placed.items() if key not in cancelled}
            job_ids = list({placed[run.key][1] for run in runs if run.key in placed} - needed)
        for job_id in filter(None, job_ids):
            self._service.terminate(job_id)

    def _claimant_state(self, plan: Plan, claim: Claim) -> JobState:
        """Gives the state of a run that another job took: a duplicate of ours, or another's."""
        if claim.submission != plan.id:
            return JobState("interrupted", "another submission took the run and did not finish it")
        duplicate = self._service.describe([claim.job]).get(claim.job)
        return job_state(duplicate) if duplicate else FORGOTTEN

    def record(self, records: ExperimentStore, plan: Plan, job_ids: list[str | None]) -> None:
        records.store.write(records.submission_key(plan.id, _JOBS), {"jobs": job_ids})

    def _job_ids(self, records: ExperimentStore, plan: Plan) -> list[str | None] | None:
        """Returns the id of each array that was sent, or None while they are being sent."""
        key = records.submission_key(plan.id, _JOBS)
        read = partial(records.store.read, key, lambda data: list(data["jobs"]))
        if (recorded := read()) is not None:
            return recorded
        presence = is_present(records, plan)
        if presence or (
            presence is None and time.time() - plan.created < states.LONGEST_SUBMISSION
        ):
            return None
        if (recorded := read()) is not None:  # it records the jobs before it leaves
            return recorded
        queues = self._service.existing(sorted({plan.queue["job_queue"], self._job_queue()}))
        name = partial(requests.job_name, records.name, plan.id)
        found = ChainMap(*(self._service.named(queue, name("*")) for queue in queues))
        return [found.get(name(number)) for number in range(len(requests.arrays(plan)))]


def _placements(plan: Plan, job_ids: list[str | None]) -> dict[str, tuple[str, str]]:
    """Maps each run to the ids of its array and its own job, which are one for a lone run."""
    return {
        plan.runs[number].key: (job_id, f"{job_id}:{index}" if len(children) > 1 else job_id)
        for job_id, children in zip(job_ids, requests.arrays(plan), strict=False)
        if job_id
        for index, child in enumerate(children)
        for number in child
    }
