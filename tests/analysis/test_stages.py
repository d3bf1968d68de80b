"""Reports on the stages of a study, which the real command has run."""

import json
from pathlib import Path

import pytest

import cloudrl

pytestmark = pytest.mark.slow

# It trains from `--load` on, and counts its steps from there unless told to `--recount`.
TRAIN = """
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    if is_open(f"fail-{given.get('--algo')}-{seed}") or is_open(f"fail-{given.get('--algo')}"):
        sys.exit(1)
    level = 100 * (given.get("--algo") == "ours") + seed + float(given.get("--lr", 0))
    start = json.loads(Path(given["--load"]).read_text())["step"] if "--load" in given else 0
    for step in range(start + 10, start + 101, 10):
        log(step=step - start * ("--recount" in given), reward=level + step)
        if "--every" in given and step % 50 == 0:
            Path(f"model_{step}_steps.pt").write_text(json.dumps({"step": step, "level": level}))
    if "--every" not in given:
        Path("model.pt").write_text(json.dumps({"step": step, "level": level}))
"""
EVALUATE = """
    import json, sys
    level = json.load(open(sys.argv[1]))["level"]
    with open("metrics.jsonl", "w") as file:
        for episode in range(10):
            print(json.dumps({"step": episode, "reward": level + episode}), file=file)
"""
TEST = {"each": "train", "command": "python evaluate.py {checkpoint}"}
LONGER = {"each": "train", "params": {"load": "{checkpoint}"}}
VARIANTS = {"PPO": {"params": {"algo": "ppo"}}, "Ours": {"params": {"algo": "ours"}}}
TUNE = {"budget": 3, "space": {"lr": "uniform(0,1)"}}


@pytest.fixture(autouse=True)
def _scripts(study):
    study.script(TRAIN)
    study.write("evaluate.py", EVALUATE)


def submit(study, stages, *flags, code=0, **keys):
    file = {"name": "paper", "command": "python train.py", "stages": stages, **keys}
    study.write("cloudrl.yaml", json.dumps(file))
    study.run("submit", *flags, code=code)


@pytest.mark.long
def test_only_seeds_that_a_later_submit_adds_make_a_look(study):
    submit(study, {"train": {"seeds": 6}, "test": TEST}, variants=VARIANTS)
    report = cloudrl.report("paper")
    assert [(group.label, group.n) for group in report.groups] == [("PPO", 6), ("Ours", 6)]
    assert (report.looks, report.comparisons[0].winner) == ([], 1)

    stages = {"train": {"seeds": 7}, "test": TEST}
    submit(study, stages, variants=VARIANTS)
    assert cloudrl.report("paper").looks == cloudrl.report("paper", stage="train").looks == [6, 7]

    study.write("evaluate.py", EVALUATE.replace("level +", "2 * level +"))
    assert "evaluate.py" in cloudrl.report("paper").comparisons[0].withheld
    submit(study, stages, "--rerun", variants=VARIANTS)
    assert cloudrl.report("paper").looks == [6, 7]
    assert {row["experiment"] for row in cloudrl.results("paper", stage="train")} == {"paper.train"}


def test_a_failed_run_counts_in_each_group_of_its_descendants(study):
    study.open("fail-ours")
    study.open("fail-ppo-2")
    tuned = LONGER | {"grid": {"lr": [1, 2]}}
    stages = {"train": {"seeds": 2}, "tuned": tuned, "test": TEST | {"each": "tuned"}}
    submit(study, stages, variants=VARIANTS, code=1)

    report = cloudrl.report("paper")

    assert [(g.label, g.n, g.missing) for g in report.groups] == [
        ("PPO,lr=1", 1, 1),
        ("PPO,lr=2", 1, 1),
    ]
    assert len(report.left_out) == 6
    assert {run.label for run in report.left_out} >= {"Ours,lr=1", "Ours,lr=2"}
    assert all(run.failed and "'paper.train' is failed" in run.left_out for run in report.left_out)
    remedy = report.comparisons[0].remedy
    assert "`cloudrl submit` retries" in remedy
    assert "`seeds: 10`" in remedy
    assert len(cloudrl.report("paper", where={"variant": "PPO"}).left_out) == 2


