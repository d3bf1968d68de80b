"""A stretch of NaN is drawn as a gap."""

import re
from dataclasses import replace

import numpy as np
import pytest

import cloudrl
from cloudrl.analysis.curves import aggregate_curves, curves
from cloudrl.analysis.series import Series
from cloudrl.ui.static_report import static_report
from tests.analysis.made_up import reported, run


def study(count=1000, gap=(0.4, 0.6), **settings):
    """One seed on task A has a gap, and is far above the rest, so that its loss would show."""
    steps, runs = np.arange(1, count + 1), []
    for task, seed in np.ndindex(2, 5):
        values = np.full(count, seed + 100.0 * (seed == 4))
        if (task, seed) == (0, 4):
            values[round(gap[0] * count) : round(gap[1] * count)] = np.nan
        columns = [steps, values, steps / 10][: 3 if settings.get("x_axis") == "time" else 2]
        points = Series(np.array(columns, float))
        runs.append(replace(run(seed, steps, values, env="AB"[task]), points=points))
    return reported(runs, **settings)


@pytest.mark.parametrize("settings", [{}, {"smooth": 0.5}, {"x_axis": "time"}])
@pytest.mark.parametrize(
    ("count", "gap"), [(50, (0.4, 0.6)), (1000, (0.4, 0.6)), (10_000, (0.5, 0.501))]
)
@pytest.mark.slow
def test_no_mean_or_band_bridges_a_gap_or_jumps_in_it(count, gap, settings):
    report = study(count, gap, **settings)

    (broken, whole), (total,) = curves(report, report.groups), aggregate_curves(report).curves

    assert not whole.has_gap
    for curve in (broken, total):
        share, is_blank = curve.steps / curve.steps[-1], np.isnan(curve.mean)
        assert is_blank.any()
        assert is_blank[(share > gap[0] + 0.005) & (share < gap[1])].all()
        assert not is_blank[(share < gap[0] - 0.03) | (share > gap[1] + 0.03)].any()
        assert np.isnan([curve.low, curve.high]).tolist() == [is_blank.tolist()] * 2
        assert curve.mean[~is_blank] == pytest.approx(curve.mean[-1])


def test_a_band_is_not_narrowed_between_logged_steps():
    report = reported([run(seed, [1, 2], [10 + seed, 14 - seed]) for seed in range(5)])

    (curve,) = curves(report, report.groups)

    assert curve.high - curve.low == pytest.approx(3.93, abs=0.01)


def test_runs_that_share_no_steps_are_drawn_as_the_mean_of_their_ends():
    report = reported([run(1, [1, 2], [0, 10]), run(2, [3, 4], [0, 20])], last=1)

    assert curves(report, report.groups)[0].mean.tolist() == [15]


def test_the_page_draws_each_side_of_a_gap_apart():
    report = study()

    broken, whole = re.findall(r'class="wide">.*?(<g .*?</g>)', static_report(report), re.DOTALL)

    assert [broken.count("<polyline"), broken.count("<polygon")] == [2, 2]
    assert [whole.count("<polyline"), whole.count("<polygon")] == [1, 1]


@pytest.mark.slow
def test_the_figure_draws_each_side_of_a_gap_apart():
    figure = cloudrl.figure(study(panels="tasks,aggregate"))

    assert [np.isnan(a.lines[0].get_ydata()).any() for a in figure.axes] == [True, False, True]
    assert [len(axes.collections[0].get_paths()) for axes in figure.axes] == [2, 1, 2]
    assert "NaN" in figure.legends[0].get_title().get_text().replace("\n", " ")
