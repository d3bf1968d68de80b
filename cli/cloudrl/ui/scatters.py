"""Lays out a search's trials as a chart for each axis: the score against the value."""

import math
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cloudrl.analysis.background import Search
from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.state.tuning import Trial
from cloudrl.ui.axes import Axis, LogAxis, margin
from cloudrl.ui.search_text import TRIAL_STATES

_WIDTH, _PLOT_HEIGHT, _ROW = 320, 160, 17
_INSET = 10  # keeps a mark on an axis's end whole
_LETTER = 7.8  # pixels
_GOLDEN = 0.618  # its multiples spread evenly

Ticks = list[tuple[str, str]]  # each one's pixel and text


class Mark(NamedTuple):
    trial: Trial
    x: str
    y: str


class Scatter(NamedTuple):
    axis: SearchAxis
    left: int
    width: int
    height: int
    x_ticks: Ticks
    y_ticks: Ticks
    rows: Ticks  # below the scores, one for each state of the trials that have none
    marks: list[Mark]  # the best last, so that it lies on top
    key: dict[str, str]  # the choices that are too long for a tick, by what stands for them


def scatters(search: Search) -> Iterator[Scatter]:
    trials = search.trials[::-1]
    scores = [trial.score for trial in trials if trial.score is not None]
    bottom = _PLOT_HEIGHT if scores else 0
    y = Axis.over(scores or [0], _PLOT_HEIGHT, _INSET)
    y_ticks = y.labelled(5) if scores else []
    unscored = [s for s in TRIAL_STATES if any(t.score is None and t.state == s for t in trials)]
    rows = {state: str(bottom + _ROW * n + 4) for n, state in enumerate(unscored, 1)}
    names = [(row, "no score" if state == "finished" else state) for state, row in rows.items()]
    left = margin(text for _, text in (*y_ticks, *names))
    heights = [rows[trial.state] if trial.score is None else y(trial.score) for trial in trials]
    size = left, _WIDTH, bottom + _ROW * len(rows) + 30
    for axis in search.axes:
        place = _on_choices if axis.choices else _on_range
        x_ticks, places, key = place(axis, trials, left + _INSET, _WIDTH - 2 * _INSET)
        marks = list(map(Mark, trials, places, heights))
        yield Scatter(axis, *size, x_ticks, y_ticks, names, marks, key)


def _on_range(
    axis: SearchAxis, trials: Sequence[Trial], start: int, end: int
) -> tuple[Ticks, list[str], dict[str, str]]:
    values = [float(trial.params[axis.name]) for trial in trials]
    x = (LogAxis if axis.is_log else Axis).over(axis.ends(values), start, end)
    ticks = x.labelled(min(5, x.high - x.low) if axis.is_whole else 5)
    return ticks, list(map(x, values)), {}


def _on_choices(
    axis: SearchAxis, trials: Sequence[Trial], start: int, end: int
) -> tuple[Ticks, list[str], dict[str, str]]:
    count, texts, key = len(axis.choices), list(axis.choices), {}
    x, room = Axis(-0.5, count - 0.5, start, end), (end - start) / count / _LETTER
    if max(map(len, texts)) + 1 > room:
        texts = list(map(_letters, range(count)))
        key = dict(zip(texts, axis.choices, strict=True))
    ticks = [(x(n), text) for n, text in enumerate(texts)]
    indexes = axis.places([trial.params[axis.name] for trial in trials])
    shifts = (((trial.number * _GOLDEN) % 1 - 0.5) * 0.4 for trial in trials)
    places = [x(index + shift) for index, shift in zip(indexes, shifts, strict=True)]
    return ticks[:: math.ceil((max(map(len, texts)) + 1) / room)], places, key


def _letters(index: int) -> str:
    """Counts as a spreadsheet's columns do."""
    before, last = divmod(index, 26)
    return (_letters(before - 1) if before else "") + string.ascii_uppercase[last]
