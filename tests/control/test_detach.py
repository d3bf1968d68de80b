"""Commands that outlive their terminal, and waiting for them."""

import os
import re
import signal

import pytest

import cloudrl
from tests.cli import is_alive
from tests.testbed.waiting import wait_until
from tests.ui.live.client import shown

pytestmark = pytest.mark.slow

GATED = "tell('began', seed); wait_for('go'); sys.exit(seed == 3)"


@pytest.fixture(autouse=True)
def _nothing_is_left_waiting(study):
    yield
    study.open("go")


def process_of(printed):
    return int(re.search(r"Process (\d+) goes on", printed)[1])


@pytest.mark.long
def test_runs_outlive_the_terminal_and_wait_exits_as_submit_would(study):
    study.script(GATED)
    screen = study.answer(None, "submit", "--detach", "--seeds", "3", "--parallel", "1")
    assert "cloudrl cancel train" in screen
    waiting = study.start("wait", "train")
    study.wait_until_told("began")

    study.open("go")

    assert "2 succeeded" in study.finish(waiting, code=1).stdout
    assert study.told("began") == ["1", "2", "3"]
    wait_until(lambda: not is_alive(process_of(screen)))
    assert "seed=3 failed" in (study.root / ".cloudrl/_driving/train.log").read_text()
    assert "seed=3 failed" in study.run("logs", "--controller").stdout
    study.run("submit", "--seeds", "2", "--detach")
    assert len(study.json("wait")["runs"]) == 2


def test_the_live_page_shows_the_log_of_a_controller_and_its_death(study):
    study.script(GATED)
    process = process_of(study.run("submit", "--detach").stderr)
    wait_until(lambda: "running" in cloudrl.logs(controller=True)["controller"])
    os.kill(process, signal.SIGKILL)
    wait_until(lambda: not is_alive(process))

    with cloudrl.view(browser=False) as viewer:
        head = shown(viewer.url, "head", "has died or fallen silent")

    assert "seed=1 running" in head


def test_rm_takes_what_a_controller_stored(study):
    study.script("pass")
    study.run("submit", "--detach")
    assert "train: 1 succeeded" in study.run("logs", "--controller", "--follow").stdout

    study.run("rm", "train", "--yes")

    assert not (study.root / ".cloudrl/study/train").exists()


def test_refusals_and_questions_come_to_the_terminal(study):
    study.script("pass")
    assert (
        "There is no other.py"
        in study.run("submit", "--detach", "--", "python", "other.py", code=2).stderr
    )
    study.run("submit")
    study.script("tell('began')")

    assert "this has changed" in study.answer("reset", "submit", "--detach")

    study.run("wait")
    assert len(study.told("began")) == 1


def test_wait_covers_an_experiment_whose_turn_is_to_come(study):
    study.script(GATED)
    files = [
        study.write(f"{name}.yaml", f"name: {name}\ncommand: python train.py\n") for name in "ab"
    ]
    assert cloudrl.submit(files, detach=True).detached
    waiting = study.start("wait", "b")
    study.wait_until_told("began")

    study.open("go")

    assert "b: 1 succeeded" in study.finish(waiting).stdout


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_a_detached_command_that_is_stopped_fails_the_wait(study, how):
    study.script(GATED)
    process = process_of(study.run("submit", "--detach", "--seeds", "2").stderr)
    study.wait_until_told("began")

    if how == "cancel":
        study.run("cancel", "train")
    else:
        os.kill(process, signal.SIGKILL)

    study.run("wait", code=1)
    assert not is_alive(process)


@pytest.mark.long
def test_wait_follows_a_search_to_its_pick(study):
    study.script("wait_for('go'); log(step=1, score=-abs(float(sys.argv[2]) - 0.5) + seed / 1e6)")
    flags = ("--budget", "10", "--confirm", "2", "--set", "x=uniform(0,1)", "--metric", "score")
    assert study.json("tune", "--detach", "--no-prune", *flags)["detached"]
    study.open("go")

    search = study.json("wait", "train-tune")

    assert len(search["best"]["seeds"]) == 2


def test_wait_counts_only_the_trials_that_a_cancelled_search_began(study):
    study.script(GATED)
    cloudrl.tune(grid={"x": "uniform(0,1)"}, budget=10, parallel=1, detach=True)
    cloudrl.cancel("train-tune")

    search = cloudrl.wait("train-tune")

    assert (search.succeeded, search.trials) == (False, 1)


def test_a_detached_evaluation_goes_on_with_a_secret_that_was_typed_into_it(study):
    study.script("Path('model.pt').write_text('weights')")
    study.run("submit", "--seeds", "1")
    study.write("test.py", "import os, sys; sys.exit(os.environ['HF_TOKEN'] != 'hf_q7Zx' * 4)")
    flags = ("--detach", "--checkpoint", "model.pt", "--env", f"HF_TOKEN={'hf_q7Zx' * 4}")

    study.run("evaluate", "train", *flags, "--", "python", "test.py")

    assert "1 succeeded" in study.run("wait", "train-eval").stdout
    stored = (path.read_bytes() for path in study.root.glob(".cloudrl/**/*.json"))
    assert not any(b"hf_q7Zx" in text for text in stored)


@pytest.mark.long
def test_every_lease_is_renewed_in_the_foreground_and_detached(study):
    study.script(GATED)
    study.run("submit", "--detach", "--name", "a", "--cpus", "0.1")
    foreground = study.start("submit", "--name", "b", "--cpus", "0.1")
    study.wait_until_told("began", 2)
    files = [*study.root.rglob("*.lease.json"), *study.root.rglob("lives/*.json")]
    before = {file: file.read_text() for file in files}

    wait_until(lambda: all(file.read_text() != before[file] for file in files), timeout=120)

    assert len(files) == 3
    study.open("go")
    study.finish(foreground)
