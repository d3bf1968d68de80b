"""Defines a metric's points, and the names under which scripts log their steps."""

from __future__ import annotations

from operator import attrgetter
from typing import Iterable, NamedTuple

from cloudrl.core.group_by import group_by

DIVERGED = 1e100  # from which a value counts as NaN; its square is still a number

# Best first; matched whatever their case, and with spaces for underscores.
STEP_KEYS: tuple[str, ...] = (
    "step",
    "global_step",
    "timesteps_total",
    "time/total_timesteps",
    "num_env_steps_sampled_lifetime",
    "env_runners/num_env_steps_sampled_lifetime",
    "total_timesteps",
    "misc/total_timesteps",
    "totalenvinteracts",
    "global_steps",
    "total_steps",
    "env_steps",
    "env_step",
    "timesteps",
    "timestep",
    "steps",
    "_step",
    "training_iteration",
    "iteration",
    "iter",
    "itr",
    "update",
    "epoch",
    "episode",
)


class Point(NamedTuple):
    metric: str
    step: int
    value: float
    time: float


class Counted(Point):
    """Is a point whose step was not logged, so it was counted from the top of its file."""

    __slots__ = ()


class Recounted(Counted):
    """Marks the first counted point after the script began again in the same file."""

    __slots__ = ()


class Late(Point):
    """Is a point that one rank of a run on several nodes logged after another's later step."""

    __slots__ = ()


class Segment(NamedTuple):
    """Holds points of one tag that one file logged in one attempt."""

    attempt: int
    writer: str  # the file's name among the outputs; empty if it was not recorded
    points: list[Point]


def by_metric(points: Iterable[Point]) -> dict[str, list[Point]]:
    return group_by(points, attrgetter("metric"))
