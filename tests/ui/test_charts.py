"""The axes and styles that the pages and the figure share."""

import itertools
import re

import numpy as np
import pytest
from matplotlib.colors import to_rgb

import cloudrl
from cloudrl.ui.axes import Axis, LogAxis, tick_texts
from cloudrl.ui.charts import COLOURS, Frame, Style
from cloudrl.ui.static_report import static_report
from tests.analysis.made_up import STEPS, group, reported, run

# Machado, Oliveira and Fernandes (2009): what is seen with no red, green or blue cones.
SIGHTS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_CONES = [[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]]
TO_OKLAB = [[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]]


def value_of(text):
    size = {"k": "e3", "M": "e6", "B": "e9", "T": "e12"}.get(text[-1])
    return float((text[:-1] + size if size else text).replace("\N{MINUS SIGN}", "-"))


@pytest.mark.parametrize("log", [False, True])
def test_on_any_range_ticks_say_where_they_are_and_have_room(log):
    sizes = [0, 1e-300, 1e-9, 0.3, 1, 1 + 1e-11, 15, 400, 1000000.1, 1000000.9, 1e12, 1e99]
    for ends in itertools.combinations_with_replacement([*sizes, *np.negative(sizes)], 2):
        frame = Frame.around(ends, np.array(ends), 400, 130 if ends[0] else 340, log)

        for axis, ticks in ((frame.y, frame.y_ticks), (frame.x, frame.x_ticks)):
            places = [float(place) for place, _ in ticks]
            assert places == pytest.approx(axis.pixels([value_of(t) for _, t in ticks]), abs=0.2)
        assert len(frame.y_ticks) > 1
        assert -np.diff([float(place) for place, _ in frame.y_ticks]).min() > 12, ends
        assert max(len(text) for _, text in frame.y_ticks) * 7.7 + 8 < frame.x.start
        reaches = [float(at) + side * len(t) * 3.8 for at, t in frame.x_ticks for side in (-1, 1)]
        assert [0, *reaches, 400] == sorted([0, *reaches, 400])


def test_ticks_are_short():
    assert tick_texts(Axis(1000000.1, 1000000.5, 0, 1).ticks(2)) == ["1000000.2", "1000000.4"]
    assert tick_texts([-0.0, 0.1 + 0.2]) == ["0", "0.3"]
    assert tick_texts([1e-9, 2e-9]) + tick_texts([5e11, 1e12]) == ["1e-9", "2e-9", "500B", "1T"]


def test_a_log_axis_keeps_each_value_on_its_side_of_zero():
    negative, both = (LogAxis.over(ends, 600, 0) for ends in ([-1000, -10], [-100, -1, 1, 100]))

    assert negative.pixels([-1000, -100, -10]) == pytest.approx([600, 300, 0])
    assert both.pixels([-100, -10, -1, 0, 0.5, 100]) == pytest.approx([600, 500, 400, 300, 250, 0])
    assert both.ticks() == [-100, -10, -1, 0, 1, 10, 100]


def test_styles_differ_in_shape_or_in_a_colour_that_every_reader_tells_apart():
    styles = [Style.of(key) for key in range(512)]
    light = ((np.array([to_rgb(colour) for colour in COLOURS]) + 0.055) / 1.055) ** 2.4
    seen = [np.cbrt(TO_CONES @ np.clip(sight @ light.T, 0, 1)).T for sight in np.array(SIGHTS)]
    lab = np.array(seen) @ np.transpose(TO_OKLAB)

    assert len({style[1:] for style in styles}) == 512
    assert len({style.colour for style in styles[:64]}) == 64
    for a, b in itertools.combinations(styles[:64], 2):
        apart = np.linalg.norm(lab[:, a.key] - lab[:, b.key], axis=1).min()
        assert a.shape != b.shape or apart > 0.07


@pytest.mark.slow
def test_the_report_and_the_figure_tell_many_groups_and_close_values_apart():
    levels = 1000000.1 + np.arange(12) / 15
    report = reported([r for n, level in enumerate(levels) for r in group(STEPS, level, 2, n=n)])

    text, figure = static_report(report), cloudrl.figure(report)

    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert len(set(re.findall(r'<g .*color="(#\w+)"', text))) == 12
    assert len({line.get_color() for line in axes.lines}) == 12
    assert text.partition('class="narrow"')[0].count('class="markers"') == 4
    assert sum(bool(line.get_markevery()) for line in axes.lines) == 4
    assert ">1000000.4<" in text
    assert "1000000.4" in [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.slow
def test_the_panel_of_runs_with_no_task_has_a_title():
    tasks = [{}, {"env": "A"}, {"env": "B"}]

    figure = cloudrl.figure(reported([run(1, STEPS, 1, **task) for task in tasks], panels="tasks"))

    assert sorted(axes.get_title() for axes in figure.axes) == ["(no task)", "A", "B"]
