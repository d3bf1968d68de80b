"""A project that 28c3c91 worked in opens whole, and what was unfinished in it goes on."""

import html
import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest

import cloudrl
from tests.stores import answers
from tests.testbed.waiting import wait_until

ARCHIVE = Path(__file__).with_name("28c3c91.tar.gz")
SAID = json.loads(Path(__file__).with_name("28c3c91.json").read_text("utf-8"))
IN_FOLDER = [name for name in SAID["experiments"] if name != "on-batch"]


@pytest.fixture(autouse=True)
def _project(study, monkeypatch):
    """Unpacks it as the study, on what is taken to be the machine that wrote it."""
    subprocess.run(["tar", "xf", ARCHIVE, "-C", study.root.parent], check=True)
    for record in ("plan.json", "*.running"):
        for path in study.root.rglob(record):
            path.write_text(path.read_text().replace('"laptop"', json.dumps(socket.gethostname())))
    monkeypatch.setenv("CLOUDRL_OWNER", "ada")


def assert_as_it_was(names):
    for name in names:
        assert answers.experiment(name) == SAID["experiments"][name], name


def finished_runs(name):
    runs = SAID["experiments"][name]["status"]
    return {id_: run for id_, run in runs.items() if run["state"] in ("succeeded", "pruned")}


def assert_none_is_repeated(study, name):
    started, now = study.told("started"), answers.status(name)
    assert sorted(started) == sorted(now.keys() - finished_runs(name).keys())
    assert {id_: now[id_] for id_ in finished_runs(name)} == finished_runs(name)


@pytest.mark.slow
def test_every_experiment_and_archive_reads_as_it_did():
    assert answers.listing(".cloudrl") == SAID["list"]
    assert_as_it_was(IN_FOLDER)


def test_the_bucket_reads_as_it_did_and_its_failed_run_resumes(study, aws, stack):
    bucket, s3 = study.root.parent / "bucket", aws.client("s3")
    for path in filter(Path.is_file, bucket.rglob("*")):
        s3.upload_file(path, stack.bucket, path.relative_to(bucket).as_posix())

    assert_as_it_was(["on-batch"])
    (pulled,) = cloudrl.pull("on-batch", "seed=2").values()
    assert (pulled / "files/model_100.pt").read_text() == "54\n"
    assert cloudrl.resume("on-batch").started == 1
    assert len(aws.requests("SubmitJob")) == 1


@pytest.mark.slow
def test_a_killed_search_goes_on_to_the_pick_of_an_undisturbed_one(study):
    resumed = cloudrl.resume("killed-search")

    assert resumed.succeeded
    assert_none_is_repeated(study, "killed-search")
    undisturbed = SAID["experiments"]["search"]["wait"]
    for answer in (resumed.to_json(), cloudrl.wait("killed-search").to_json()):
        assert answer["trials"] == undisturbed["trials"]
        assert undisturbed["best"].items() <= answer["best"].items()


@pytest.mark.slow
def test_killed_rounds_go_on_to_the_verdict_of_undisturbed_ones(study):
    assert cloudrl.resume("killed-rounds").succeeded

    assert_none_is_repeated(study, "killed-rounds")
    assert answers.report("killed-rounds") == SAID["experiments"]["rounds"]["report"]


@pytest.mark.slow
def test_the_same_requests_start_only_what_failed_or_was_removed(study):
    rounds = {"seeds": 5, "max_seeds": 10, "grid": {"rate": [0.5, 0.538]}}
    search = {"budget": 8, "confirm": 2, "grid": {"rate": {"uniform": [0, 1]}}}

    assert cloudrl.submit(name="reset", seeds=2).started == 0
    assert cloudrl.submit(name="rounds", **rounds).started == 0
    assert cloudrl.tune(name="search", against_defaults=True, **search).started == 0
    assert [cloudrl.resume(name).started for name in ("search", "rounds", "thinned")] == [0, 0, 0]
    assert study.told("started") == []
    assert_as_it_was(["reset", "rounds", "search"])

    assert cloudrl.submit(name="thinned", seeds=3).started == 1
    assert [run.attempts for run in cloudrl.resume("on-slurm", queue="local").runs] == [1, 2]
    assert len(study.told("started")) == 2


@pytest.mark.slow
def test_the_live_page_shows_searches_and_rounds():
    def first_shown(name, part, mark):
        def text():
            with urlopen(f"{page.url}parts") as reply:
                found = html.unescape("".join(json.load(reply)[part][1]))
            return mark in found and found

        with cloudrl.view(name, browser=False) as page:
            return wait_until(text)

    pick = SAID["experiments"]["search"]["wait"]["best"]
    search = first_shown("search", "search", "Budget")
    assert "Budget: 8.0 of 8 runs, in 5 trials." in search
    assert f"rate={pick['params']['rate']}" in search
    assert "Leader: <code>rate=0.549" in first_shown("killed-search", "search", "Budget")
    assert first_shown("rounds", "verdicts", "<table").count("<td>10</td>") == 2


@pytest.mark.slow
def test_rm_and_gc_take_only_what_they_should(study):
    def collect():
        (garbage,) = cloudrl.gc(older_than=0, store=".cloudrl", confirm=True)
        return len(garbage.objects)

    assert collect() == 1  # the code of the experiment that the release removed
    with pytest.raises(cloudrl.Refused, match="whole"):
        cloudrl.rm("search", "seed=1001", confirm=True)
    assert cloudrl.rm("reset", archived=True, confirm=True).archived == 2
    doomed = ["search", "killed-search", "killed-rounds", "imported", "on-slurm", "on-ray"]
    for name in doomed:
        assert cloudrl.rm(name, confirm=True).whole
    assert collect() == 0

    left = [name for name in IN_FOLDER if name not in (*doomed, "reset@1")]
    assert sorted(os.listdir(".cloudrl/study")) == left
    assert_as_it_was(left)
    cloudrl.checkout("sweep", "rate=0.2,seed=1", to=study.root.parent / "copy")
    (script,) = (study.root.parent / "copy").rglob("train.sh")
    assert script.read_text() + "echo done\n" == (study.root / "train.sh").read_text()
