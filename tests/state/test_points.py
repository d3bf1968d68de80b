"""A run's curves are the same however the bytes arrive, and whichever way they are joined."""

import math
from functools import partial

import numpy as np
import pytest

from cloudrl.core.metrics.points import Counted, Point, Recounted
from cloudrl.core.records import Claim, Run
from cloudrl.core.store.layout import METRICS, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import as_lines, stored_segments
from cloudrl.core.store.root import Damaged, Store
from cloudrl.state.points import RunPoints, exported_points
from tests.testbed.joining import merged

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
    "two writers take turns": [b"".join(lines(f"{w}/m.jsonl", [n]) for n in (1, 2) for w in "ab")],
    "an attempt starts over": [lines("a", range(9)), lines("a", range(3), 50, began=900)],
    "a copy": [lines("metrics.jsonl", range(5)) + lines("progress.csv", range(5))],
    "other tags": [
        lines("a", [1], tag="\ud800") + lines("a", [1], tag="x/return") + lines("a", [2])
    ],
}


def followed(records):
    return RunPoints(RunFiles(records, RUN), None, partial(records.claimant, RUN))


@pytest.mark.parametrize("attempts", CASES.values(), ids=CASES)
def test_the_live_page_a_report_and_an_export_get_the_general_joining(records, attempts):
    live, files = followed(records), RunFiles(records, RUN)
    for attempt, data in enumerate(attempts, 1):
        for piece in np.array_split(np.frombuffer(data, np.uint8), 7):
            append(records, attempt, piece.tobytes())
            live.update(attempt)

    tags = merged(stored_segments(files, len(attempts)))
    expected = {name: points for own in tags.values() for name, points in own.items()}
    assert tags["return"]
    for name, points in expected.items():
        rows = np.array([point[1:] for point in points])
        np.testing.assert_equal(live.curves(name)[name], rows)
        np.testing.assert_equal(RunPoints(files, name).update(len(attempts)).curves()[name], rows)
    exported = list(exported_points(files, len(attempts)))
    assert repr(exported) == repr([point for points in expected.values() for point in points])


def test_training_time_leaves_out_the_wait_between_attempts(records):
    for attempt, steps, claimed in ((1, [1, 2], 90), (2, [3, 4], 895)):
        records.claim(RUN, attempt, Claim("plan", "job", 1, "host", claimed))
        append(records, attempt, lines("a", steps, began=100 if attempt == 1 else 900))

    curve = followed(records).update(2).curves("return", timed=True)["return"]

    assert curve[:, 2].tolist() == [11, 12, 20, 21]


def test_a_damaged_claim_costs_no_points(records, caplog):
    records.backend.write(records.key(f"state/{RUN.key}.1.running"), b"{")
    append(records, 1, lines("a", [1, 3]))

    assert followed(records).update(1).curves(timed=True)["return"][:, 2].tolist() == [0, 2]
    assert "is damaged" in caplog.text


def test_steps_may_fall_after_a_script_began_again_on_its_second_row(records):
    steps = {Counted: [1], Recounted: [2], Point: [3, 4, 5, 3, 4, 5]}
    points = [kind("return", step, step, 100) for kind, own in steps.items() for step in own]
    append(records, 1, as_lines("a", points))

    assert followed(records).update(1).curves()["return"][:, 0].tolist() == [1, 2, 3, 4, 5]


def test_no_byte_is_read_twice(records):
    points, path = followed(records), append(records, 1, lines("a", [1, 2]))
    points.update(1)

    path.write_bytes(b"?" * path.stat().st_size + lines("a", [3]))
    points.update(1)

    assert points.curves("return")["return"][:, 0].tolist() == [1, 2, 3]


def test_damage_is_told_and_adds_no_point(records):
    points, path = followed(records), append(records, 1, lines("a", [1]) + b"[]\n")
    points.update(1)
    with pytest.raises(Damaged, match=r"metrics\.jsonl is damaged"):
        points.curves("return")

    path.write_bytes(lines("a", [1]))
    points.update(1)

    assert len(points.curves("return")["return"]) == 1
