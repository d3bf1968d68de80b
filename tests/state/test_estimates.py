from dataclasses import replace

import pytest

from cloudrl.core.records import Plan, Run, Settings
from cloudrl.state.estimates import total_steps, with_estimates
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.ui.run_text import oversized_requests, time_left
from tests.testbed.waiting import wait_until


def run(state, seconds=None, step=None, lr=1, command="train", attempts=1, **more):
    facts = (state, attempts, None, None, "", seconds, step, {}, [])
    held = state in ("pending", "running")
    return RunStatus("id", 1, {"lr": lr}, command.split(), *facts, held=held, **more)


def estimate(*runs, **settings):
    plan = Plan("plan", 0, {}, "host", None, Settings(**settings), [], [])
    views = [RunView.queued(Run(each.id, 1, each.params, each.command), plan) for each in runs]
    estimated, whole = with_estimates(runs, views)
    return [each.remaining for each in estimated if each.state == "running"], whole


GOING = run("running", 20, 1000, steps_per_second=100)
FLAGGED = replace(GOING, command=["--total-timesteps", "5e3", "--num-steps", "128"])


def rule(metric, value):
    return [{"metric": metric, "comparison": ">=", "value": value, "window": 1}]


@pytest.mark.parametrize(
    ("runs", "settings", "left"),
    [
        ([GOING], {}, None),
        ([GOING], {"timeout": 60}, None),
        ([FLAGGED], {}, 40),
        ([FLAGGED], {"timeout": 30}, 10),
        ([replace(FLAGGED, step=6000)], {}, None),
        ([GOING], {"stop": rule("global_step", 3000)}, 20),
        ([GOING], {"stop": rule("time", 50)}, 30),
        ([GOING], {"stop": rule("episodic_return", 3000)}, None),
        ([FLAGGED, run("succeeded", 999, 2000)], {}, 10),
        ([run("running", 20), run("succeeded", 50)], {}, 30),
        ([run("running", 60), run("succeeded", 50)], {}, None),
        ([run("running", 20, attempts=2), run("succeeded", 50)], {}, None),
        ([run("running", 20), run("succeeded", 50, attempts=2)], {}, None),
        ([run("running", 20), run("succeeded", 50, lr=2), run("failed", 50)], {}, None),
    ],
)
def test_a_run_has_an_estimate_only_where_there_is_a_basis(runs, settings, left):
    assert estimate(*runs, **settings) == ([left], left)


def test_waiting_runs_take_the_places_that_come_free():
    runs = [run("succeeded", 100), run("running", 90), run("running", 10), *[run("pending")] * 3]

    assert estimate(*runs) == ([10, 90], 210)
    assert estimate(*runs, is_search=True) == ([10, 90], None)


def test_an_untried_configuration_is_judged_by_the_others_only_if_they_agree():
    known, new = [run("succeeded", 100), run("running", 90)], run("pending", lr=3)
    longer = replace(new, command=["--total-timesteps=1000000"])

    assert estimate(*known, new)[1] is None
    assert estimate(*known, run("succeeded", 120, lr=2), new)[1] == 120
    assert estimate(*known, run("succeeded", 500, lr=2), new)[1] is None
    assert estimate(*known, run("succeeded", 120, lr=2), longer)[1] is None


@pytest.mark.parametrize(
    ("command", "total"),
    [
        ("ppo.py --total-timesteps 500_000 --num-steps 128", 500_000),
        ("train.py -n 1 --n-timesteps 1e6 -params n_steps=2048", 1e6),
        ("main.py max_steps=1000000", 1e6),
        ("ppo.py --num-steps 128", None),
    ],
)
def test_a_rollouts_length_is_not_taken_for_the_runs(command, total):
    assert total_steps(command.split()) == total


def test_estimates_are_rounded():
    seconds = [None, 0, 41, 100, 9000, 100_000]
    assert list(map(time_left, seconds)) == ["", "~5s", "~45s", "~2m", "~2.5h", "~28h"]


@pytest.mark.slow
def test_status_shows_the_estimate_of_a_live_run_as_one(study):
    study.script("for step in range(10**6): log(step=step, score=1); time.sleep(0.05)")
    submit = study.start("submit", "--param", "total-timesteps=1000000")
    wait_until(lambda: "running" in submit.stderr.readline())

    wait_until(lambda: "Estimated time left: ~" in study.run("status").stdout)

    status = study.json("status")
    assert 5_000 < status["remaining"] == status["runs"][0]["remaining"] < 500_000


def test_a_request_is_called_far_too_large_only_by_its_hungriest_run():
    asked = {"cpus": 8, "memory": 32768, "gpus": 1}
    used = {"peak_memory": 1500, "cpus": 1.1, "gpu": 4, "gpu_memory": 600}
    modest = run("succeeded", 100, usage=used, requested=asked)
    hungry = replace(modest, state="running", usage={"peak_memory": 9000, "cpus": 4, "gpu": 50})

    memory, cpus, gpu = oversized_requests([modest, modest])

    assert "asked for 32.0GiB of memory used at most 1.5GiB. `--memory 3GiB`" in memory
    assert "asked for 8 CPUs used at most 1.1 on average. `--cpus 2`" in cpus
    assert "used at most 4% on average, with 600MiB" in gpu
    assert oversized_requests([modest, hungry]) == []
    assert oversized_requests([modest, replace(modest, state="failed")]) == [cpus, gpu]
    assert oversized_requests([replace(modest, state="running"), replace(modest, seconds=5)]) == []
    assert oversized_requests([replace(modest, usage={"gpu_memory": 600})]) == []
