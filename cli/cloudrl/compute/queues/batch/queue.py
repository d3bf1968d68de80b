"""The AWS Batch queue. A plan is one job definition and an array job with a child for each pack."""

import contextlib
import logging
import time
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from cloudrl.compute.aws import parameters
from cloudrl.compute.aws.stack import StackConfig, read_stack
from cloudrl.compute.images.registry import keep_image
from cloudrl.compute.queues import packing
from cloudrl.compute.queues.base import Capabilities, Handle, Layout, Poll, Queue, Registry
from cloudrl.compute.queues.batch import preflight, prices, requests, states
from cloudrl.compute.queues.batch.fleet import Fleet, read_fleet
from cloudrl.compute.queues.batch.leftovers import leftover_plans
from cloudrl.compute.queues.batch.lookup import look_up
from cloudrl.compute.queues.batch.service import BatchService, Unconfirmed
from cloudrl.compute.queues.batch.states import FORGOTTEN, has_ended, job_state
from cloudrl.compute.queues.bundle import runner_bundle
from cloudrl.compute.queues.plan_lock import is_present
from cloudrl.compute.queues.secrets import secret_values
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import Claim, JobState, Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.keys import Scope, Section, key
from cloudrl.spec.types import Word

log = logging.getLogger(__name__)

_JOBS = "jobs.json"
_ON_DEMAND = "-on-demand"
_LONGEST_SUBMISSION = 900  # after this, a submitter that we cannot see is taken for dead
_UNSENT = JobState("interrupted", "its job was never submitted")
_ROLE_FIELDS = ("jobRoleArn", "executionRoleArn", "logConfiguration")


class BatchOptions(Section):
    job_role: Word | None = key(None, "The IAM role of Batch jobs.", "ROLE", scope=Scope.PLACE)
    execution_role: Word | None = key(
        None, "The IAM role that starts them.", "ROLE", scope=Scope.PLACE
    )


