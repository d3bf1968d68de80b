"""Dividing CPUs and GPUs among runs."""

from __future__ import annotations


def times_into(whole: float, part: float) -> int:
    return int(whole / part + 1e-9)  # 0.3 / 0.1 is just under 3


def has_gpu_memory(reported: int, asked: int | None) -> bool:
    """A GPU sold as 16 GB reports 15,360 MiB."""
    return reported >= 0.9 * (asked or 0)


def gpus_for(position: int, each: float) -> list[int]:
    """Which of a job's GPUs the run at this position in its pack gets."""
    if each < 1:
        return [position // times_into(1, each)]
    return list(range(position * int(each), (position + 1) * int(each)))
