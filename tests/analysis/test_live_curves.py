import numpy as np
import pytest

from cloudrl.analysis.curves import live_curve
from cloudrl.analysis.intervals import mean_interval
from cloudrl.analysis.thinning import downsampled
from cloudrl.ui.charts import Axis, LogAxis, mean_lines, value_axis


def flat(end, level):
    return np.array([[0, end], [level, level]], float)


def with_nan(count, *stretches):
    values = np.ones(count)
    for start, end in stretches:
        values[start:end] = np.nan
    return np.array([np.arange(count), values])


def test_a_run_counts_only_as_far_as_it_has_come():
    curve = live_curve("a", [flat(100, 1), flat(99, 3), *(flat(40, n) for n in (5, 7, 9))], 0, 11)

    assert curve.counts.tolist() == [5] * 5 + [2] * 6
    assert curve.mean.tolist() == [5] * 5 + [2] * 6
    assert (curve.low[0], curve.high[0]) == pytest.approx(mean_interval([1, 3, 5, 7, 9]))
    assert (curve.low[-1], curve.high[-1]) == pytest.approx((1, 3))
    assert np.isnan(curve.seeds[2]).tolist() == [False] * 5 + [True] * 6


@pytest.mark.parametrize(
    ("first", "second", "parts"),
    [
        ((40, 60), (0, 0), [(False, 0, 39), (False, 60, 100), (True, 39, 60)]),
        ((40, 60), (40, 60), [(False, 0, 39), (False, 60, 100)]),
        ((0, 20), (90, 101), [(False, 20, 89), (True, 0, 20), (True, 89, 100)]),
        ((0, 101), (0, 0), [(True, 0, 100)]),
    ],
)
def test_a_mean_is_dashed_where_it_lacks_a_seed_and_breaks_where_it_has_none(first, second, parts):
    runs = [downsampled(with_nan(101, stretch)) for stretch in (first, second)]
    axis = Axis(0, 100, 0, 100)

    lines = mean_lines(axis, axis, live_curve("a", runs, 0.3, 101))

    ends = [
        (dashed, *(float(points[n].split(",")[0]) for n in (0, -1))) for dashed, points in lines
    ]
    assert ends == parts


def test_smoothing_is_centred_and_within_each_run():
    peak = np.array([[0, 4, 5, 6, 10], [0, 0, 9, 0, 0]], float)

    curve = live_curve("a", [peak, flat(3, 7)], 0.2, 11)

    assert curve.seeds[0] == pytest.approx([0, 0, 0, 0, 3, 3, 3, 0, 0, 0, 0])
    assert curve.seeds[1, :4] == pytest.approx([7] * 4)


def test_thinning_passes_over_nan_between_numbers_at_their_usual_pace():
    points = np.array([np.arange(7), [1, np.nan, 3, np.inf, 5, np.nan, 7]])

    assert downsampled(points, count=2).tolist() == [[1, 5], [2, 6]]
    assert downsampled(np.array([[1, 1], [2.0, 4.0]])).tolist() == [[1], [3]]
    assert downsampled(with_nan(1, (0, 1))).size == 0


def test_a_gap_is_the_same_on_any_axis_and_at_any_zoom():
    points = with_nan(100, (40, 60))

    assert np.nan_to_num(downsampled(points, count=1)).tolist() == [[19.5, 49.5, 79.5], [1, 0, 1]]
    assert np.isnan(downsampled(points, points[0] // 30, 1)[1]).tolist() == [False, True, False]
    assert np.nan_to_num(downsampled(points, within=(38, 50))).tolist() == [[38, 39, 50], [1, 1, 0]]
    assert downsampled(points, within=(45, 50)).size == 0


def test_many_gaps_too_narrow_to_show_leave_the_line_whole():
    points = with_nan(10_000, (5000, 6000), *((n, n + 3) for n in range(50, 4000, 50)))

    assert np.isnan(downsampled(points)[1]).sum() == 1


def test_a_log_axis_needs_a_value_above_zero():
    def axis(*levels):
        return value_axis([live_curve("a", [flat(1, n)], 0, 2) for n in levels], 100, 0, log=True)

    assert axis(-5, 1, 1000).ticks() == [1, 10, 100, 1000]
    assert axis(-5, 1, 100).pixels(np.array([-5, 10])).tolist() == [100, 50]
    assert not isinstance(axis(-5, 0), LogAxis)
