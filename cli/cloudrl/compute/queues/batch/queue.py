"""The AWS Batch queue. A plan is one job definition and an array job with a child for each pack.

A run on several nodes is a multi-node parallel job of its own.
"""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from cloudrl.compute.aws import parameters
from cloudrl.compute.aws.mail import TopicMail
from cloudrl.compute.aws.stack import StackConfig, StackQueue, check_version, read_stack
from cloudrl.compute.images.registry import keep_image
from cloudrl.compute.messages import Channel
from cloudrl.compute.queues import packing
from cloudrl.compute.queues.base import Capabilities, Handle, Layout, Poll, Queue, Registry
from cloudrl.compute.queues.batch import fullness, gangs, preflight, prices, requests, states
from cloudrl.compute.queues.batch.controller_host import BatchControllerHost
from cloudrl.compute.queues.batch.definitions import Definition
from cloudrl.compute.queues.batch.fleet import Fleet, read_fleet
from cloudrl.compute.queues.batch.leftovers import leftovers
from cloudrl.compute.queues.batch.lookup import look_up
from cloudrl.compute.queues.batch.service import BatchService, Unconfirmed
from cloudrl.compute.queues.batch.tracker import Tracker
from cloudrl.compute.queues.bundle import runner_bundle
from cloudrl.compute.queues.hosting import ControllerJob
from cloudrl.compute.queues.secrets import secret_values
from cloudrl.core.aws import AwsError, RegionChoice
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import JobState, Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.keys import Scope, Section, key
from cloudrl.spec.types import Word

log = logging.getLogger(__name__)

