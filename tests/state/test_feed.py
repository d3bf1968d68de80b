"""A feed gives what a fresh reading of the store does, however the bytes arrive."""

import math

import numpy as np
import pytest

from cloudrl.core.metrics.points import Point
from cloudrl.core.records import Claim, Run
from cloudrl.core.store.layout import METRICS, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import as_lines
from cloudrl.core.store.root import Damaged, Store
from cloudrl.state.feed import Feed, Spool, as_rows
from cloudrl.state.history import timed_history

RUN = Run("id", 1, {}, ["train"])


def lines(writer, steps, level=0.0, began=100, tag="return", **origin):
    points = [Point(tag, step, level + step, began + step) for step in steps]
    return as_lines(writer, points, **origin)


@pytest.fixture
def records(tmp_path):
    return ExperimentStore(Store(str(tmp_path)), "project", "name")


def append(records, attempt, data):
    path = records.backend.local_path(RunFiles(records, RUN).key(f"{attempt}/{METRICS}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as stream:
        stream.write(data)
    return path


CASES = {
    "more than is kept in memory": [lines("a", range(2000)) + lines("a", range(2000, 2100))],
    "out of order, and NaN": [lines("a", [5, 3, 3]) + lines("a", [4], math.nan)],
    "an attempt repeats steps": [lines("a", range(9)), lines("b", range(5, 7), 50, began=900)],
    "points are recovered": [lines("a", [1]), lines("a", [2], recovered_for=1) + lines("a", [3])],
    "two writers": [lines("train/m.jsonl", range(5)) + lines("eval/m.jsonl", range(5), 50)],
    "a copy": [lines("metrics.jsonl", range(5)) + lines("progress.csv", range(5))],
    "other tags": [
        lines("a", [1], tag="\ud800") + lines("a", [1], tag="x/return") + lines("a", [2])
    ],
}


@pytest.mark.parametrize("attempts", CASES.values(), ids=CASES)
def test_it_agrees_with_a_fresh_reading(records, attempts):
    feed = Feed(records, RUN, Spool())
    for attempt, data in enumerate(attempts, 1):
        records.claim(RUN, attempt, Claim("plan", "job", 1, "host", 90))
        for piece in np.array_split(np.frombuffer(data, np.uint8), 7):
            append(records, attempt, piece.tobytes())
            feed.catch_up(attempt)

    assert feed.series("return")
    for name in ("return", "eval/return", "absent"):
        expected = timed_history(records, RUN, len(attempts), name)
        np.testing.assert_equal(feed.series(name), {k: as_rows(v) for k, v in expected.items()})


def test_no_byte_is_read_twice(records):
    feed, path = Feed(records, RUN, Spool()), append(records, 1, lines("a", [1, 2]))
    feed.catch_up(1)

    path.write_bytes(b"?" * path.stat().st_size + lines("a", [3]))
    feed.catch_up(1)

    assert feed.series("return")["return"][:, 0].tolist() == [1, 2, 3]


def test_damage_is_told_and_adds_no_point(records):
    feed, path = Feed(records, RUN, Spool()), append(records, 1, lines("a", [1]) + b"[]\n")
    feed.catch_up(1)
    with pytest.raises(Damaged, match=r"metrics\.jsonl is damaged"):
        feed.series("return")

    path.write_bytes(lines("a", [1]))
    feed.catch_up(1)

    assert len(feed.series("return")["return"]) == 1
