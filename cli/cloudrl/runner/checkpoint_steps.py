"""Works out how far training had got when each checkpoint was saved. Pure."""

from __future__ import annotations

from typing import NamedTuple

from cloudrl.runner.metrics import Point

_READ_TOGETHER = 0.02  # a row with no time of its own has that of its reading
_READING_LAG = 2


class Saved(NamedTuple):
    time: float
    number: int | None  # the last in its name: a step, or an epoch, a date or anything else


def points_before(saves: list[Saved], points: list[Point], since: int, final: bool) -> list[int]:
    """How many of the points each had seen; 0 where there is no telling, or not yet.

    `since` is the step of the checkpoint before these.
    """
    numbered = [save for save in saves if save.number is not None]
    new = list({p.step: n for n, p in enumerate(points, 1) if p.step > since}.values())
    if numbered and _is_a_step(numbered[-1], points, final):
        counts = [_by_step(save.number or 0, points, final) for save in numbered]
    elif len(new) == len(numbered):  # a point a checkpoint
        counts = new
    else:
        by_time = [_by_time(save, points) for save in numbered]
        # Of several between two readings, only the last is known to go with what was read.
        counts = [n if n not in by_time[i + 1 :] else 0 for i, n in enumerate(by_time)]
    in_turn = iter(counts)
    return [_by_time(save, points) if save.number is None else next(in_turn) for save in saves]


def _is_a_step(save: Saved, points: list[Point], final: bool) -> bool:
    number = save.number or 0
    is_too_low = number < points[_by_time(save, points) - 1].step / 2
    is_too_high = any(p.time > save.time + _READING_LAG and p.step < number for p in points)
    return not (is_too_low or is_too_high or (final and number > 2 * points[-1].step))


def _by_step(step: int, points: list[Point], final: bool) -> int:
    is_read = final or points[-1].step >= step  # TensorBoard's writers flush late
    return sum(point.step <= step for point in points) if is_read else 0


def _by_time(save: Saved, points: list[Point]) -> int:
    nearest = min(points, key=lambda point: abs(point.time - save.time))
    return sum(point.time <= nearest.time + _READ_TOGETHER for point in points)
