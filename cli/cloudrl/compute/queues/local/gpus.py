"""Finds this machine's NVIDIA GPUs and their memory."""

import itertools
import logging
import os
import re
import subprocess
from typing import NamedTuple

from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.shares import has_gpu_memory
from cloudrl.core.warn_once import warn_once

log = logging.getLogger(__name__)

PATIENCE = 30  # seconds; without persistence mode, nvidia-smi takes a few for each GPU
NVIDIA_SMI_ORDER = "PCI_BUS_ID"  # CUDA's own default is fastest first

_NAME = re.compile(r"\d+|(GPU|MIG)-.+")
_LISTED = re.compile(r"^(?:GPU (\d+):| +MIG (\S+)) .*\(UUID: (\S+)\)", re.MULTILINE)
_MEASURED = re.compile(r"^(\S+), (\d+)\s*$", re.MULTILINE)  # not [N/A] and the like
_MIG_GIGABYTES = re.compile(r"(\d+)gb")


class Gpus(NamedTuple):
    names: list[str]  # as CUDA_VISIBLE_DEVICES takes them
    problem: str = ""  # what nvidia-smi said, if it failed


class _Device(NamedTuple):
    number: str  # empty for a MIG device
    profile: str  # of a MIG device, such as 1g.10gb
    uuid: str


def find_gpus() -> Gpus:
    """Lists the GPUs in CUDA_VISIBLE_DEVICES, or else those that nvidia-smi can reach.

    A GPU that MIG has split gives way to its parts.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        names = filter(None, map(str.strip, visible.split(",")))
        # CUDA, too, stops at the first that is no GPU, such as -1.
        return Gpus(list(itertools.takewhile(_NAME.fullmatch, names)))
    devices, problem = _devices()
    if problem:
        warn_once(problem)
    pairs = itertools.zip_longest(devices, devices[1:])
    usable = [each for each, after in pairs if each.profile or not (after and after.profile)]
    # Beside a lost GPU or a split one, CUDA's numbers need not be nvidia-smi's.
    has_numbers = not problem and usable == devices
    return Gpus([each.number if has_numbers else each.uuid for each in usable], problem)


def device_order() -> str:
    """Returns CUDA_DEVICE_ORDER: the user's if they chose the GPUs, or else nvidia-smi's."""
    own = "CUDA_VISIBLE_DEVICES" in os.environ and os.environ.get("CUDA_DEVICE_ORDER")
    return own or NVIDIA_SMI_ORDER


def is_mig(name: str) -> bool:
    return name.startswith("MIG-")


def check_gpu_memory(settings: Settings) -> None:
    """Refuses a GPU that is known to be too small, and warns of one whose size is not known."""
    if not settings.gpu_memory:
        return
    need = f"Runs need a GPU with {settings.gpu_memory:,} MiB"
    gpus = find_gpus()
    if not gpus.names:
        raise Refused(
            f"{need}, and this machine shows none. "
            + (gpus.problem or "Leave out --gpu-memory, or use a GPU queue.")
        )
    sizes = _sizes()
    for name in gpus.names:
        size = _size_of(name, sizes)
        if size is None:
            log.warning("%s, and nvidia-smi gives no size for GPU %s. It is used.", need, name)
        elif not has_gpu_memory(size, settings.gpu_memory):
            raise Refused(
                f"{need}, and nvidia-smi shows {size:,} for GPU {name}. Lower --gpu-memory, or "
                "pick other GPUs with CUDA_VISIBLE_DEVICES."
            )


def _sizes() -> dict[_Device, int | None]:
    """Returns each device's memory in MiB. A MIG device has it only in its profile's name."""
    devices, _ = _devices()
    if not devices:
        return {}
    table, _ = _nvidia_smi("--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits")
    measured = {uuid: int(size) for uuid, size in _MEASURED.findall(table)}
    named = {each: _MIG_GIGABYTES.search(each.profile) for each in devices}
    return {
        each: int(gb[1]) * 1024 if gb else measured.get(each.uuid) for each, gb in named.items()
    }


def _size_of(name: str, sizes: dict[_Device, int | None]) -> int | None:
    if not name.isdigit():  # CUDA takes the start of a UUID
        fitting = {size for each, size in sizes.items() if each.uuid.startswith(name)}
    elif device_order() == NVIDIA_SMI_ORDER:
        fitting = {size for each, size in sizes.items() if each.number == name}
    else:
        fitting = set(sizes.values())
    return fitting.pop() if len(fitting) == 1 else None


def _devices() -> tuple[list[_Device], str]:
    listing, problem = _nvidia_smi("-L")
    return [_Device(*fields) for fields in _LISTED.findall(listing)], problem


def _nvidia_smi(*arguments: str) -> tuple[str, str]:
    """Returns nvidia-smi's output and its error message. With one GPU lost there are both."""

    def failure(cause: str) -> str:
        return (
            f"nvidia-smi failed: {' '.join(cause.split()).rstrip('.')}. Repair the driver, or "
            "name the GPUs that work in CUDA_VISIBLE_DEVICES."
        )

    try:
        process = subprocess.Popen(
            ["nvidia-smi", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except FileNotFoundError:  # as on any machine without NVIDIA's driver
        return "", ""
    except OSError as error:
        return "", failure(error.strerror or str(error))
    try:
        printed, _ = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()  # with no wait, since one that is stuck in the driver never ends
        assert process.stdout
        process.stdout.close()
        return "", failure(f"it gave no answer in {PATIENCE} s")
    complaints = " ".join(line for line in printed.splitlines() if not _LISTED.match(line))
    if process.returncode or "Unable to determine the device handle" in complaints:
        return printed, failure(complaints.strip() or f"exit code {process.returncode}")
    return printed, ""
