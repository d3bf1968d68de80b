"""Divides CPUs and GPUs among runs."""

from __future__ import annotations

from collections.abc import Container

_JAX_DEFAULT_FRACTION = 0.75


def times_into(whole: float, part: float) -> int:
    return int(whole / part + 1e-9)  # 0.3 / 0.1 is just under 3


def has_gpu_memory(reported: int, asked: int | None) -> bool:
    """Returns whether a GPU is large enough. One sold as 16 GB reports 15,360 MiB."""
    return reported >= 0.9 * (asked or 0)


def gpu_share_variables(gpus: float | None, already_set: Container[str]) -> dict[str, str]:
    """Returns the variables that keep JAX and TensorFlow from taking a shared GPU whole."""
    if not gpus or gpus >= 1:
        return {}
    # The fraction alone would not do: scripts such as CleanRL's set their own.
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if "XLA_CLIENT_MEM_FRACTION" not in already_set:  # its newer name; JAX refuses the two at once
        variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{_JAX_DEFAULT_FRACTION * gpus:.4g}"
    return variables


def gpus_for(position: int, each: float) -> list[int]:
    """Returns which of a job's GPUs the run at this position in its pack gets."""
    if each < 1:
        return [position // times_into(1, each)]
    return list(range(position * int(each), (position + 1) * int(each)))