class BatchQueue(Queue):
    can = Capabilities(
        remote=True,
        environment="image",
        stores=("bucket",),
        cost="priced",
        throttles=False,
        packs=True,
    )
    Options = BatchOptions
    region: str

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        _, self._partition, _, self.region, self._account, _ = description["job_queue"].split(":")
        self._service = BatchService(self.region)
        self._started: set[str] = set()  # plans' ids
        # A queue made by other tools may have no right to secrets.
        self.takes_found_secrets = bool(description.get("base"))

    @classmethod
    def find(
        cls, description: dict[str, Any], experiment: Experiment, root: Path, region: RegionChoice
    ) -> Queue:
        found, config = look_up(experiment, region)
        queue = cls(description | BatchOptions.of(experiment).model_dump() | found, root)
        queue._stack = config
        queue.default_store = config.store if config else None
        queue.registry = Registry(
            found.get("repository"),
            found.get("architecture") or next((h.architecture for h in queue.fleet.hosts), None),
            found["stack"],
            found.get("image_is_bare", False),
        )
        return queue

    def resolve(self, settings: Settings) -> Settings:
        container = self._base["containerProperties"]
        if settings.secrets and not container.get("executionRoleArn"):
            raise Refused("Batch needs a role to fetch secrets with. Give --execution-role.")
        return packing.packed(requests.with_defaults(settings, container, self.fleet.hosts))

    def layout(self, settings: Settings, count: int) -> Layout:
        needs, jobs = packing.needs(settings, count), packing.packs(settings, count)
        preflight.check(self.name, self.fleet, settings, count, self.region)
        hourly = prices.hourly_range(self.fleet, needs, len(jobs), self._partition, self.region)
        return Layout(jobs, hourly)

    def diagnose(self, settings: Settings) -> str:
        preflight.check_account_plan(self.name, self.fleet, self.region)  # no quota would help
        preflight.check(self.name, self.fleet, settings, packing.pack_size(settings), self.region)
        return "ready"

    def preview(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        register = requests.register_request(plan, self._base)
        submits = requests.submit_requests(records, plan, "<the ARN that it returns>")
        return [
            {"operation": "RegisterJobDefinition", "request": register},
            *({"operation": "SubmitJob", "request": request} for request in submits),
        ]

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        job_ids: list[str | None] = []
        definition = None
        self._started.add(plan.id)
        try:
            records.backend.write(*runner_bundle())
            keep_image(plan.settings.image, self.description.get("repository"), self.region)
            for name, value in secret_values(plan.settings).items():
                parameters.put_secret(requests.secret_parameters(plan)[name], value, self.region)
            definition = self._service.register(requests.register_request(plan, self._base))
            for request in requests.submit_requests(records, plan, definition):
                job_ids.append(self._service.submit(request))
        except Unconfirmed:
            raise  # the job may exist, and the next command looks for it
        except CloudrlError:
            if not job_ids:
                self.release(plan, definition)
            self._record(records, plan, job_ids)
            raise
        self._record(records, plan, job_ids)
        return Handle({run.id for run in plan.runs})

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
            return bool(self.fleet.hosts) and not self.fleet.smallest_for(needs)

        def state(run: Run) -> JobState:
            if run.key not in placed:
                return _UNSENT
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

    def release(self, plan: Plan, definition: str | None = None) -> None:
        # A lost reply to RegisterJobDefinition leaves a second revision.
        revisions = self._service.definitions(requests.definition_name(plan))
        for arn in {definition, *(revision["jobDefinitionArn"] for revision in revisions)}:
            if arn:
                self._service.deregister(arn)
        secrets = list(requests.secret_parameters(plan).values())
        parameters.delete(secrets, self.region, "delete the submission's secrets")

    def sweep(self, records: ExperimentStore) -> None:
        with _warning_on_failure():
            if not self._stack:
                return
            for owner, id_, was_listed in leftover_plans(
                self._service, self.description, self._stack, records, self._started
            ):
                with _warning_on_failure():
                    plan = owner.plan(id_)
                    is_new = plan and time.time() - plan.created < states.SHOWS_WITHIN
                    if plan and (was_listed or not is_new) and self.poll(owner, plan, []).ended:
                        self.release(plan)

    def job_log(self, job: JobState) -> Iterator[str]:
        return self._service.log_lines(**job.log) if job.log else iter(())

    @cached_property
    def cost_limit(self) -> float | None:  # type: ignore[override]
        return self._stack.max_cost if self._stack else None

    @cached_property
    def steadier(self) -> str | None:  # type: ignore[override]
        try:
            queues = self._stack.queues if self._stack else {}
        except CloudrlError as error:  # a hint is not worth a failed `status`
            log.warning("%s", error)
            return None
        ours = (name for name, q in queues.items() if q.job_queue == self.description["job_queue"])
        return next((name + _ON_DEMAND for name in ours if name + _ON_DEMAND in queues), None)

    @cached_property
    def _stack(self) -> StackConfig | None:
        """The stack's settings as they are now, which `find` has already read."""
        name = self.description.get("stack")
        return read_stack(name, self.region) if name else None

    @cached_property
    def fleet(self) -> Fleet:
        return read_fleet(self.description["job_queue"], self.region)

    @cached_property
    def _base(self) -> dict[str, Any]:
        """The definition that a submission's own is derived from."""
        description = self.description
        base: dict[str, Any] = {"containerProperties": {}}
        if description.get("base"):
            base = self._service.newest_definition(description["base"])
        elif description.get("roles_from"):
            definition = self._service.newest_definition(description["roles_from"])
            other = definition["containerProperties"]
            base = {"containerProperties": {k: other[k] for k in _ROLE_FIELDS if k in other}}
        for option, field in (("job_role", "jobRoleArn"), ("execution_role", "executionRoleArn")):
            if role := description.get(option):
                by_name = f"arn:{self._partition}:iam::{self._account}:role/{role}"
                base["containerProperties"][field] = role if role.startswith("arn:") else by_name
        return base

    def _claimant_state(self, plan: Plan, claim: Claim) -> JobState:
        """Gives the state of a run that another job took: a duplicate of ours, or another's."""
        if claim.submission != plan.id:
            return JobState("interrupted", "another submission took the run and did not finish it")
        duplicate = self._service.describe([claim.job]).get(claim.job)
        return job_state(duplicate) if duplicate else FORGOTTEN

    def _record(self, records: ExperimentStore, plan: Plan, job_ids: list[str | None]) -> None:
        records.store.write(records.submission_key(plan.id, _JOBS), {"jobs": job_ids})

    def _job_ids(self, records: ExperimentStore, plan: Plan) -> list[str | None] | None:
        """Returns the id of each array that was sent, or None while they are being sent."""
        presence = is_present(records, plan)  # first: it records the jobs before it leaves
        key = records.submission_key(plan.id, _JOBS)
        recorded = records.store.read(key, lambda data: list(data["jobs"]))
        if recorded is not None:
            return recorded
        if presence or (presence is None and time.time() - plan.created < _LONGEST_SUBMISSION):
            return None
        return [
            self._service.find(plan.queue["job_queue"], requests.job_name(records.name, plan, n))
            for n in range(len(requests.arrays(plan)))
        ]


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except (CloudrlError, OSError) as error:
        log.warning("Clearing up after earlier jobs is left to the next submission. %s", error)


def _placements(plan: Plan, job_ids: list[str | None]) -> dict[str, tuple[str, str]]:
    """Maps each run to the ids of its array and its own job, which are one for a lone run."""
    return {
        plan.runs[number].key: (job_id, f"{job_id}:{index}" if len(children) > 1 else job_id)
        for job_id, children in zip(job_ids, requests.arrays(plan), strict=False)
        if job_id
        for index, child in enumerate(children)
        for number in child
    }
