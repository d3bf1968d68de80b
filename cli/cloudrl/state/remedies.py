"""Suggests the flags of `resume` for a run that ran out of memory or time, or lost its host."""

import math
from collections.abc import Callable

from cloudrl.compute.queues.base import Queue
from cloudrl.core.failure_causes import HOST_LOST, NO_CAPACITY, OUT_OF_MEMORY
from cloudrl.state.run_view import RunView


def remedy(view: RunView, reason: str | None, queue: Callable[[], Queue]) -> str | None:
    settings = view.plan.settings
    if view.state == "timed_out" and settings.timeout:
        return f"--timeout {_duration(2 * settings.timeout)}"
    if view.state == "failed" and OUT_OF_MEMORY in (reason or "") and settings.memory:
        whole, rest = divmod(2 * settings.memory, 1024)
        return f"--memory {2 * settings.memory}MiB" if rest else f"--memory {whole}GiB"
    # Only the queue knows why a runner had to stop. Its job ends only after its last try.
    ended = view.state == "interrupted" and view.job and view.job.reason
    steadier = (ended or "").startswith((HOST_LOST, NO_CAPACITY)) and queue().steadier
    return f"--queue {steadier}" if steadier else None


def _duration(seconds: float) -> str:
    whole = math.ceil(seconds)
    unit, size = next(each for each in (("h", 3600), ("m", 60), ("s", 1)) if not whole % each[1])
    return f"{whole // size}{unit}"
