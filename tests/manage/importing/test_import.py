import json
import shutil
from pathlib import Path

import pytest

import cloudrl
from cloudrl.manage.importing.paths import find

PATTERN = "runs/{env-id}__{algo}__{seed}__*"


def write_run(study, folder, level, steps=20):
    rows = (json.dumps({"step": 10 * n, "episodic_return": level + n}) for n in range(steps))
    study.write(f"{folder}/metrics.jsonl", "\n".join(rows))


def source_files():
    return {
        p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in Path("runs").rglob("*")
    }


@pytest.mark.slow
@pytest.mark.parametrize("in_s3", [False, True])
@pytest.mark.long
def test_logs_become_an_experiment_like_any_other(study, request, in_s3):
    store = ["--store", f"s3://{request.getfixturevalue('stack').bucket}"] if in_s3 else []
    for algo, level in (("ppo", 100), ("dqn", 0)):
        for seed in range(5):
            write_run(study, f"runs/A-v1__{algo}__{seed}__17", level + seed)
    write_run(study, "runs/scratch", 0)
    study.write("runs/A-v1__sac__1__17/notes.txt", "")
    before = source_files()

    said = study.run("import", "old", PATTERN, *store).stderr

    assert "do not fit the pattern: runs/scratch" in said
    assert "hold no metric: runs/A-v1__sac__1__17" in said
    assert source_files() == before
    report = study.json("report")
    assert [(g["label"], g["task"], g["n"]) for g in report["groups"]] == [
        ("algo=dqn", "A-v1", 5),
        ("algo=ppo", "A-v1", 5),
    ]
    assert report["comparisons"][0]["winner"] == 1
    assert "imported from" in study.run("logs", "old", "algo=ppo,seed=1").stdout
    assert study.json("resume")["started"] == 0
    assert {tuple(run["warnings"]) for run in study.json("status")["runs"]} == {()}
    study.run("pull")
    assert "hold no times" in study.json("report", "--x-axis", "time", code=2)["error"]


def test_a_second_import_adds_only_what_is_new(study):
    write_run(study, "runs/A__ppo__1__17", 0)
    assert [cloudrl.import_runs("old", PATTERN).started for _ in range(2)] == [1, 0]

    write_run(study, "runs/A__ppo__1__17", 0, steps=30)
    write_run(study, "runs/A__ppo__2__17", 0)
    assert cloudrl.import_runs("old", study.root / PATTERN).started == 2
    shutil.move("runs", "moved")
    again = cloudrl.import_runs("old", PATTERN.replace("runs", "moved"))

    assert (again.started, [run.step for run in again.runs]) == (0, [290, 190])
    assert len(cloudrl.results(points=True)) == 50


def test_a_better_pattern_renames_and_repeats_are_named(study, caplog):
    for time in (17, 18):
        write_run(study, f"runs/A__ppo__1__{time}", time)
    cloudrl.import_runs("old", PATTERN)
    assert "share their parameters and seed" in caplog.text

    runs = cloudrl.import_runs("old", "runs/{env}__{variant}__{seed}__{time}").runs

    assert [(run.variant, run.params) for run in runs] == [
        ("ppo", {"env": "A", "time": t}) for t in (17, 18)
    ]


def test_a_run_may_be_one_file_of_printed_lines(study):
    study.write("slurm/lr0.01-s3.out", "it 5: R=2.5\n")

    status = cloudrl.import_runs(
        "old", "slurm/lr{lr}-s{seed}.out", metrics_pattern=r"(?P<step>\d+): R=(?P<reward>.*)"
    )

    (run,) = status.runs
    assert (run.params, run.seed, run.step, run.metrics) == ({"lr": 0.01}, 3, 5, {"reward": 2.5})


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("runs/{algo}-{seed}", "Nothing fits .* There is runs/a_1, runs/empty"),
        ("runs/{algo", "brace with no partner"),
        ("runs/empty", "no metric was found in any file named"),
    ],
)
def test_a_pattern_that_gives_no_run_is_refused_and_nothing_is_stored(study, pattern, words):
    write_run(study, "runs/a_1", 0)
    Path("runs/empty").mkdir()

    with pytest.raises(cloudrl.Refused, match=words):
        cloudrl.import_runs("old", pattern)
    assert not Path(".cloudrl").exists()


def test_patterns_span_folders_and_tell_of_guesses(study):
    for name in ("logs/[x]/ppo/tb/a_b_c", "logs/[x]/dqn/other"):
        Path(name).mkdir(parents=True)
    Path("logs/[x]/ppo/tb/latest_link").symlink_to("a_b_c")

    found = find("./logs/[x]/{algo}/tb/{one}_{two}/")

    assert list(found.fits.values()) == [{"algo": "ppo", "one": "a", "two": "b_c"}]
    assert (found.misfits, found.ambiguous) == ([Path("logs/[x]/dqn")], list(found.fits))
    assert list(find("logs/**/a_{rest}").fits) == list(found.fits)


def values():
    return [row["value"] for row in cloudrl.results("old", points=True)]


@pytest.mark.parametrize("in_s3", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_logs_that_are_read_again_replace_all_that_was_read_before(study, request, in_s3):
    store = f"s3://{request.getfixturevalue('stack').bucket}" if in_s3 else None

    def imported(*steps):
        rows = (json.dumps({"step": n, "reward": n, "timestamp": 1.7e9 + n}) for n in steps)
        study.write("runs/A__ppo__1__17/metrics.jsonl", "\n".join(rows))
        cloudrl.import_runs("old", PATTERN, store=store)
        return values()

    assert [imported(1, 2), imported(3, 4), imported(1, 2)] == [[1, 2], [3, 4], [1, 2]]
    assert cloudrl.report("old", x_axis="time").runs[0].points.columns()[2].tolist() == [0, 1]


def test_a_run_that_moved_and_then_grew_is_still_one_run(study):
    write_run(study, "runs/A__ppo__1__17", 0, steps=1)
    cloudrl.import_runs("old", PATTERN)
    shutil.move("runs", "moved")
    pattern = PATTERN.replace("runs", "moved")
    cloudrl.import_runs("old", pattern)
    write_run(study, "moved/A__ppo__1__17", 0, steps=2)

    assert [cloudrl.import_runs("old", pattern).started for _ in range(2)] == [1, 0]
    assert values() == [0, 1]


def test_a_link_that_leads_nowhere_is_no_run(study):
    write_run(study, "runs/A__ppo__1__17", 0, steps=2)
    Path("runs/A__ppo__2__17").symlink_to("A__ppo__2__17")

    cloudrl.import_runs("old", PATTERN)

    assert values() == [0, 1]


def test_a_file_named_after_a_runs_folder_is_no_second_run(study):
    write_run(study, "runs/A__ppo__1__17", 0, steps=2)
    study.write("runs/A__ppo__1__17.json", '{"lr": 0.1}')

    cloudrl.import_runs("old", PATTERN)

    assert values() == [0, 1]


def test_a_pattern_with_no_file_to_try_it_on_says_so(study):
    study.write("runs/A__ppo__1__17/log.txt", "reward 1")

    with pytest.raises(cloudrl.Refused, match="only on the files that --metrics-file names"):
        cloudrl.import_runs("old", PATTERN, metrics_pattern="reward (?P<reward>.*)")