_ON_DEMAND = "-on-demand"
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
        moves=True,
        spans_nodes=True,
    )
    Options = BatchOptions
    region: str

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        _, self._partition, _, self.region, self._account, _ = description["job_queue"].split(":")
        self.service = BatchService(self.region)
        self._tracker = Tracker(self.service, lambda: self.fleet, lambda: self._job_queue)
        self._started: set[str] = set()  # plans' ids
        # A queue made by other tools may have no right to secrets.
        self.takes_found_secrets = bool(description.get("base"))

    @classmethod
    def find(
        cls, description: dict[str, Any], experiment: Experiment, root: Path, region: RegionChoice
    ) -> Queue:
        found, config = look_up(experiment, region)
        queue = cls(description | BatchOptions.of(experiment).model_dump() | found, root)
        queue.stack = config
        queue.default_store = config.store if config else None
        queue.registry = Registry(
            found.get("repository"),
            found.get("architecture") or next((h.architecture for h in queue.fleet.hosts), None),
            found["stack"],
            found.get("image_is_bare", False),
        )
        return queue

    def resolve(self, settings: Settings) -> Settings:
        self._check_version()
        container = self._base["containerProperties"]
        if settings.secrets and not container.get("executionRoleArn"):
            raise Refused("Batch needs a role to fetch secrets with. Give --execution-role.")
        if (nodes := settings.node_count) > 1:
            gangs.check(self.name, nodes, self.fleet, self.stack, bool(self._in_stack))
        hosts = self.fleet.for_nodes(nodes).hosts
        return packing.packed(requests.with_defaults(settings, container, hosts))

    def layout(self, settings: Settings, count: int) -> Layout:
        self._check_version()
        needs, jobs = packing.needs(settings, count), packing.packs(settings, count)
        preflight.check(self.name, self.fleet, settings, count, self.region)
        nodes = settings.node_count
        fleet = self.fleet.for_nodes(nodes)
        of_node = prices.hourly_range(fleet, needs, len(jobs), self._partition, self.region)
        return Layout(jobs, of_node and [nodes * price for price in of_node])

    def is_full(self, settings: Settings) -> bool:
        needs = packing.needs(settings, packing.pack_size(settings))
        jobs = self.service.under_way(self._job_queue)
        return fullness.is_full(self.fleet, jobs, needs, settings.node_count)

    def mail(self, addresses: Sequence[str], settings: Settings) -> Channel | None:
        stack = self.description.get("stack")
        return TopicMail(addresses, stack, self.region) if stack else None

    def diagnose(self, settings: Settings) -> str:
        self._check_version()
        preflight.check_account_plan(self.name, self.fleet, self.region)  # no quota would help
        preflight.check(self.name, self.fleet, settings, packing.pack_size(settings), self.region)
        return "ready"

    def preview(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        register = self._registration(Definition.of_plan(plan), plan.settings, len(plan.runs))
        submits = requests.submit_requests(records, plan, "<the ARN that it returns>", self._target)
        return [
            {"operation": "RegisterJobDefinition", "request": register},
            *({"operation": "SubmitJob", "request": request} for request in submits),
        ]

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        job_ids: list[str | None] = []
        definition = None
        controller = os.environ.get(requests.CONTROLLER_VARIABLE)
        self._started.add(plan.id)
        try:
            if controller:
                definition = self._prepared(Definition.of_lane(plan, controller))
            else:
                records.backend.write(*runner_bundle())
                definition = self.prepare(Definition.of_plan(plan), plan.settings, len(plan.runs))
            for number in range(len(requests.arrays(plan))):
                job_ids.append(self._submit(records, plan, definition, number))
        except Unconfirmed:
            raise  # the job may exist, and the next command looks for it
        except CloudrlError:
            if not job_ids and not controller:
                self.release(plan, definition)
            self._tracker.record(records, plan, job_ids)
            raise
        self._tracker.record(records, plan, job_ids)
        return Handle({run.id for run in plan.runs})

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return self._tracker.poll(records, plan, runs)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        self._tracker.cancel(records, plan, runs)

    def prepare(self, definition: Definition, settings: Settings, count: int | None = None) -> str:
        """Registers a definition for `count` runs, or for any number, with its image and secrets.

        Returns its ARN.
        """
        keep_image(settings.image, self.description.get("repository"), self.region)
        for name, value in secret_values(settings).items():
            parameters.put_secret(definition.parameter(name), value, self.region)
        return self.service.register(self._registration(definition, settings, count))

    def remove(self, definition: Definition, secrets: list[str], arn: str | None = None) -> None:
        """Deregisters a definition, and deletes the parameters that hold its secrets."""
        # A lost reply to RegisterJobDefinition leaves a second revision.
        revisions = self.service.definitions(definition.name)
        for each in filter(None, {arn, *(revision["jobDefinitionArn"] for revision in revisions)}):
            self.service.deregister(each)
        parameters.delete(secrets, self.region, "delete the submission's secrets")

    def release(self, plan: Plan, arn: str | None = None) -> None:
        own = Definition.of_plan(plan)
        self.remove(own, list(map(own.parameter, plan.settings.secrets)), arn)

    def sweep(self, records: ExperimentStore) -> None:
        with _warning_on_failure():
            if not self.stack:
                return
            queue = self.description | {"job_queue": self._job_queue}
            for left in leftovers(self.service, queue, self.stack, records, self._started):
                with _warning_on_failure():
                    if left.is_controller:
                        host, job = self.controller_host(), ControllerJob(left.records, left.id)
                        if not host.poll(job).alive and not host.has_live_runs(job):
                            host.release(job)
                    elif plan := left.records.plan(left.id):
                        is_new = time.time() - plan.created < states.SHOWS_WITHIN
                        may_go = left.was_listed or not is_new
                        if may_go and self.poll(left.records, plan, []).ended:
                            self.release(plan)

    def controller_host(self) -> BatchControllerHost:
        return BatchControllerHost(self)

    def job_log(self, job: JobState) -> Iterator[str]:
        return self.service.log_lines(**job.log) if job.log else iter(())

    @cached_property
    def cost_limit(self) -> float | None:  # type: ignore[override]
        return self.stack.max_cost if self.stack else None

    @cached_property
    def steadier(self) -> str | None:  # type: ignore[override]
        try:
            queues = self.stack.queues if self.stack else {}
        except CloudrlError as error:  # a hint is not worth a failed `status`
            log.warning("%s", error)
            return None
        ours = (name for name, q in queues.items() if q.job_queue == self._job_queue)
        return next((name + _ON_DEMAND for name in ours if name + _ON_DEMAND in queues), None)

    @cached_property
    def stack(self) -> StackConfig | None:
        """The stack's settings as they are now, which `find` has already read."""
        name = self.description.get("stack")
        return read_stack(name, self.region) if name else None

    @cached_property
    def fleet(self) -> Fleet:
        return read_fleet(self._job_queue, self.region)

    @property
    def _in_stack(self) -> StackQueue | None:
        return (
            self.stack.queues.get(self.name)
            if self.description.get("base") and self.stack
            else None
        )

    @property
    def _job_queue(self) -> str:
        """The ARN that the queue's name stands for now. An update may have replaced the queue."""
        return self._in_stack.job_queue if self._in_stack else self.description["job_queue"]

    @property
    def _target(self) -> StackQueue:
        fair_share = self.fleet.fair_share or bool(self._in_stack and self._in_stack.fair_share)
        return StackQueue(job_queue=self._job_queue, job_definition="", fair_share=fair_share)

    @cached_property
    def _base(self) -> dict[str, Any]:
        """The definition that a submission's own is derived from."""
        description = self.description
        base: dict[str, Any] = {"containerProperties": {}}
        if description.get("base"):
            base = self.service.newest_definition(description["base"])
        elif description.get("roles_from"):
            definition = self.service.newest_definition(description["roles_from"])
            other = definition["containerProperties"]
            base = {"containerProperties": {k: other[k] for k in _ROLE_FIELDS if k in other}}
        for option, field in (("job_role", "jobRoleArn"), ("execution_role", "executionRoleArn")):
            if role := description.get(option):
                by_name = f"arn:{self._partition}:iam::{self._account}:role/{role}"
                base["containerProperties"][field] = role if role.startswith("arn:") else by_name
        return base

    def _check_version(self) -> None:
        if self.stack:
            check_version(self.description["stack"], self.stack)

    def _registration(
        self, definition: Definition, settings: Settings, count: int | None
    ) -> dict[str, Any]:
        needs = packing.needs(settings, count or packing.pack_size(settings))
        efa_devices = self._in_stack.efa_devices if self._in_stack else 0
        return definition.for_runs(self._base, settings, needs, efa_devices)

    def _prepared(self, definition: Definition) -> str:
        """Returns the ARN of a definition that was registered for this controller's job."""
        if not (revisions := self.service.definitions(definition.name)):
            raise CloudrlError(
                f"The job definition {definition.name} is gone, and a controller's job cannot "
                "register one. Give the command again."
            )
        return str(revisions[0]["jobDefinitionArn"])

    def _submit(self, records: ExperimentStore, plan: Plan, definition: str, number: int) -> str:
        """Sends one array. If the stack has just replaced the queue, it goes to the new one."""
        target = self._target
        try:
            return self.service.submit(
                next(requests.submit_requests(records, plan, definition, target, skip=number))
            )
        except AwsError as error:
            if error.transient or not self._in_stack:
                raise
            del self.stack, self.fleet
            if self._job_queue == target.job_queue:
                raise
        return self._submit(records, plan, definition, number)


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except (CloudrlError, OSError) as error:
        log.warning("Clearing up after earlier jobs is left to the next submission. %s", error)
