"""Starts and collects the Ray tasks, each of which runs the bootstrap on a node."""

from __future__ import annotations

import json
import pkgutil
from dataclasses import dataclass
from typing import Any

import ray
from ray.cloudpickle import register_pickle_by_value
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cloudrl.compute.queues.ray.cluster import task
from cloudrl.compute.queues.ray.cluster.node import fits, needs
from cloudrl.core.records import Settings

_PROBE_TIMEOUT = 120


@dataclass(frozen=True)
class Tasks:
    _job: dict[str, Any]  # what each task tells its bootstrap
    _settings: Settings
    _bootstrap: str
    _function: Any

    @classmethod
    def connect(cls, job: dict[str, Any], settings: Settings) -> Tasks:
        """Connects the driver to its cluster."""
        ray.init(address="auto")
        register_pickle_by_value(task)
        bootstrap = pkgutil.get_data("cloudrl.compute.queues", "bootstrap.py") or b""
        for_runners = {name: value for name, value in job.items() if name != "entry"}
        # Ray's own retries would not tell the runner which try it is.
        function = ray.remote(max_retries=0)(task.run_on_node)
        return cls(for_runners, settings, bootstrap.decode(), function)

    def nodes(self) -> dict[str, dict[str, float]]:
        """Lists the resources of each node that is alive."""
        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}

    def probe(self) -> str | None:
        """Checks that each node that might get a run reaches the store. Returns the first error."""
        probes = {
            self._start(
                {"entry": f"{__package__}.node:probe"},
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(id_, soft=False),
            ): id_
            for id_, resources in self.nodes().items()
            if fits(self._settings, resources)
        }
        answered, silent = ray.wait(list(probes), num_returns=len(probes), timeout=_PROBE_TIMEOUT)
        for id_ in {probes[each] for each in silent} & self.nodes().keys():
            return f"The node {id_[:8]} did not reach the store in {_PROBE_TIMEOUT} s."
        outcomes = map(self.outcome, answered)
        return next((line for code, line in outcomes if code and code > 0), None)

    def start(self, index: int, job_try: int) -> Any:
        amounts = needs(self._settings)
        return self._start(
            {"index": index, "job_try": job_try},
            name=f"{self._job['experiment']}-{index}",
            num_cpus=amounts["CPU"],
            num_gpus=amounts["GPU"],
            memory=amounts["memory"] or None,
        )

    def ended(self, started: list[Any], timeout: float) -> list[Any]:
        ray.wait(started, timeout=timeout)
        ready, _ = ray.wait(started, num_returns=len(started), timeout=0)
        return list(ready)

    def outcome(self, ended: Any) -> tuple[int | None, str]:
        """Returns a task's exit code and last line, or None and the cause if it was lost."""
        try:
            code, line = ray.get(ended)
        except ray.exceptions.RayTaskError as error:
            return 1, f"its runner could not be started: {error.cause!r}"
        except ray.exceptions.OutOfMemoryError:
            return None, "Ray killed it, as its node was out of memory; raise --memory"
        except ray.exceptions.RayError as error:
            return None, f"its node or Ray worker was lost ({type(error).__name__})"
        return code, line

    def drop(self, started: Any) -> None:
        ray.cancel(started)

    def _start(self, role: dict[str, Any], **options: Any) -> Any:
        job = json.dumps({**self._job, **role})
        return self._function.options(**options).remote(self._bootstrap, job)
