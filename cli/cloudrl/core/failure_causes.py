"""Explains in plain words the failure messages of Batch, Docker and training scripts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

OUT_OF_MEMORY = "out of memory; raise --memory"
WAITING_FOR_HOST = "waiting for an instance"
HOST_LOST = "its host was lost, as when a spot instance is reclaimed"
NO_CAPACITY = (
    "AWS has no spot or other capacity for the queue's instance types just now; "
    "wait, or try the on-demand queue"
)
UNDETERMINED = (
    "Batch gives no reason, which most often means no spot capacity, or that the queue or the "
    "account's quota is in full use (`cloudrl doctor` checks the rest)"
)
_NOT_PLACED = (
    "Batch has found no host for it, which it also says while hosts start; "
    "if that keeps happening, ask for less memory or fewer CPUs"
)
_NO_SECRET = "a secret could not be fetched; check that it exists, and the execution role"
_FULL_DISK = "the disk is full; write less, or on Batch raise the queue's diskGib"
_WRONG_ARCHITECTURE = "the image is for another architecture; run `cloudrl build --push`"
TOO_LARGE = "no host of the queue can hold it; ask for fewer CPUs or GPUs, or less memory"

# The first sign that fits decides, so a cause comes before its symptom.
_IN_ANY_OUTPUT = {
    "no space left on device": _FULL_DISK,
    "cuda out of memory": "out of GPU memory; shrink the batch, or put fewer runs on a GPU",
}
_FROM_THE_QUEUE = {
    **_IN_ANY_OUTPUT,
    "exec format error": _WRONG_ARCHITECTURE,
    "no matching manifest": _WRONG_ARCHITECTURE,
    "outofmemoryerror: container": OUT_OF_MEMORY,
    "cannotpull": "the image could not be pulled; check its name, and that the hosts may read it",
    "fetching secret data from": _NO_SECRET,
    "unable to retrieve secret": _NO_SECRET,
    "insufficient_instance_capacity": NO_CAPACITY,
    "undetermined - batch job is blocked": UNDETERMINED,
    "action_required - ": "the queue's compute environments are invalid; `cloudrl doctor` says why",
    "ec2_instance_configuration_unsupported": (
        "the queue's instance types do not suit its zones or its launch template; change them"
    ),
    "job_resource_requirement": _NOT_PLACED,
    "compute_environment_max_resource": TOO_LARGE,
    "service_role_permissions": "Batch's service role lacks a permission",
    "host ec2": HOST_LOST,
    "exceeded timeout": "it ran past Batch's own timeout",
}

_LONGEST_CAUSE = 300
_RANK = re.compile(r"^\[rank\d+\]: ?")  # which PyTorch puts before each line of a traceback
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(: .*)?")
_WORKER = re.compile(r"Process \S+-\d+:$")  # how multiprocessing begins a child's traceback
_CLOSED_PIPE = ("EOFError", "BrokenPipeError", "ConnectionResetError")
_USAGE_ERROR = re.compile(r"(\S+: error|Error): .*")  # as argparse and click word them


class Raised(NamedTuple):
    """Describes an uncaught exception without its message, which may hold a secret."""

    name: str
    length: int  # of its message's first line, which tells it from others of its name

    def as_printed(self, lines: Sequence[str]) -> str:
        """Returns its name and that first line, if these lines show it."""
        parts = (line.partition(f"{self.name}: ") for line in reversed(lines) if self.length)
        messages = [message for _, _, message in parts if message]
        message = min(messages, key=lambda each: len(each) != self.length, default="")
        own = f"{self.name}: {message}"[:_LONGEST_CAUSE].rstrip(": ")
        # A vectorised environment's parent sees only a closed pipe.
        worker = _workers_error(lines) if self.name in _CLOSED_PIPE else None
        return f"{own}, after a worker's {worker}" if worker else own


def _workers_error(lines: Sequence[str]) -> str | None:
    starts = [number for number, line in enumerate(lines) if _WORKER.search(line)]
    return next(_errors(lines[starts[0] :]), None) if starts else None


def last_error(lines: Sequence[str]) -> str | None:
    """Returns the last exception or usage error that these lines show, handled or not."""
    return next(reversed(list(_errors(lines))), None)


def _errors(lines: Sequence[str]) -> Iterator[str]:
    is_in_traceback = is_ignored = False
    for line in (_RANK.sub("", line)[:_LONGEST_CAUSE] for line in lines):
        if line.startswith("Exception ignored"):  # in a destructor, as Python ends
            is_ignored = True
        elif line.startswith('  File "'):
            is_in_traceback = True
        elif is_in_traceback and not line.startswith(" "):
            if _EXCEPTION.fullmatch(line) and not is_ignored:
                yield line
            is_in_traceback = is_ignored = False
        elif _USAGE_ERROR.fullmatch(line):
            yield line


def explained(reason: str, *evidence: str, from_script: bool = False) -> str:
    """Puts plain words before the reason, if it or the evidence shows a known cause."""
    text = "\n".join([reason, *evidence]).lower()
    causes = _IN_ANY_OUTPUT if from_script else _FROM_THE_QUEUE
    cause = next((cause for sign, cause in causes.items() if sign in text), None)
    return f"{cause} ({reason})" if cause and cause not in reason else reason
