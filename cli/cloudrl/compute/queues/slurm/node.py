"""The environment of a Slurm job. It ships to workers, as the runner does."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cached_property

from cloudrl.compute.queues.sealing import set_unexportable
from cloudrl.compute.queues.slurm.container import in_image
from cloudrl.compute.queues.slurm.image_cache import ImageCache
from cloudrl.compute.queues.slurm.step import Step, own_address
from cloudrl.core.errors import CloudrlError
from cloudrl.core.exit_codes import TRY_AGAIN
from cloudrl.core.nodes import Invitation
from cloudrl.core.records import Plan, Run, Settings
from cloudrl.runner.job_environment import JobEnvironment
from cloudrl.runner.process.launch import Launch
from cloudrl.runner.shutdown import Shutdown

MOST_REQUEUES = 10
OUT_OF_REQUEUES = f"its job was requeued {MOST_REQUEUES} times, which is the most; resume it"
_STOPPED = "Slurm stopped its job, for a preemption, its time limit or an scancel"
# With the first two, Lightning starts no ranks. A script's own srun would obey the others.
_OF_THE_STEP = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_LABELIO", "SLURM_MPI_TYPE")
_SIGNAL_LAG = 0.25  # Slurm signals a job's processes one after another


@dataclass(frozen=True)
class SlurmEnvironment(JobEnvironment):
    """One job of an array, which requeues itself if its runs were cut short."""

    has_srun: bool = False  # in a run's command
    bootstrap: str = ""  # its file, with which each node fetches the runner
    images: str = ""  # the folder of the submitter's converted images
    timeout_spans_tries = True
    replaces_nodes = True

    def with_scheduler_variables(self) -> JobEnvironment:
        return replace(
            self,
            name=_job_name(),
            index=self.index + int(os.environ["SLURM_ARRAY_TASK_ID"]),
            job_try=int(os.environ.get("SLURM_RESTART_COUNT", "0")) + 1,
        )

    def begin(self) -> None:
        if self.job_try - 1 > MOST_REQUEUES:
            raise CloudrlError(OUT_OF_REQUEUES)
        # Slurm may take a job long after sbatch gave up, when its runs may be another's.
        if self.open_store().is_closed(self.plan):
            print("cloudrl: nothing to do; this submission has ended")
            sys.exit(0)
        set_unexportable(self)
        os.chdir(os.sep)  # the project's folder, where the setup lines ran, may be deleted

    def listen_for_shutdown(self) -> Shutdown:
        reason = _STOPPED if self.job_try <= MOST_REQUEUES else OUT_OF_REQUEUES
        return (_StepShutdown if self.has_srun else Shutdown).listen(reason, signal_lag=_SIGNAL_LAG)

    def prepare(self, plan: Plan) -> Plan:
        if plan.settings.image and not self.invitation:  # before a run's time begins to count
            ImageCache(self.images).file(plan.settings.image)
        return plan

    def gpu_names(self, numbers: list[int]) -> list[str]:
        given = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        if given and numbers[-1] >= len(given):
            raise CloudrlError(f"Its job got {len(given)} GPU, too few for its pack. Lower --pack.")
        return [given[number] if given else str(number) for number in numbers]

    def wrap(self, launch: Launch, settings: Settings, run: Run) -> Launch:
        if not settings.image:
            return launch
        return in_image(
            launch, ImageCache(self.images).file(settings.image), settings, run, self.store
        )

    def address(self) -> str:
        return own_address()

    def start_nodes(
        self, invitation: Invitation, settings: Settings
    ) -> list[subprocess.Popen[bytes]]:
        job = {"CLOUDRL_JOB": json.dumps(self.described(invitation=invitation))}
        self._steps[:] = [Step([sys.executable, self.bootstrap], settings.node_count, job)]
        return [self._steps[0].srun]

    def as_invited(self) -> JobEnvironment:
        for name in _OF_THE_STEP:
            os.environ.pop(name, None)
        return replace(self, node=int(os.environ["SLURM_PROCID"]))

    def why_absent(self, node: int) -> str | None:
        return self._steps[0].why_ended(node)

    @cached_property
    def _steps(self) -> list[Step]:
        """Holds the present attempt's step. It is no field, as those are sent to the nodes."""
        return []

    def end(self, exit_code: int) -> None:
        if exit_code == TRY_AGAIN and self.job_try <= MOST_REQUEUES:
            try:
                _requeue(self.name, restarts=self.job_try - 1)
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"cloudrl: the job could not be requeued: {error}", file=sys.stderr)


class _StepShutdown(Shutdown):
    """Also asks Slurm about a preemption, since a GraceTime signals only what srun started."""

    def await_own_signal(self) -> None:
        super().await_own_signal()
        try:
            if not self.reason and _was_preempted(_shown(_job_name())):
                self._on_signal(signal.SIGTERM, None)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cloudrl: cannot tell whether the job was preempted: {error}", file=sys.stderr)


def _job_name() -> str:
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"


def _shown(name: str) -> dict[str, str]:
    show = ["scontrol", "--oneliner", "show", "job", name]
    words = subprocess.check_output(show, encoding="utf-8", errors="replace").split()
    return dict(reversed([word.partition("=")[::2] for word in words]))  # the first of each name


def _was_preempted(job: dict[str, str]) -> bool:
    return job.get("PreemptTime", "None") != "None"


def _requeue(name: str, restarts: int) -> None:
    """Requeues this job, unless Slurm already has or someone has cancelled it."""
    job = _shown(name)
    was_cut_short = job["JobState"] == "RUNNING" or job["Reason"] == "TimeLimit"
    if (was_cut_short or _was_preempted(job)) and int(job["Restarts"]) == restarts:
        sys.stdout.flush()  # Slurm answers with a signal
        subprocess.check_call(["scontrol", "requeue", name])
