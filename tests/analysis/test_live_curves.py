import numpy as np
import pytest

from cloudrl.analysis.curves import live_curve, thinned
from cloudrl.analysis.statistics import mean_interval
from cloudrl.render.charts import LogAxis, value_axis


def flat(end, level):
    return np.array([[0, end], [level, level]], float)


def test_a_run_counts_only_as_far_as_it_has_come():
    curve = live_curve("a", [flat(100, 1), flat(99, 3), flat(40, 11)], 0, 11)

    assert curve.counts.tolist() == [3] * 5 + [2] * 6
    assert curve.whole == 5
    assert curve.mean.tolist() == [5] * 5 + [2] * 6
    assert (curve.low[0], curve.high[0]) == pytest.approx(mean_interval([1, 3, 11]))
    assert (curve.low[-1], curve.high[-1]) == pytest.approx((1, 3))
    assert np.isnan(curve.seeds[2]).tolist() == [False] * 5 + [True] * 6


def test_smoothing_is_centred_and_within_each_run():
    peak = np.array([[0, 4, 5, 6, 10], [0, 0, 9, 0, 0]], float)

    curve = live_curve("a", [peak, flat(3, 7)], 0.2, 11)

    assert curve.seeds[0] == pytest.approx([0, 0, 0, 0, 3, 3, 3, 0, 0, 0, 0])
    assert curve.seeds[1, :4] == pytest.approx([7] * 4)


def test_thinning_averages_and_passes_over_what_diverged():
    values = np.array([1, 3, np.nan, 5, np.inf, 7])

    assert thinned(np.arange(6.0), values, 2).tolist() == [[0.5, 4], [2, 6]]
    assert thinned(np.ones(2), np.array([2.0, 4.0]), 9).tolist() == [[1], [3]]
    assert thinned(np.ones(1), np.array([np.nan]), 9).size == 0


def test_a_log_axis_needs_a_value_above_zero():
    def axis(*levels):
        return value_axis([live_curve("a", [flat(1, n)], 0, 2) for n in levels], 100, 0, log=True)

    assert axis(-5, 1, 1000).ticks() == [1, 10, 100, 1000]
    assert axis(-5, 1, 100).pixels(np.array([-5, 10])).tolist() == [100, 50]
    assert not isinstance(axis(-5, 0), LogAxis)
