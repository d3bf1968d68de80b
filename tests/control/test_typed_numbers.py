"""A stored run answers for the value that it was given, and for no other."""

import json

import pytest

import cloudrl
from cloudrl.spec.assignments import split_values
from cloudrl.spec.values import as_numbers, scalar

pytestmark = pytest.mark.slow

SCRIPT = """echo $2 >> "$BOARD/given"; echo '{"step": 1, "return": 1}' > metrics.jsonl"""


def submit(texts, **keys):
    return cloudrl.submit(command="sh t.sh", grid={"v": split_values(texts)}, **keys)


def as_numbers_alone(study):
    """Rewrites the plans as they are in stores that keep 3.1 for `3.10`."""
    for file in study.root.glob(".cloudrl/*/*/submissions/*/plan.json"):
        plan = json.loads(file.read_text())
        for run in plan["runs"]:
            run["params"] = {
                k: as_numbers(scalar(str(v)).meaning) for k, v in run["params"].items()
            }
        file.write_text(json.dumps(plan))


@pytest.mark.parametrize("order", [("3.1", "3.10"), ("3.10", "3.1")])
def test_each_value_runs_once_in_any_order(study, order):
    study.write("t.sh", SCRIPT)

    assert [submit(texts).started for texts in (*order, "3.1,3.10", *order)] == [1, 1, 0, 0, 0]

    assert study.told("given") == list(order)
    for text in order:
        assert [group.params for group in cloudrl.report(where={"v": text}).groups] == [
            {"v": scalar(text).meaning}
        ]


def test_a_record_without_the_zeros_still_answers_for_what_it_was_given(study):
    study.write("t.sh", SCRIPT)
    submit("3.10,1.0,1e-3")
    as_numbers_alone(study)

    asked = ("3.10,1.0,1e-3", "0.001", "3.1", "1")
    assert [submit(texts, dry_run=True).started for texts in asked] == [0, 0, 1, 1]
    submit("3.10,1.0", seeds=[2])
    groups = {group.label: len(group.runs) for group in cloudrl.report().groups}
    assert groups == {"v=3.10": 2, "v=1.0": 2, "v=0.001": 1}


def test_an_import_tells_them_apart_and_follows_a_renamed_folder(study):
    for text, score in (("3.1", 1), ("3.10", 2), ("7", 3)):
        study.write(f"old/{text}/metrics.jsonl", f'{{"step": 1, "return": {score}}}\n')
    cloudrl.import_runs("old", "old/{v}")
    (study.root / "old/7").rename(study.root / "old/007")
    cloudrl.import_runs("old", "old/{v}")

    scores = {group.label: group.mean for group in cloudrl.report("old").groups}

    assert scores == {"v=3.1": 1, "v=3.10": 2, "v=007": 3}
