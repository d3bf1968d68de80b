"""Finds a plan's jobs again, by their names: no reply from sbatch and no `sacct` is needed."""

import logging
import time
from functools import cached_property

from cloudrl.model.records import JobState, Plan, Run
from cloudrl.queues.base import Poll
from cloudrl.queues.presence import is_present
from cloudrl.queues.slurm import states
from cloudrl.queues.slurm.client import Config, SlurmError, call, read_config, user
from cloudrl.queues.slurm.listing import Task, listing_of
from cloudrl.queues.slurm.receipt import Receipt
from cloudrl.queues.slurm.submitting import log_of
from cloudrl.queues.unseen import Unseen
from cloudrl.store.layout import ExperimentStore

log = logging.getLogger(__name__)

_CONFIRMS_WITHIN = 60  # seconds in which a controller that gave no reply may still take a job
_CLOCK_SKEW = 60  # between login nodes


class Tracker:
    def __init__(self) -> None:
        self._unseen = Unseen("its job cannot be seen from here", "If their jobs are gone")

    @cached_property
    def config(self) -> Config:
        return read_config()

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        if not runs:
            return Poll(ended=True)
        is_sending = is_present(records, plan)  # first: it writes the receipt before it leaves
        receipt = Receipt.read(records, plan)
        if not receipt:
            return Poll(ended=not is_sending and time.time() - plan.created > _CONFIRMS_WITHIN)
        jobs = _job_of_each(plan)
        try:
            tasks = self._tasks(plan, receipt, {jobs[run.key] for run in runs})
        except SlurmError as error:
            return self._unseen.poll(records, plan, runs, error)
        may_come = not receipt.is_final and time.time() - receipt.time < _CONFIRMS_WITHIN

        def state(run: Run) -> JobState:
            task = tasks.get(jobs[run.key])
            if task and not states.has_ended(task):
                return states.job_state(task, None)
            output = log_of(records, plan, jobs[run.key], receipt.largest_array)
            if task:
                return states.job_state(task, output)
            if is_sending or may_come:
                return JobState("running", "Slurm has yet to confirm its job")
            if not output and (receipt.refusal or not receipt.is_final):
                return JobState("interrupted", receipt.refusal or "its job was never submitted")
            return states.forgotten(output, bool(records.claimant(run, run.after + 1)))

        found = {run.key: state(run) for run in runs}
        return Poll(not any(each.alive for each in found.values()), found)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        if not (receipt := Receipt.read(records, plan)):
            return
        listing, cancelled = listing_of(receipt.user), records.submissions()[plan.id].cancelled
        # In a pack that others still need, the run's own runner heeds its marker.
        needed = {job for key, job in _job_of_each(plan).items() if key not in cancelled}
        try:
            tasks = listing.tasks(plan.id, fresh=True)
            ids = {
                task.array if runs is None else task.id
                for job, task in tasks.items()
                if not states.has_ended(task) and (runs is None or job not in needed)
            }
            if ids:
                call(["scancel", *sorted(ids, reverse=True)])
        except SlurmError as error:
            log.warning(
                "%s. Running runs stop by themselves, and waiting ones as they start.", error
            )
        listing.expire()

    def _tasks(self, plan: Plan, receipt: Receipt, wanted: set[int]) -> dict[int, Task]:
        """Lists a plan's jobs. Fails if some are missing that might be alive and out of sight."""
        listing, began = listing_of(receipt.user), time.time()
        tasks = listing.tasks(plan.id)
        if wanted - tasks.keys() and listing.asked < min(began, receipt.time + _CLOCK_SKEW):
            tasks = listing.tasks(plan.id, fresh=True)  # they may be newer than that listing
        if not tasks and self.config.cluster != receipt.cluster:
            raise SlurmError(f"The jobs are on another cluster, '{receipt.cluster}'")
        if not tasks and self.config.hides_others_jobs and receipt.user != user():
            raise SlurmError(f"Slurm shows the jobs only to {receipt.user}")
        return tasks


def _job_of_each(plan: Plan) -> dict[str, int]:
    return {plan.runs[run].key: job for job, runs in enumerate(plan.jobs) for run in runs}
