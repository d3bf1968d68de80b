"""Measures how fast a run's step rises, for an estimate of its time left."""

from __future__ import annotations


class StepRate:
    """Measures from the first change of the step, so that start-up time does not count."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._first: tuple[int, float] | None = None
        self._is_watching = False
        self.per_second: float | None = None

    def see(self, step: int | None, seconds: float) -> None:
        before, self._step = self._step, step
        was_watching, self._is_watching = self._is_watching, True
        if step is None or step == before or not was_watching:
            return
        if self._first is None or step < (before or 0):  # or it has started over
            self._first, self.per_second = (step, seconds), None
        else:
            self.per_second = (step - self._first[0]) / (seconds - self._first[1])
