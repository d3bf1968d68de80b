"""A submission on Slurm is a job array, with a job for each pack, in a shared folder."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cloudrl.errors import CloudrlError, Refused
from cloudrl.model.records import JobState, Plan, Run, Settings
from cloudrl.queues import packing
from cloudrl.queues.base import DEFAULT_TIMEOUT, Capabilities, Handle, Layout, Poll, Queue
from cloudrl.queues.slurm import client, script
from cloudrl.queues.slurm.client import SlurmError, call
from cloudrl.queues.slurm.listing import listing_of
from cloudrl.queues.slurm.node import MOST_REQUEUES
from cloudrl.queues.slurm.options import OFF, SlurmOptions
from cloudrl.queues.slurm.receipt import Receipt
from cloudrl.queues.slurm.submitting import Arrays
from cloudrl.queues.slurm.tracker import Tracker
from cloudrl.store.layout import ExperimentStore

log = logging.getLogger(__name__)


class SlurmQueue(Queue):
    can = Capabilities(remote=True, environment="submitter", stores=("folder",), packs=True)
    Options = SlurmOptions

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        self._root = root
        self.extends_path = bool(description["setup"])
        self._given: dict[str, str] = {k: v for k, v in description["slurm"].items() if v != OFF}
        self._partitions = self._given.get("partition", os.getenv("SBATCH_PARTITION"))
        self._accepted: set[tuple[str, ...]] = set()
        self._tracker = Tracker()

    def resolve(self, settings: Settings) -> Settings:
        if settings.gpu_memory:
            log.warning("Slurm ignores --gpu-memory. Pick GPUs with --slurm constraint=NAME.")
        if settings.secrets and not self._given.get("export", "ALL").upper().startswith("ALL"):
            raise Refused("Secrets reach Slurm's jobs as variables. Leave out --slurm export.")
        _check_syntax(self.description["setup"])
        pack = packing.pack_size(settings)
        pack = min(pack, self.description.get("parallel") or pack)
        return packing.packed(
            replace(settings, pack=pack, timeout=settings.timeout or DEFAULT_TIMEOUT)
        )

    def layout(self, settings: Settings, count: int) -> Layout:
        jobs = packing.packs(settings, count)
        try:
            if not self._tracker.config.largest_array:
                raise SlurmError(
                    "Its MaxArraySize is 0. Ask the administrators to allow job arrays"
                )
            array = script.array(min(len(jobs), self._tracker.config.largest_array), None)
            command = script.sbatch(self._options(settings, count) | {"array": array})
            if tuple(command) not in self._accepted:
                self._test(command, packing.needs(settings, count))
                self._warn_of_short_jobs(settings)
                self._accepted.add(tuple(command))
        except SlurmError as error:
            raise Refused(f"These jobs cannot go to Slurm. {error}.{self._fix(error)}") from error
        return Layout(jobs)

    def preview(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        return list(self._arrays(records, plan).preview())

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        config = self._tracker.config
        receipt = Receipt(client.user(), config.cluster, config.largest_array, time.time())
        receipt.write(records, plan)
        try:
            self._arrays(records, plan).send(listing_of(receipt.user), lock)
            receipt = replace(receipt, is_final=True)
        except SlurmError as error:
            receipt = replace(receipt, is_final=not error.transient, refusal=str(error))
            raise CloudrlError(
                f"{error}. `cloudrl resume {records.name}` starts the runs that Slurm did not take."
            ) from error
        finally:
            replace(receipt, time=time.time()).write(records, plan)
            listing_of(receipt.user).expire()
        return Handle({run.id for run in plan.runs})

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return self._tracker.poll(records, plan, runs)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        self._tracker.cancel(records, plan, runs)

    def job_log(self, job: JobState) -> Iterator[str]:
        if job.log and os.path.exists(job.log["stream"]):
            yield from Path(job.log["stream"]).read_text("utf-8", "replace").splitlines()

    def diagnose(self, settings: Settings) -> str:
        super().diagnose(settings)
        return f"the cluster '{self._tracker.config.cluster}' would take a run"

    def _test(self, command: list[str], needs: packing.Needs) -> None:
        try:
            call([*command, "--test-only"], "#!/bin/bash\n")
        except SlurmError as error:
            # The test also fails for a job that sbatch would keep until its nodes are back.
            size = (needs.vcpus, needs.memory, needs.gpus)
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
        return script.resources(settings, count, minutes, self._given)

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

    def _fix(self, error: SlurmError) -> str:
        if not str(error).startswith("sbatch") or error.transient:
            return ""
        if re.search("time limit|MaxWall", str(error)):
            return " Give the limit as --slurm time=..., at which jobs are requeued."
        return " Check --cpus, --memory, --gpus, --pack and --slurm against `sinfo --Node --long`."


def _check_syntax(setup: list[str]) -> None:
    if not setup:
        return
    result = subprocess.run(["bash", "-n"], input="\n".join(setup), capture_output=True, text=True)
    if result.returncode:
        raise Refused(f"The setup lines are no valid shell. Correct them: {result.stderr.strip()}")
