"""Data that runs read where it lies."""

import json
import shutil

import pytest

import cloudrl
from tests.cli import outputs


def test_a_mount_is_neither_copied_nor_stored_nor_pruned(study):
    names = [f"step_{n}.pt" for n in range(5)]
    for name in names:
        study.write(f"big/{name}", "a large data set")
    study.script("""
        Path("seen").write_text(f"{sorted(os.listdir('sets/a'))} {os.path.exists('big')}")
        for step in range(5):
            log(step=step, episodic_return=step)
    """)

    (run,) = study.json("submit", "--mount", "sets/a=big", "--checkpoints", "*/*/*.pt")["runs"]

    assert outputs(run).keys() == {"seen", "metrics.jsonl"}
    assert outputs(run)["seen"] == f"{names} False"
    assert sorted(path.name for path in (study.root / "big").iterdir()) == names
    stored = [path for path in (study.root / ".cloudrl").rglob("*") if path.is_file()]
    assert not any(b"a large data set" in path.read_bytes() for path in stored)
    (plan,) = (json.loads(path.read_text()) for path in stored if path.name == "plan.json")
    assert plan["settings"]["mounts"] == {"sets/a": str(study.root / "big")}


@pytest.mark.slow
def test_a_resumed_run_gets_it_again_unless_it_has_gone(study):
    study.write("big/part", "rows")
    study.script("assert Path('data/part').read_text() == 'rows'; sys.exit(attempt)")
    cloudrl.submit(mounts={"data": "big"})
    assert cloudrl.resume().runs[0].exit_code == 2

    (study.root / "big/part").unlink()
    assert "'data' is missing or empty" in cloudrl.resume().runs[0].reason
    shutil.rmtree(study.root / "big")
    with pytest.raises(cloudrl.Refused, match="for the mount 'data'"):
        cloudrl.resume()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"mounts": {"data": "s3://bucket/data"}}, "with --input"),
        ({"mounts": {"../data": "big"}}, "inside the run's folder"),
        ({"mounts": {"data": "."}}, "the project itself"),
        ({"mounts": {"data": "big"}, "inputs": {"data/more": "big"}}, "would overlap"),
        ({"mounts": {"data": "big"}, "code": False}, "--no-code"),
    ],
)
def test_refusals(study, keys, cause):
    study.write("big/part", "rows")
    study.script("pass")
    with pytest.raises(cloudrl.Refused, match=cause):
        cloudrl.submit(**keys)


@pytest.mark.slow
def test_what_a_script_saves_in_the_place_of_a_mount_is_an_output(study):
    start = study.write("big/model.pt", "pretrained")
    study.script("""
        Path("draft").write_text(Path("model.pt").read_text() + " and trained")
        os.replace("draft", "model.pt")
        sys.exit(attempt == 1)
    """)
    cloudrl.submit(mounts={"model.pt": "big/model.pt"})

    (run,) = study.json("resume")["runs"]

    assert outputs(run) == {"model.pt": "pretrained and trained and trained"}
    assert start.read_text() == "pretrained"


def test_a_checkpoint_cannot_lie_in_a_mount(study):
    study.write("big/model.pt", "pretrained")
    study.script("pass")
    with pytest.raises(cloudrl.Refused, match="would lie in the mount"):
        cloudrl.submit(mounts={"model.pt": "big/model.pt"}, restore="big/model.pt")
