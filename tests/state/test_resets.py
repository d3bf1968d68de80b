"""Comparing before and after a change: by a new name, or by the archive that --reset leaves."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import cloudrl
from cloudrl.core.records import Plan, Run, Settings
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.locate import Locator
from cloudrl.state.resets import archive_numbers
from cloudrl.ui.live.watcher import Watcher


def plans(*keys, is_search=False):
    """A plan for each text such as "a b-1", which gives its runs' keys."""

    def run(key):
        id_, _, generation = key.partition("-")
        return Run(id_, 1, {}, [], int(generation or 0))

    settings = Settings(is_search=is_search)
    return [Plan("", 0, {}, "", None, settings, list(map(run, k.split())), []) for k in keys]


@pytest.mark.parametrize(
    ("keys", "numbers"),
    [
        (["a b", "b"], {}),
        (["a b", "a-1", "a-1"], {"a": 1}),
        # The seed that came later is archived with the runs of its own time.
        (["a", "a-1", "b", "a-2 b-1"], {"a": 1, "a-1": 2, "b": 2}),
        (["a b", "a-1 b-1", "a", "a-2"], {"a": 1, "b": 1, "a-1": 2}),
    ],
)
def test_each_reset_makes_one_archive(keys, numbers):
    assert archive_numbers(plans(*keys)) == numbers


def test_a_search_is_archived_whole():
    searches = plans("a", "b", "c", "d-1", "a-1", "b-1", "a-2", is_search=True)

    assert archive_numbers(searches) == {"a": 1, "b": 1, "c": 1, "d-1": 2, "a-1": 2, "b-1": 2}


@pytest.mark.slow
def test_an_archive_keeps_its_name_and_no_other_runs_get_it(study, caplog):
    caplog.set_level("INFO", "cloudrl")
    study.write("cloudrl.yaml", "{name: train, command: 'true', seed_flag: none}")

    def archives():
        names = [each.experiment for each in cloudrl.experiments(archived=True)]
        return {name: [run.seed for run in cloudrl.status(name).runs] for name in names}

    cloudrl.submit(seeds=3)
    for seed in (1, 2, 3):
        cloudrl.submit(seeds=[seed], reset=True)
    cloudrl.rm("train", "seed=1", "seed=3", confirm=True)
    assert archives() == {"train@2": [2]}

    cloudrl.submit(seeds=[1])
    cloudrl.submit(seeds=[1], reset=True)
    assert archives() == {"train@2": [2], "train@4": [1]}

    cloudrl.rm("train", confirm=True)
    for _ in range(2):
        cloudrl.submit(seeds=[7], reset=True)
    assert archives() == {"train@5": [7]}
    assert re.findall(r"are train@(\d)", caplog.text) == list("12345")


def test_a_removal_that_recorded_no_numbers_is_read_from_the_plans_that_are_left():
    left = plans("a b c", "a-1", "c-1", "b-1")
    left = [replace(plan, id=str(2 * place)) for place, plan in enumerate(left)]

    assert archive_numbers(left, removed={"a": "3", "a-1": "3", "c": "3"}) == {"a": 1, "b": 2}


def write_script(study, level):
    study.script(f"""
        print("level {level}")
        log(step=1, episodic_return={level} + seed)
        Path("model").write_text("{level}")
    """)


@pytest.mark.slow
def test_a_change_of_code_offers_a_free_name_that_works(study):
    write_script(study, 0)
    cloudrl.submit(seeds=5)
    cloudrl.submit(name="train-v2")
    write_script(study, 100)

    with pytest.raises(
        cloudrl.Refused, match="add --name train-v3, then run `cloudrl report train train-v3`"
    ):
        cloudrl.submit(seeds=5)
    cloudrl.submit(seeds=5, name="train-v3")

    assert cloudrl.report("train", "train-v3").comparisons[0].winner == 1


@pytest.mark.slow
def test_an_archive_is_listed_and_read_and_never_changed(study):
    write_script(study, 0)
    cloudrl.submit(seeds=5)
    with pytest.raises(cloudrl.Refused, match=r"no archive 'train@1'. 'train' has none"):
        cloudrl.status("train@1")
    write_script(study, 100)
    assert "the earlier runs are train@1" in study.run("submit", "--seeds", "5", "--reset").stderr
    cloudrl.submit(seeds=[5], reset=True)

    assert cloudrl.experiments()[0].archives == ["train@1", "train@2"]
    listed = study.json("list", "--archived", "--size")["experiments"]
    assert [(each["experiment"], each["states"]) for each in listed] == [
        ("train@1", {"succeeded": 5}),
        ("train@2", {"succeeded": 1}),
    ]
    assert listed[0]["size"] > 4 * listed[1]["size"] > 0
    report = cloudrl.report("train@1", "train")
    assert [(group.label, group.mean) for group in report.groups] == [
        ("train@1", 3),
        ("train", 103),
    ]
    assert report.comparisons[0].winner == 1
    assert "The runs were made by different code: train.py." in report.warnings
    assert cloudrl.status("train@2").experiment == "train@2"
    assert list(cloudrl.logs("train@1", "seed=2").values()) == ["level 0\n"]
    (pulled,) = cloudrl.pull("train@1", "seed=2").values()
    assert pulled.parent == Path("cloudrl-results/train@1")
    assert (pulled / "files/model").read_text() == "0"
    assert json.loads((pulled / "run.json").read_text())["metrics"] == {"episodic_return": 2}
    cloudrl.evaluate("train@1", "cat model", "seed=1", checkpoint="model")
    assert next(iter(cloudrl.logs("train-eval").values())).startswith("0")

    for change in (cloudrl.resume, cloudrl.cancel):
        with pytest.raises(cloudrl.Refused, match="can only be read"):
            change("train@1")
    for name in ("train@3", "train@", "train@0", "train@x"):
        with pytest.raises(cloudrl.Refused, match=r"'train' has train@1, train@2."):
            cloudrl.report(name)


@pytest.mark.slow
def test_a_search_that_was_reset_shows_only_its_new_runs(study):
    study.script("log(step=1, episodic_return=float(sys.argv[2]) + seed / 1e4)")
    search = {"name": "train", "budget": 2, "confirm": 1}
    cloudrl.tune(grid={"x": "uniform(0,1)"}, **search)
    cloudrl.tune(grid={"x": "uniform(5,6)"}, reset=True, **search)

    for name, whole in (("train@1", 0), ("train", 5)):
        assert {int(run.params["x"]) for run in cloudrl.status(name).runs} == {whole}
    assert cloudrl.report("train@1").trials == []
    for name, is_search in (("train@1", False), ("train", True)):
        watcher = Watcher([Locator().open_to_read(name)], lambda _: (ReportSettings(), ()))
        with contextlib.closing(watcher):
            watcher.update()
        assert bool(watcher.dashboard.results.searches) == is_search
