import json
import math
import time

import pytest

NAME = "metrics.jsonl"


def test_nested_numbers_are_metrics_and_nothing_else_is(follow):
    row = {"step": 5, "a": {"b": {"c": 1}}, "done": True, "id": "007", "none": None, "list": [1]}
    file = follow(NAME).write(json.dumps({**row, "config": {"lr": 0.1}}) + "\n")
    assert file.read() == [("a/b/c", 5, 1.0), ("done", 5, 1.0)]
    assert file.warnings == []


def test_numbers_may_be_strings(follow):
    row = {"step": "1,000", "a": "0.5", "b": "tensor([2.])", "gpus": "0,1", "ip": "10.128.100.200"}
    assert follow(NAME).write(json.dumps(row) + "\n").read() == [("a", 1000, 0.5), ("b", 1000, 2)]


def test_nan_and_infinity_are_kept(follow):
    nan, infinity = follow(NAME).write('{"a": NaN, "b": -Infinity}\n').points()
    assert math.isnan(nan.value)
    assert infinity.value == -math.inf


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"epoch": 2, "global_step": 9}, [("epoch", 9, 2.0)]),
        ({"time": {"total_timesteps": 9}, "a": 1}, [("a", 9, 1.0)]),
        ({"Global Step": 2, "a": 1}, [("a", 2, 1.0)]),
        ({"step": 1e3, "a": 1}, [("a", 1000, 1.0)]),
        ({"step": "9", "a": 1}, [("a", 9, 1.0)]),
        ({"step": 0, "a": 1}, [("a", 0, 1.0)]),
    ],
)
def test_the_best_step_key_is_the_step(follow, row, expected):
    assert follow(NAME).write(json.dumps(row) + "\n").read() == expected


def test_without_a_step_key_rows_are_numbered_old_ones_included(follow):
    file = follow(NAME).write('{"a": 1}\n\n{"a": 2}\n').skip()
    assert file.append('{"a": 7}\n').read() == [("a", 3, 7.0)]


def test_a_row_without_a_step_stays_at_the_last_one(follow):
    file = follow(NAME).write('{"step": 500, "a": 1}\n{"test": 2}\n')
    assert file.read() == [("a", 500, 1.0), ("test", 500, 2.0)]


def test_time_is_the_rows_own_or_else_when_it_was_read(follow):
    before = time.time()
    dated, undated = follow(NAME).write('{"timestamp": 1.7e9, "a": 1}\n{"time": 3.5}\n').points()
    assert dated == ("a", 1, 1.0, 1.7e9)
    assert undated[:3] == ("time", 2, 3.5)
    assert undated.time >= before


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_one_object_without_a_newline_is_read_at_the_end(follow, indent):
    file = follow("result.json").write(json.dumps({"step": 3, "a": {"b": 1}}, indent=indent))
    assert file.read() == []
    assert file.read(final=True) == [("a/b", 3, 1.0)]
    assert file.read(final=True) == []
    assert file.warnings == []


@pytest.mark.parametrize("indent", [None, 2])
def test_a_list_of_objects_is_a_row_each(follow, indent):
    file = follow("result.json").write(json.dumps([{"a": 5}, {"a": 6}], indent=indent))
    assert file.read(final=True) == [("a", 1, 5.0), ("a", 2, 6.0)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"step": 1, "a"', "not a JSON object"),
        ("{", "not a JSON object"),
        ("3", "not a JSON object"),
        pytest.param("[" * 100_000, "not a JSON object", id="deep"),
        ('{"step": NaN, "a": 1}', "out of range"),
    ],
)
def test_bad_lines_are_skipped_with_one_warning(follow, bad, cause):
    file = follow(NAME).write(f'\n{bad}\n{bad}\n{{"step": 2, "a": 2}}\n')
    assert file.read() == [("a", 2, 2.0)]
    (warning,) = file.warnings
    assert warning.startswith(f"{file.path.name}, line 2: ")
    assert cause in warning


def test_half_an_old_line_does_not_spoil_the_first_new_one(follow):
    file = follow(NAME).write('{"step": 1, "a": 1}\n{"step": 2, "a').skip()
    assert file.append('{"step": 2, "a": 3}\n').read() == [("a", 2, 3.0)]
    assert file.warnings == []
