"""Gives a chart a run's curve in as many buckets as it can show, with its spikes and its gaps."""

from typing import NamedTuple

import numpy as np

from cloudrl.analysis.series import EVERYWHERE, Cells, Series, Span, changes
from cloudrl.analysis.significance import Array
from cloudrl.core.store.summarising import cell_width
from cloudrl.state.inner_seeds import mean_curve, names_by_seed
from cloudrl.state.points import RunPoints

_MOST_NARROW_GAPS = 6
_FEWEST_CELLS = 48  # of the overview. A narrower range is drawn from its points.


class Buckets(NamedTuple):
    """Holds a curve in order of x. A gap is a bucket whose count is 0 and whose values are NaN.

    A bucket whose count is 1 is a point exactly as it was logged, unless the curve `is_mean`.
    """

    x: Array  # the mean of its points'
    mean: Array
    least: Array
    greatest: Array
    counts: Array
    span: Span | None = None  # the first and last x logged, whatever the range
    is_mean: bool = False  # of the seeds that the run trained


def run_buckets(
    points: RunPoints,
    metric: str,
    count: int,
    x_axis: str = "steps",
    within: Span | None = None,
    inner_seeds: str | None = None,
) -> Buckets:
    """Returns the `buckets` of a metric, by step or on the axis `time`. Raises Damaged."""
    series, is_mean = _series(points, metric, x_axis == "time", inner_seeds)
    if series is None:
        return Buckets(*np.empty((5, 0)))
    return buckets(series, count, within or EVERYWHERE)._replace(is_mean=is_mean)


def _series(
    points: RunPoints, metric: str, timed: bool, inner_seeds: str | None
) -> tuple[Series | None, bool]:
    if summarised := points.summarised(metric):
        return Series.of_summarised(summarised[metric], timed), False
    if curves := points.curves(metric, timed):
        rows = curves.get(metric, next(iter(curves.values())))
        return Series.of_rows(rows, timed), metric in points.by_seed(metric)
    if names := names_by_seed(points.tags, inner_seeds).get(metric):
        seeds = (rows for name in names.values() for rows in points.curves(name, timed).values())
        return Series.of_rows(mean_curve(seeds), timed), True
    return None, False


def buckets(series: Series, count: int, within: Span = EVERYWHERE) -> Buckets:
    """Returns at most about `count` buckets of a range of x, or its points if they are no more.

    The nearest bucket on each side of the range comes too. x is seconds if the series has them.
    """
    axis = 2 if series.is_timed else 0
    span = float(series.columns(0, 1)[axis, 0]), float(series.tail(1)[axis, 0])
    if not np.isfinite(span).all():
        return Buckets(*np.empty((5, 0)))

    def x_of(cells: Cells) -> Array:
        return cells.seconds if series.is_timed else cells.step

    def near(cells: Cells) -> tuple[Cells, Array]:
        """Keeps the cells in the range and one on each side, and marks those in the range."""
        start = int(np.searchsorted(x_of(cells), min(within)))
        stop = int(np.searchsorted(x_of(cells), max(within), "right"))
        cells = cells.part(max(start - 1, 0), stop + 1)
        return cells, (x_of(cells) >= min(within)) & (x_of(cells) <= max(within))

    cells, inside = near(series.cells)
    if not len(inside):
        return _with_gaps(np.empty((5, 0)), [0, 0], list(span), span)
    is_whole = min(within) <= span[0] and span[1] <= max(within)
    is_overview = cells.size[inside].sum() > count and (is_whole or inside.sum() >= _FEWEST_CELLS)
    if not is_overview:
        columns = series.around(cells.first_step[0], cells.last_step[-1])
        cells, inside = near(Cells.of_points(columns))

    before = series.gaps_before(cells)
    if cells.size[inside].sum() > count:
        # A gap is one of steps, whatever the axis. Many narrow ones would leave nothing to see.
        steps, resumes = cells.first_step, changes(before)
        extent = cells.last_step[inside][-1] - steps[inside][0]
        is_narrow = resumes & ((steps - np.append(-np.inf, cells.last_step[:-1])) * count < extent)
        if np.count_nonzero(is_narrow) > _MOST_NARROW_GAPS:
            resumes &= ~is_narrow
        is_first = changes(steps // cell_width(extent, count)) | changes(inside * 1) | resumes
        cells, resumes = cells.merged(is_first), resumes[is_first]
    else:
        resumes = changes(before)

    x, places = x_of(cells), np.flatnonzero(resumes)[1:].tolist()
    at = [(x[place - 1] + x[place]) / 2 for place in places]
    if len(series.gaps) and series.gaps[0].tolist() == [-np.inf, cells.first_step[0]]:
        places, at = [0, *places], [span[0], *at]
    if len(series.gaps) and series.gaps[-1].tolist() == [cells.last_step[-1], np.inf]:
        places, at = [*places, len(x)], [*at, span[1]]
    fields = np.array([x, cells.mean, cells.least, cells.greatest, cells.size])
    return _with_gaps(fields, places, at, span)


def _with_gaps(fields: Array, places: list[int], at: list[float], span: Span) -> Buckets:
    if places:
        fields = np.insert(fields, places, np.array([[x, *[np.nan] * 3, 0] for x in at]).T, axis=1)
    return Buckets(*fields)._replace(span=span)
