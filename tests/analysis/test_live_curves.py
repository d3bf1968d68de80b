import numpy as np
import pytest

from cloudrl.analysis.buckets import Buckets
from cloudrl.analysis.intervals import mean_interval
from cloudrl.analysis.live_curves import Origin, Trace, live_curve


def logged(steps, values):
    steps, values = np.array(np.broadcast_arrays(steps, values), float)
    return Trace(Buckets(steps, values, values, values, ~np.isnan(values) * 1.0, steps[[0, -1]]))


def mean_of(*traces, count=240, **options):
    return live_curve("a", dict(enumerate(traces)), count, **options)


def with_nan(count, *stretches):
    values = np.ones(count)
    for start, end in stretches:
        values[start:end] = np.nan
    return np.array([np.arange(count), values])


def test_a_run_counts_only_as_far_as_it_has_come():
    short = (logged([0, 40], level) for level in (5, 7, 9))

    curve = mean_of(logged([0, 50, 100], 1), logged([0, 99], 3), *short)

    assert curve.steps.tolist() == [0, 40, 50, 99, 100]
    assert curve.counts.tolist() == curve.mean.tolist() == [5, 5, 2, 2, 2]
    assert (curve.low[0], curve.high[0]) == pytest.approx(mean_interval([1, 3, 5, 7, 9]))
    assert (curve.low[-1], curve.high[-1]) == pytest.approx((1, 3))
    assert curve.lacks_seeds.tolist() == [False, False, True, True, True]
    names = [Origin(each).name for each in curve.origins[1]]
    assert names == ["LOGGED", "BETWEEN", "BETWEEN", "LOGGED", "HELD"]


def test_many_steps_are_averaged_in_stretches_that_lose_no_point():
    steps = np.arange(0, 1000, 2)

    curve = mean_of(logged(steps, steps), logged(steps + 1, steps + 1), count=50)

    assert (len(curve.steps), curve.points.sum()) == (50, 1000)
    assert (curve.origins == Origin.STRETCH).all()
    assert curve.mean == pytest.approx(curve.steps, abs=0.1)


@pytest.mark.parametrize("count", [20, 240])
def test_a_mean_lacks_a_seed_in_its_gap_and_breaks_where_all_have_one(count):
    runs = (logged(*with_nan(101, stretch)) for stretch in ((20, 60), (40, 80)))

    curve = mean_of(*runs, count=count, smooth=0.3)

    nearest = [np.abs(curve.steps - step).argmin() for step in (10, 30, 50, 70, 90)]
    assert curve.counts[nearest].tolist() == [2, 1, 0, 1, 2]
    assert curve.in_gap[:, nearest].sum(axis=0).tolist() == [0, 1, 2, 1, 0]
    assert np.isnan(curve.mean).tolist() == (curve.counts == 0).tolist()


def test_a_zoom_between_two_points_reads_between_them_and_one_past_the_end_has_nothing():
    run = logged([0, 100], [0, 10])

    curve = mean_of(run, within=(20, 30))

    assert (curve.mean.tolist(), curve.origins.tolist()) == ([2, 3], [[Origin.BETWEEN] * 2])
    assert mean_of(run, within=(200, 300)) is None


def test_smoothing_is_centred_and_within_each_run():
    curve = mean_of(logged(range(11), np.eye(11)[5] * 9), logged([0, 3], 7), smooth=0.2)

    assert curve.seeds[0] == pytest.approx([0, 0, 0, 0, 3, 3, 3, 0, 0, 0, 0])
    assert curve.seeds[1, :4] == pytest.approx([7] * 4)


def test_a_spike_stands_out_from_noise_and_from_a_steep_rise():
    values = np.random.default_rng(0).normal(np.minimum(np.arange(100_000) / 20, 100), 10)
    values[[50_000, 99_999]] = 0, 200
    rows = values.reshape(200, -1)
    ends = rows.mean(axis=1), rows.min(axis=1), rows.max(axis=1)

    spikes = Trace(Buckets(np.arange(200), *ends, np.full(200, 500))).spikes

    assert [spike[1:] for spike in spikes] == [(100, 0, 500), (199, 200, 500)]
