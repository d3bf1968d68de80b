"""One slot of the docker queue: a fresh container for each run, on the slot's own cores."""

import json
import os
import sys
import threading
import time
from typing import Any

import docker
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount

from cloudrl.errors import CloudrlError
from cloudrl.model.records import Plan, Run, State
from cloudrl.queues.docker import engine
from cloudrl.queues.local.pool import RunnerDied, RunnerSignalled
from cloudrl.queues.secrets import secret_values
from cloudrl.queues.shipping import runner_bundle, with_python
from cloudrl.store.layout import EVERY_RUN, ExperimentStore

# The store is mounted, so the runner needs no fetching.
_BOOTSTRAP = """\
import json, os, sys
job = json.loads(os.environ.pop("CLOUDRL_JOB"))
sys.path[0] = job["runner"]
from cloudrl.runner.worker import main
sys.exit(main(job, job["index"], job["id"], 1, on_this_machine=True))
"""
_LONGEST_SET_UP = 600  # for an ENTRYPOINT, before it must pass its arguments on
_SIGNALLED = (129, 130, 137, 143)  # 128 + SIGHUP, SIGINT, SIGKILL or SIGTERM
_SWALLOWED = 'an image\'s ENTRYPOINT must end in `exec "$@"`'


class ContainerSlot:
    is_spent = False  # each run has a runner of its own

    def __init__(
        self,
        client: docker.DockerClient,
        records: ExperimentStore,
        plan: Plan,
        cores: list[int],
        gpus: str,
    ) -> None:
        self._client = client
        self._records = records
        self._plan = plan
        self._cores = cores
        self._gpus = gpus
        self._container: Container | None = None
        self._stopped = False
        self._lock = threading.Lock()

    def make(self, index: int) -> State | None:
        run = self._plan.runs[index]
        if self._records.cancel_reason(self._plan.id, run.key, EVERY_RUN):
            return None
        try:
            with self._lock, engine.attempting("start a container"):
                if self._stopped:
                    return None
                self._container = container = self._client.containers.create(**self._request(index))
                container.start()
            with engine.attempting("wait for a container"):
                self._await_runner(run, container)
                container.wait()
                container.reload()
                return self._outcome(run, container)
        finally:
            with self._lock:
                if self._container:
                    engine.remove(self._container)
                self._container = None

    def interrupt(self) -> None:
        self._stop("SIGTERM")

    def hang_up(self) -> None:
        self._stop("SIGKILL")

    def close(self) -> None:
        """Each container went when its run ended."""

    def _await_runner(self, run: Run, container: Container) -> None:
        """Until the runner has claimed its run, nothing inside heeds a cancel or a timeout."""
        records, timeout = self._records, self._plan.settings.timeout
        deadline = time.monotonic() + max(30, min(timeout or _LONGEST_SET_UP, _LONGEST_SET_UP))
        while container.status != "exited" and not records.claimant(run, run.after + 1):
            if self._stopped or records.cancel_reason(self._plan.id, run.key, EVERY_RUN):
                engine.signal(container, "SIGKILL")
            elif time.monotonic() > deadline:
                raise CloudrlError(f"The runner did not start in this image; {_SWALLOWED}.")
            time.sleep(0.1)
            container.reload()

    def _stop(self, signal: str) -> None:
        with self._lock:
            self._stopped = True
            if self._container:
                engine.signal(self._container, signal)

    def _request(self, index: int) -> dict[str, Any]:
        records, settings = self._records, self._plan.settings
        job = {
            "store": records.store.url,
            "project": records.project,
            "experiment": records.name,
            "id": self._plan.id,
            "index": index,
            "runner": records.backend.url(runner_bundle()[0]),
        }
        memory = settings.memory and f"{settings.memory}m"
        devices = DeviceRequest(device_ids=self._gpus.split(","), capabilities=[["gpu"]])
        # A rootless engine, and Docker Desktop, already make their root the user.
        info = self._client.info()
        rootless = any("rootless" in each for each in info.get("SecurityOptions") or ())
        rootless |= sys.platform == "linux" and info.get("OperatingSystem") == "Docker Desktop"
        return {
            "image": settings.image,
            "command": with_python(_BOOTSTRAP),
            "environment": {
                "CLOUDRL_JOB": json.dumps(job),
                "HOME": "/tmp",  # the image has no home for this user, and libraries want a name
                "USER": "cloudrl",
                **secret_values(settings),
            },
            "user": "0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
            "mounts": self._mounts(self._plan.runs[index]),
            "labels": {engine.SUBMISSION_LABEL: self._plan.id},
            "init": True,
            "cpuset_cpus": ",".join(map(str, self._cores)),
            "mem_limit": memory,
            "memswap_limit": memory,
            "shm_size": f"{settings.shared_memory}m",
            "device_requests": [devices] if self._gpus else None,
        }

    def _mounts(self, run: Run) -> list[Mount]:
        """The store at its own path, so that paths mean the same inside and out."""
        store, settings = self._records.store.url, self._plan.settings
        mounts = [Mount(store, store, type="bind")]
        if not settings.code:
            runs = os.path.join(self._records.outputs_url(run, 1), "runs")
            os.makedirs(runs, exist_ok=True)
            image = self._client.images.get(str(settings.image))
            folder = image.attrs["Config"].get("WorkingDir") or "/"
            mounts.append(Mount(os.path.join(folder, "runs"), runs, type="bind"))
        return mounts

    def _outcome(self, run: Run, container: Container) -> State | None:
        records, attempt = self._records, run.after + 1
        claim = records.claimant(run, attempt)
        if claim and claim.submission != self._plan.id:
            return None
        while (mark := records.end_mark(run, attempt)) == "retrying":
            attempt += 1
        if mark:
            return mark
        if self._stopped or records.cancel_reason(self._plan.id, run.key, EVERY_RUN):
            return None
        ended = container.attrs["State"]
        printed = container.logs(tail=5).decode(errors="replace").strip()
        if ended["OOMKilled"]:
            raise RunnerDied("out of memory: the container was killed; raise --memory")
        if ended["ExitCode"] in _SIGNALLED:
            raise RunnerSignalled(f"its container ended with exit code {ended['ExitCode']}")
        if claim:
            raise RunnerDied(f"its container ended with exit code {ended['ExitCode']}. {printed}")
        cause = printed if ended["ExitCode"] else "the runner never started"
        hint = f" (note that {_SWALLOWED})" if container.attrs["Config"].get("Entrypoint") else ""
        raise CloudrlError(f"Runs cannot be started in this image: {cause}{hint}")
