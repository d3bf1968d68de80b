"""One slot of the docker queue: a fresh container for each run, on the slot's own cores."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from docker.models.containers import Container
from docker.types import DeviceRequest, Mount

from cloudrl.compute.queues.bundle import bootstrap_command, job_variable
from cloudrl.compute.queues.docker import engine
from cloudrl.compute.queues.local.pool import RunnerDied, RunnerSignalled
from cloudrl.compute.queues.secrets import secret_values
from cloudrl.core import host_cache
from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import Plan, Run, State
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore

_LONGEST_SET_UP = 600  # for an ENTRYPOINT, before it must pass its arguments on
_SIGNALLED = (129, 130, 137, 143)  # 128 + SIGHUP, SIGINT, SIGKILL or SIGTERM
_SWALLOWED = 'an image\'s ENTRYPOINT must end in `exec "$@"`'


class ContainerSlot:
    is_spent = False  # each run has a runner of its own

    def __init__(
        self,
        docker: engine.Engine,
        records: ExperimentStore,
        plan: Plan,
        share: tuple[list[int], str],
    ) -> None:
        self._client, self._info = docker.client, docker.info
        self._records = records
        self._plan = plan
        self._cores, self._gpus = share
        self._container: Container | None = None
        self._stopped = False
        self._lock = threading.Lock()

    def execute(self, index: int) -> State | None:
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

    def stop(self, at_once: bool) -> None:
        with self._lock:
            self._stopped = True
            if self._container:
                engine.signal(self._container, "SIGKILL" if at_once else "SIGTERM")

    def close(self) -> None:
        """Does nothing, since each container was removed when its run ended."""

    def _await_runner(self, run: Run, container: Container) -> None:
        """Waits for the runner's claim. Until then nothing in the container obeys a cancel."""
        records, timeout = self._records, self._plan.settings.timeout
        deadline = time.monotonic() + max(30, min(timeout or _LONGEST_SET_UP, _LONGEST_SET_UP))
        while container.status != "exited" and not records.claimant(run, run.after + 1):
            if self._stopped or records.cancel_reason(self._plan.id, run.key, EVERY_RUN):
                engine.signal(container, "SIGKILL")
            elif time.monotonic() > deadline:
                raise CloudrlError(f"The runner did not start in this image; {_SWALLOWED}.")
            time.sleep(0.1)
            container.reload()

    def _request(self, index: int) -> dict[str, Any]:
        settings = self._plan.settings
        job = job_variable(self._records, self._plan, index=self._plan.jobs.index([index]))
        nodes = settings.node_count  # which share this one container
        memory = settings.memory and f"{nodes * settings.memory}m"
        devices = DeviceRequest(device_ids=self._gpus.split(","), capabilities=[["gpu"]])
        # A rootless engine, and Docker Desktop, already make their root the user.
        info = self._info
        rootless = any("rootless" in each for each in info.get("SecurityOptions") or ())
        rootless |= sys.platform == "linux" and info.get("OperatingSystem") == "Docker Desktop"
        return {
            "image": settings.image,
            "command": bootstrap_command(),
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
            "shm_size": f"{nodes * (settings.shared_memory or 0)}m",
            "device_requests": [devices] if self._gpus else None,
        }

    def _mounts(self, run: Run) -> list[Mount]:
        """Mounts the store at its own path, so that paths mean the same inside and out."""
        store, settings = self._records.store.url, self._plan.settings
        cache = Path(host_cache.user_cache())
        cache.mkdir(parents=True, exist_ok=True)
        mounts = [
            Mount(store, store, type="bind"),
            Mount(host_cache.IN_CONTAINER, str(cache), type="bind"),
        ]
        for path in set(settings.mounts.values()):
            mounts.append(Mount(path, path, type="bind", read_only=True))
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
