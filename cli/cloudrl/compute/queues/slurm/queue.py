"""A submission on Slurm is a job array, with a job for each pack, in a shared folder."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cloudrl.compute.messages import Channel
from cloudrl.compute.queues import packing
from cloudrl.compute.queues.base import DEFAULT_TIMEOUT, Capabilities, Handle, Layout, Poll, Queue
from cloudrl.compute.queues.hosting import ControllerHost
from cloudrl.compute.queues.sealing import sealed_key
from cloudrl.compute.queues.slurm import client, environment, limits, node_options, script
from cloudrl.compute.queues.slurm.client import SlurmError
from cloudrl.compute.queues.slurm.controller import SlurmHost
from cloudrl.compute.queues.slurm.feeder import Feeder
from cloudrl.compute.queues.slurm.image import convert, pin
from cloudrl.compute.queues.slurm.image_cache import NO_APPTAINER, apptainer
from cloudrl.compute.queues.slurm.mail import SlurmMail
from cloudrl.compute.queues.slurm.node import MOST_REQUEUES
from cloudrl.compute.queues.slurm.options import OFF, SlurmOptions
from cloudrl.compute.queues.slurm.submitting import Arrays, Receipt, rehearse
from cloudrl.compute.queues.slurm.tracker import Tracker, last_array_before
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import Refused
from cloudrl.core.records import JobState, Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.rereading import Rereader
from cloudrl.spec.experiment import Experiment

log = logging.getLogger(__name__)


class SlurmQueue(Queue):
    can = Capabilities(
        remote=True,
        environment="submitter",
        stores=("folder",),
        packs=True,
        spans_nodes=True,
        converts_images=True,
    )
    Options = SlurmOptions

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        self._root = root
        self.extends_path = bool(description["setup"])
        self._given: dict[str, str] = {k: v for k, v in description["slurm"].items() if v != OFF}
        self._partitions = self._given.get("partition", os.getenv("SBATCH_PARTITION"))
        self._accepted: set[tuple[str, ...]] = set()
        self._tracker = Tracker()

    @classmethod
    def find(
        cls, description: dict[str, Any], experiment: Experiment, root: Path, region: RegionChoice
    ) -> Queue:
        queue = super().find(description, experiment, root, region)
        node_options.refuse_idle_nodes(queue.description["slurm"])
        return queue

    def resolve(self, settings: Settings) -> Settings:
        if settings.node_count > 1:
            node_options.check_gang(self._given, settings)
        if settings.gpu_memory:
            log.warning("Slurm ignores --gpu-memory. Pick GPUs with --slurm constraint=NAME.")
        environment.refuse_typed_secrets(self.description["setup"], self._given, settings)
        environment.refuse_typed_secrets([], self.description.get("slurm_controller", {}), settings)
        _check_syntax(self.description["setup"])
        pack = packing.pack_size(settings)
        pack = min(pack, self.description.get("parallel") or pack)
        return packing.packed(
            replace(settings, pack=pack, timeout=settings.timeout or DEFAULT_TIMEOUT)
        )

    def pin_image(self, image: str) -> str:
        if not (apptainer() or self.extends_path):
            raise Refused(NO_APPTAINER)
        return pin(image, self._root)

    def convert_image(self, pinned: str) -> None:
        convert(pinned)

    def layout(self, settings: Settings, count: int) -> Layout:
        jobs = packing.packs(settings, count)
        try:
            if not self._tracker.config.largest_array:
                raise SlurmError(
                    "Its MaxArraySize is 0. Ask the administrators to allow job arrays"
                )
            options = self._options(settings, count)
            if (command := tuple(script.sbatch(options))) not in self._accepted:
                self._test(options, settings, count)
                self._warn_of_short_jobs(settings)
                self._accepted.add(command)
        except SlurmError as error:
            is_refusal = str(error).startswith("sbatch") and not error.transient
            advice = f" {limits.advice(str(error))}" if is_refusal else ""
            raise Refused(f"These jobs cannot go to Slurm. {error}.{advice}") from error
        return Layout(jobs)

    def preview(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        return list(self._arrays(records, plan).preview())

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        config = self._tracker.config
        receipt = Receipt(client.user(), config.cluster, config.largest_array, time.time())
        arrays = self._arrays(records, plan)
        after = last_array_before(records, plan) if arrays.at_once else None
        feeder = Feeder(arrays.staged(), receipt, lock, after)
        feeder.start()
        return feeder

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return self._tracker.poll(records, plan, runs)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        self._tracker.cancel(records, plan, runs)

    def release_stored(self, records: ExperimentStore, plan: Plan) -> None:
        records.backend.delete([sealed_key(records, plan.id)])

    def job_log(self, job: JobState) -> Iterator[str]:
        if job.log:
            with contextlib.suppress(FileNotFoundError), Rereader(job.log["stream"]) as stream:
                yield from stream.readall().decode(errors="replace").splitlines()

    def mail(self, addresses: Sequence[str], settings: Settings) -> Channel:
        return SlurmMail(addresses, self._given, settings)

    def may_lack_room(self, settings: Settings, count: int) -> bool:
        jobs = len(packing.packs(settings, count))
        if jobs > self._tracker.config.largest_array:  # of which Slurm cannot be asked
            return True
        try:
            rehearse(self._options(settings, count), jobs, environment.for_sbatch(settings))
        except SlurmError as error:  # any other refusal comes again at the start
            return bool(limits.full_queue(str(error)))
        return False

    def controller_host(self) -> ControllerHost:
        return SlurmHost(self.description)

    @property
    def takes_evaluations(self) -> bool:
        return bool(shutil.which("sbatch"))

    def diagnose(self, settings: Settings) -> str:
        super().diagnose(settings)
        image = f", in the image {self.pin_image(settings.image)}" if settings.image else ""
        return f"the cluster '{self._tracker.config.cluster}' would take a run{image}"

    def _test(self, options: dict[str, str], settings: Settings, count: int) -> None:
        """Refuses a job that Slurm would never take, but not one that only has to wait for room."""
        variables = environment.for_sbatch(settings)
        try:
            rehearse(options, 1, variables)
        except SlurmError as error:
            if limit := limits.full_queue(str(error)):
                if not self._accepted and limit != limits.FULL_CLUSTER and not client.has_jobs():
                    rehearse(options, 1, variables)  # the last of them may have only just ended
                return
            nodes = settings.node_count
            if nodes > 1 and nodes > (most := client.most_nodes(self._partitions) or nodes):
                raise Refused(
                    f"A job in that partition gets at most {most} of the {nodes} nodes. Lower "
                    "--nodes, or name another with --slurm partition=NAME."
                ) from error
            needs = packing.needs(settings, count)
            # The test also fails for a job that sbatch would keep until its nodes are back.
            size = (nodes, needs.vcpus, needs.memory, needs.gpus)
            lacks_nodes = re.search("node (configuration is )?not available", str(error))
            if not lacks_nodes or not client.fitting_nodes_are_out(self._partitions, *size):
                raise
            if not self._accepted:
                log.warning(
                    "The nodes that could take these jobs are out of service, so they wait."
                )

    @cached_property
    def _longest_job(self) -> int | None:
        """The minutes after which a job must be requeued."""
        limit = client.partition_limit(self._partitions)
        if "time" not in self._given:
            return limit
        asked = client.minutes(self._given["time"])
        # Most clusters take such a job and never start it. A QOS may lift the limit.
        if limit and (asked or 0) > limit and "qos" not in self._given:
            raise Refused(
                f"--slurm time is beyond the partition's time limit of {limit} min. Leave it out: "
                "runs get their --timeout, and are requeued at the limit."
            )
        return asked

    def _options(self, settings: Settings, count: int) -> dict[str, str]:
        minutes = self._longest_job
        if "time" not in self._given:
            minutes = min(filter(None, [minutes, script.minutes_needed(settings)]))
        options = script.resources(settings, count, minutes, self._given)
        if client.TOKEN in client.environment() and "export" not in self._given:
            del options["export"]  # only then does sbatch keep its own token from the job
        return options

    def _arrays(self, records: ExperimentStore, plan: Plan) -> Arrays:
        if "\\" in records.store.url:
            raise Refused(
                "Slurm cannot write logs to a path with a backslash. Give another --store."
            )
        parallel = self.description.get("parallel")
        at_once = parallel and max(1, parallel // packing.pack_size(plan.settings))
        options = self._options(plan.settings, len(plan.runs))
        return Arrays(
            records, plan, self._root, options, self._tracker.config.largest_array, at_once
        )

    def _warn_of_short_jobs(self, settings: Settings) -> None:
        most = (self._longest_job or 0) * (MOST_REQUEUES + 1)
        is_chosen = settings.timeout != DEFAULT_TIMEOUT
        if is_chosen and not self._accepted and 0 < most * 60 < (settings.timeout or 0):
            log.warning(
                "Jobs there last %d minutes at most and are requeued %d times, which is less than "
                "--timeout. A run that needs more will wait for `cloudrl resume`.",
                *(self._longest_job, MOST_REQUEUES),
            )


def _check_syntax(setup: list[str]) -> None:
    if not setup:
        return
    result = subprocess.run(["bash", "-n"], input="\n".join(setup), capture_output=True, text=True)
    if result.returncode:
        raise Refused(f"The setup lines are no valid shell. Correct them: {result.stderr.strip()}")
