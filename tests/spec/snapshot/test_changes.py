"""What counts as a change of code."""

import hashlib
import json

import pytest

from cloudrl.core.store.root import Store
from cloudrl.spec.snapshot.archive import snapshot_code, stored_index
from cloudrl.spec.snapshot.index import changed_code

LOOKALIKE = json.dumps({"metric": "return", "mode": "max", "patience": 5}, indent=2)


@pytest.fixture
def index(study, tmp_path):
    def index():
        store, code = Store(str(tmp_path / "store")), snapshot_code(study.root)
        code.save(store)
        return stored_index(store, code.id)

    study.write("train.py", "")
    return index


def test_settings_that_look_like_a_report_are_code(study, index):
    without = index()
    study.write("stopping.json", LOOKALIKE)
    added = index()
    study.write("stopping.json", LOOKALIKE.replace("5", "6"))

    assert changed_code(without, added) == changed_code(added, index()) == {"stopping.json"}


def test_what_the_first_format_left_out_is_no_change(study, index):
    texts = {"train.py": "", ".gitignore": "*.so", ".cloudrlignore": "!*.so"}
    first = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    for name, text in (texts | {"stopping.json": LOOKALIKE, "sim.so": "built"}).items():
        study.write(name, text)

    assert {"stopping.json", "sim.so"} <= index().keys()
    assert changed_code(first, index()) == changed_code(index(), first) == set()
    study.write("new.json", "{}")
    assert changed_code(first, index()) == {"new.json"}


def test_an_empty_json_file_counts_once_it_is_filled(study, index):
    without = index()
    study.write("out.json", "")
    empty = index()
    study.write("out.json", '{"lr": 1}')

    assert changed_code(without, empty) == set()
    assert changed_code(empty, index()) == {"out.json"}


@pytest.mark.slow
def test_saved_output_reaches_runs_and_is_no_change(study):
    study.script("log(step=1, reward=1); tell('saw', len(list(Path().glob('*.saved'))))")
    study.run("submit")
    for command in ("submit", "status", "report", "list", "pull"):
        study.write(f"{command}.saved", study.run(command, "--json").stdout)

    assert study.json("submit", "--seeds", "2")["started"] == 1
    assert study.told("saw") == ["0", "5"]
