"""Lays out one chart of the live page: its lines, its spikes and gaps, and its tooltip's values."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cloudrl.analysis.live_curves import LiveCurve, Origin, Spike
from cloudrl.analysis.significance import Array
from cloudrl.analysis.thinning import unbroken
from cloudrl.ui.axes import LogAxis, tick_texts
from cloudrl.ui.charts import MOST_BANDS, Frame

_MOST_SPIKES, _SPIKES_OF_ANY_CURVE = 20, 3  # each way; more would hide the curves
_SHORTEST_SPIKE = 8  # pixels
_SPIKE_ROOM = 0.5  # how far spikes may widen the y axis on each side, so that they flatten no curve
_DOT_ROOM = 6  # pixels along the x axis, for each of a run's logged points
_MOST_DOTS = 3000
_SPIKE = -1  # in place of an Origin
_TIME_UNITS = ((7200, 3600, "hours"), (180, 60, "minutes"), (-np.inf, 1, "seconds"))


class Stroke(NamedTuple):
    """Holds the pixels of the stroke from a mean to a spike."""

    x: str
    start: str
    end: str
    run: int
    spike: Spike


@dataclass(frozen=True)
class Chart:
    metric: str
    task: str
    curves: list[LiveCurve]  # the best first
    left_out: int  # configurations that it has no room for
    width: int
    height: int
    is_timed: bool
    log: bool
    seeds: bool  # each is drawn, in place of the bands
    zoom: tuple[float, float] | None

    @cached_property
    def span(self) -> tuple[float, float]:
        """Returns the ends of the x axis, in steps or seconds."""
        traces = (trace for curve in self.curves for trace in curve.traces.values())
        ends = [end for trace in traces for end in trace.buckets.span or ()]
        return self.zoom or (min(ends), max(ends))

    @cached_property
    def unit(self) -> tuple[int, str]:
        """Returns the size and the name of the x axis's unit."""
        length = self.span[1] - self.span[0]
        timed = ((size, name) for least, size, name in _TIME_UNITS if length > least)
        return next(timed) if self.is_timed else (1, "step")

    @cached_property
    def frame(self) -> Frame:
        drawn = [curve.mean for curve in self.curves]
        drawn += [c.seeds.ravel() for c in (self.curves if self.seeds else self._banded)]
        drawn += [dots[1] for dots in self._dots.values()]
        values = np.concatenate(drawn)
        ends = np.concatenate([[], *(end for c in self._banded for end in (c.low, c.high))])
        if self.log:  # a band that alone crosses 0 runs off the chart, as its logarithm does
            ends = ends[np.isin(np.sign(ends), np.sign(values))]
        values = np.concatenate([values, ends])
        spikes = np.array([spike.value for own in self._spikes.values() for _, spike in own])
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if not self.log and low < high:
            room = (high - low) * _SPIKE_ROOM
            spikes = np.clip(spikes, low - room, high + room)
        values = np.concatenate([values, spikes])
        return Frame.around(self.span, values, self.width, self.height, self.log, self.unit[0])

    @property
    def scale_note(self) -> str:
        """Says how a log scale shows 0, which has no logarithm."""
        y = self.frame.y
        near = y.linear_within if isinstance(y, LogAxis) and self.frame.y_ticks else 0
        return f"y linear within ±{tick_texts([near])[0]}" if near else ""

    @property
    def has_strokes(self) -> bool:
        return any(any(self.strokes(curve)) for curve in self.curves)

    @property
    def has_dots(self) -> bool:
        return any(own.size for own in self._dots.values())

    def mean_lines(self, curve: LiveCurve) -> list[tuple[bool, list[str]]]:
        """Returns the parts of a mean's line, each with whether some seeds are missing from it."""
        lacking = curve.lacks_seeds
        joined = np.convolve(lacking, np.ones(3))[1:-1] > 0
        return [
            (is_partial, points)
            for is_partial, where in ((False, ~lacking), (True, joined))
            for points in self.frame.lines(curve.steps, curve.mean, where)
        ]

    def gaps(self, curve: LiveCurve) -> list[Array]:
        """Returns the pixels of the steps on each side of where a seed logged NaN."""
        places, parts = self.frame.x.pixels(curve.steps), unbroken(curve.in_gap.sum(axis=0) > 0)
        return [places.take([part.start - 1, part.stop], mode="clip") for part in parts]

    def strokes(self, curve: LiveCurve) -> Iterator[Stroke]:
        """Yields a stroke for each spike that lies clear of the mean and of its band."""
        x, y, known = self.frame.x, self.frame.y, ~np.isnan(curve.mean)
        has_band = any(each is curve for each in self._banded)
        lines = (curve.mean, curve.low, curve.high) if has_band else (curve.mean,)
        for run, spike in self._spikes[curve.label] if known.any() else ():
            drawn = y.pixels([np.interp(spike.x, curve.steps[known], it[known]) for it in lines])
            (end,) = y.pixels([spike.value])
            if max(end - drawn.max(), drawn.min() - end) >= _SHORTEST_SPIKE:
                yield Stroke(x(spike.x), f"{drawn[0]:.1f}", f"{end:.1f}", run, spike)

    def beyond(self) -> Iterator[tuple[Spike, str]]:
        """Yields the furthest spike past each end of the y axis, and a text for it."""
        spikes, y = [spike for own in self._spikes.values() for _, spike in own], self.frame.y
        for pick, arrow in ((max, "↑"), (min, "↓")):
            spike = pick(spikes, key=lambda each: each.value, default=None)
            if spike and (spike.value > y.high if pick is max else spike.value < y.low):
                yield spike, f"{arrow} {spike.value:.{y.digits}g}"

    def dots(self, curve: LiveCurve) -> list[str]:
        """Returns the places of a curve's logged points, if there is room to draw each."""
        return self.frame.points(*self._dots[curve.label][:2]) if self._dots else []

    def readings(self, curve: LiveCurve) -> str:
        """Lists the mean's values for the tooltip, each with its band and its origin."""
        origins = np.where(np.isnan(curve.seeds), -1, curve.origins)
        origin = origins.max(axis=0)
        runs = (origins == origin).sum(axis=0)
        amount = np.where(origin == Origin.STRETCH, curve.points.sum(axis=0), runs)
        lost = curve.in_gap.sum(axis=0)
        rest = curve.low, curve.high, curve.counts, lost
        return self._listed(curve.steps, curve.mean, origin, amount, *rest)

    def seed_readings(self, curve: LiveCurve) -> str:
        """Lists what is drawn of single runs for the tooltip, each with its origin and its run."""
        found = [
            self._listed(each.spike.x, each.spike.value, _SPIKE, each.spike.among, each.run)
            for each in self.strokes(curve)
        ]
        if self._dots:
            x, values, run = self._dots[curve.label]
            found.append(self._listed(x, values, Origin.LOGGED, 1, run))
        elif self.seeds:
            at = run, column = np.nonzero(~np.isnan(curve.seeds))
            amount = np.maximum(curve.points[at], 1)
            found.append(
                self._listed(curve.steps[column], curve.seeds[at], curve.origins[at], amount, run)
            )
        return " ".join(filter(None, found))

    def _listed(self, x: ArrayLike, values: ArrayLike, origin: ArrayLike, *rest: ArrayLike) -> str:
        """Writes rows for pointer.js. A logged value keeps at least a 32-bit float's digits."""
        pixels = self.frame.x.pixels(x), self.frame.y.pixels(values)
        is_exact = np.less_equal(origin, Origin.LOGGED)
        digits = np.maximum(self.frame.y.digits, is_exact * 7)
        columns = (
            *pixels,
            np.asarray(x).round(3 if self.is_timed else 0),
            digits,
            values,
            origin,
            *rest,
        )
        rows = np.column_stack(np.broadcast_arrays(*columns)).astype(object)
        rows[:, 3] = rows[:, 3].astype(int)
        row = "%.1f,%.1f,%.15g,%.*g,%d,%d" + f",%.{self.frame.y.digits}g" * (len(rest) - 1)
        return " ".join([row] * len(rows)) % tuple(rows.ravel().tolist())

    @property
    def _banded(self) -> list[LiveCurve]:
        return [] if self.seeds else self.curves[:MOST_BANDS]

    @cached_property
    def _spikes(self) -> dict[str, list[tuple[int, Spike]]]:
        """Returns the greatest spikes each way, by curve and with the number of their run."""
        of_one = max(_MOST_SPIKES // len(self.curves), _SPIKES_OF_ANY_CURVE)
        found: dict[str, list[tuple[int, Spike]]] = {curve.label: [] for curve in self.curves}
        for way in (-1, 1):
            kept = []
            for curve in self.curves:
                own = (
                    (spike.excess * way, curve.label, run, spike)
                    for run, trace in enumerate(curve.traces.values())
                    for spike in trace.spikes
                    if spike.excess * way > 0 and self.span[0] <= spike.x <= self.span[1]
                )
                kept += heapq.nlargest(of_one, own)
            for _, label, run, spike in heapq.nlargest(_MOST_SPIKES, kept):
                found[label].append((run, spike))
        return found

    @cached_property
    def _dots(self) -> dict[str, Array]:
        """Returns the x, value and run of each curve's logged points, or none if they are many."""
        if not (self.zoom or self.seeds):
            return {}
        found = {}
        for curve in self.curves:
            own = []
            for run, trace in enumerate(curve.traces.values()):
                x, values, _, _, counts = trace.buckets[:5]
                shown = (x >= self.span[0]) & (x <= self.span[1]) & (counts > 0)
                is_logged = (counts[shown] == 1).all() and not trace.buckets.is_mean
                if not is_logged or shown.sum() * _DOT_ROOM > self.width:
                    return {}
                own.append([x[shown], values[shown], np.full(shown.sum(), run)])
            found[curve.label] = np.hstack(own)
        return found if sum(own.shape[1] for own in found.values()) <= _MOST_DOTS else {}