def test_every_checkpoint_is_a_group_and_a_missing_child_is_unfinished(study):
    study.open("fail-None-3")
    stages = {"train": {"seeds": 3, "params": {"every": 1}}, "test": TEST | {"checkpoint": "all"}}
    submit(study, stages, code=1)
    assert [(g.n, g.missing) for g in cloudrl.report("paper").groups] == [(2, 1), (2, 1)]

    study.run("rm", "paper.test", "seed=2", "--yes")

    report = cloudrl.report("paper")
    assert [(g.n, g.missing) for g in report.groups] == [(1, 2), (1, 2)]
    assert report.comparisons[0].withheld == "some runs have not finished"


def test_retired_runs_are_left_out(study):
    submit(study, {"train": {"seeds": 1}}, variants=VARIANTS)
    submit(study, {"train": {"seeds": 1}}, variants={"PPO": VARIANTS["PPO"]})

    report = cloudrl.report("paper")

    assert report.labels == ["PPO"]
    assert any("no longer asks" in note for note in report.warnings)
    assert len(cloudrl.results("paper")) == 1


@pytest.mark.long
def test_searches_are_shown_and_the_methods_line_tells_of_them(study):
    study.open("fail-bad")
    variants = VARIANTS | {"Bad": {"params": {"algo": "bad"}}}
    stages = {"search": {"tune": TUNE}, "train": {"pick": "search", "seeds": 2}, "test": TEST}
    submit(study, stages, variants=variants, code=1)

    searched = study.json("report", "paper", "--stage", "search")["searches"]
    printed = study.run("report", "paper", "--stage", "search", "--html", "s.html").stdout
    report = cloudrl.report("paper", html="r.html", table="t.tex")

    assert [each["variant"] for each in searched if each["pick"]] == ["PPO", "Ours"]
    for text in (printed, Path("s.html").read_text()):
        assert text.replace("<code>", "").count("Pick: lr=") == 2
    assert any("search for Bad has made no pick" in note for note in report.warnings)
    assert report.methods.startswith(
        "PPO and Ours were each tuned over lr in uniform(0, 1), with a budget of 3 runs ("
    )
    assert "trained on 2 other seeds" in report.methods
    assert report.methods in study.run("report", "paper", "--table", "t.md").stdout
    assert study.json("report", "paper")["methods"] == report.methods
    for name in ("r.html", "t.tex", "t.md"):
        assert "trained on 2 other seeds" in Path(name).read_text()


def test_a_curve_goes_on_through_the_generations(study):
    recounted = {"params": {"load": "{checkpoint}", "recount": 1}}
    stages = {
        "train": {"seeds": 1},
        "longer": LONGER,
        "longest": LONGER | {"each": "longer"},
        "apart": LONGER | {"continues": False},
        "unsure": LONGER | recounted,
        "forced": LONGER | recounted | {"continues": True},
        "test": TEST,
    }
    submit(study, stages)

    def steps(stage):
        return cloudrl.report("paper", stage=stage).scored[0].points.columns()[0].tolist()

    assert steps("longest") == list(range(10, 301, 10))
    assert steps("longer") == steps("forced") == list(range(10, 201, 10))
    assert steps("apart") == list(range(110, 201, 10))
    assert steps("unsure") == list(range(10, 101, 10))
    assert steps("test") == list(range(10))
    report = cloudrl.report("paper", stage="longer")
    assert report.groups[0].mean == 196  # a final stretch, where an evaluation has ten points
    assert any("curves go on from" in note for note in report.warnings)
    assert cloudrl.report("paper", stage="longer", score="auc").groups[0].mean == 106


def test_an_evaluation_takes_the_report_settings_of_its_training(study):
    study.write("own.yaml", "command: python train.py\nname: own\nreport: {last: 2}\n")
    study.run("submit", "own.yaml")
    study.run("evaluate", "own", "--", "python", "evaluate.py", "{checkpoint}")

    assert cloudrl.report("own-eval").groups[0].mean == 9.5
