import numpy as np

from cloudrl.analysis.buckets import buckets
from cloudrl.analysis.series import Series
from cloudrl.analysis.thinning import thinned


def with_nan(count, *stretches, timed=False):
    steps, values = np.arange(count), np.ones(count)
    for start, end in stretches:
        values[start:end] = np.nan
    return Series.of_rows(np.column_stack([steps, values, steps // 30]), timed)


def test_nan_between_numbers_at_their_usual_pace_is_no_gap():
    series = Series(np.array([np.arange(7), [1, np.nan, 3, np.inf, 5, np.nan, 7]]))

    assert buckets(series, 3).mean.tolist() == [2, 6]
    assert buckets(series, 4).mean.tolist() == [1, 3, 5, 7]


def test_a_figure_gets_one_value_for_each_step():
    assert thinned(Series(np.array([[1, 1], [2.0, 4.0]]))).tolist() == [[1], [3]]


def test_a_gap_is_the_same_on_any_axis_and_at_any_zoom():
    series = with_nan(100, (40, 60))

    assert buckets(series, 1).x.tolist() == [19.5, 49.5, 79.5]
    assert buckets(with_nan(100, (40, 60), timed=True), 1).counts.tolist() == [40, 0, 40]
    assert buckets(series, 9, within=(38, 50)).x.tolist() == [37, 38, 39, 49.5, 60]


def test_nan_at_either_end_is_a_gap_that_reaches_there():
    found = buckets(with_nan(30, (0, 10), (20, 30)), 10)
    assert (found.x[[0, -1]].tolist(), found.counts.tolist()) == ([0, 29], [0, *[1] * 10, 0])
    assert buckets(with_nan(5, (0, 5)), 9).x.tolist() == [0, 4]


def test_many_gaps_too_narrow_to_show_leave_the_line_whole():
    series = with_nan(10_000, (5000, 6000), *((n, n + 3) for n in range(50, 4000, 50)))

    assert np.isnan(thinned(series)[1]).sum() == 1
