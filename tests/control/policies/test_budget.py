"""Holding runs to a limit on cost while they go. A job costs a dollar an hour."""

import json
from functools import partial

import pytest

import cloudrl
from cloudrl.core.records import AttemptReport, Claim
from cloudrl.state.locate import Locator
from tests.testbed import waiting

pytestmark = pytest.mark.long

wait_until = partial(waiting.wait_until, timeout=200)
ON_CPU = ("submit", "--queue", "cpu")
HOUR = 3600
OVERSHOOT = (2 * 15 + 30) / HOUR  # USD for each running job: two readings, and the time to stop
# The first seeds wait for SIGTERM and save. With a model, a run ends at once.
SAVES_WHEN_STOPPED = """
    def save(*_):
        Path("model").write_text("saved")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    Path("ready").write_text("")
    if not Path("model").exists() and seed < 3:
        time.sleep(3000)
"""


@pytest.fixture
def write(study, aws, stack, worker_image):
    aws.give_hosts("cpu", "c6i.large")
    aws.set_market(spot={"c6i.large": [1.0]})

    def write(script, **keys):
        study.script(script)
        keys |= {"project": "study", "command": "python train.py", "resources": {"cpus": 2}}
        study.write("cloudrl.yaml", json.dumps({"timeout": "10h", "sync_every": 2, **keys}))

    return write


def wait_for(*expected, name="train"):
    """Waits until the runs have these states and numbers of attempts, in any order."""

    def seen():
        try:
            return sorted(f"{run.state} {run.attempts}" for run in cloudrl.status(name).runs)
        except cloudrl.CloudrlError:  # it is yet to be stored
            return None

    wait_until(lambda: seen() == sorted(expected))


def spent():
    return cloudrl.status("train").spent[1]


@pytest.mark.parametrize("of_stack", [False, True])
def test_reclaimed_attempts_count_and_the_overshoot_is_bounded(
    study, aws, stack, batch, write, of_stack
):
    write("time.sleep(3000)")
    stack.config["max_cost"] = 10 if of_stack else None
    stack.publish(stack.name)
    process = study.start(*ON_CPU, "--wait", *([] if of_stack else ["--max-cost", "10"]))
    wait_for("running 1")
    aws.age_attempts(6 * HOUR)
    aws.reclaim(batch.job_ids()[0], sigterm=True)
    wait_for("running 2")

    aws.age_attempts((10 - spent()) * HOUR - 5)  # the last seconds pass by themselves

    study.finish(process, code=1)
    status = study.json("status")
    assert [(run["state"], run["attempts"]) for run in status["runs"]] == [("cancelled", 2)]
    limit = "the stack's maxCost 10" if of_stack else "--max-cost 10"
    assert f"of {limit}. `cloudrl resume train" in status["request"]["reason"]
    assert 10 - 2 / HOUR <= status["spent"][1] <= 10 + OVERSHOOT  # S3 counts whole seconds
    aws.hold()
    if of_stack:  # whose limit is on each command
        assert study.json("resume")["started"] == 1
    else:
        assert "Give a higher --max-cost" in study.json("resume", code=2)["error"]


def test_queued_runs_are_held_back_and_a_restarted_controller_stops_the_others(
    study, aws, batch, write, take_up
):
    aws.configure(slots=2)
    write(SAVES_WHEN_STOPPED, seeds=4)
    process = study.start(*ON_CPU, "--max-cost", "40", "--wait")
    wait_for("running 1", "running 1", "pending 0", "pending 0")
    wait_until(lambda: all(batch.stored(vars(run)) for run in cloudrl.status("train").runs[:2]))

    aws.age_attempts(18.5 * HOUR)
    wait_until(lambda: len(aws.requests("TerminateJob")) == 2)
    wait_for("running 1", "running 1", "cancelled 0", "cancelled 0")
    process.kill()
    process.wait()
    aws.age_attempts(1.5 * HOUR)
    first, _, _, last = take_up().runs

    assert first.reason.startswith("stopped at --max-cost 40")
    assert last.reason.startswith("held back near --max-cost 40")
    assert batch.stored(vars(first))["model"] == b"saved"
    assert "The work stopped: it has cost $40." in study.run("status").stdout
    runs = study.json("resume", "--max-cost", "50", "--wait")["runs"]
    assert [run["attempts"] for run in runs] == [2, 2, 1, 1]


def test_a_limit_that_is_raised_while_runs_go_stops_none(study, aws, write):
    aws.configure(slots=1)
    write("time.sleep(3000)", seeds=2)
    first = study.start(*ON_CPU, "--max-cost", "20", "--wait")
    wait_for("running 1", "pending 0")
    aws.age_attempts(19 * HOUR)
    wait_for("running 1", "cancelled 0")

    second = study.start("resume", "--max-cost", "30", "--wait")
    wait_for("running 1", "pending 0")
    aws.age_attempts(2 * HOUR)

    study.finish(first, code=1)
    assert study.states() == ["running", "pending"]
    aws.age_attempts(9 * HOUR)
    assert "stopped at --max-cost 30" in study.finish(second, code=1).stderr


def test_a_study_shares_one_limit_over_checkpoints_that_could_not_be_counted(study, aws, write):
    aws.configure(slots=4)
    script = """
        "--load" in sys.argv and time.sleep(3000)
        [Path(f"model_{step}_steps.pt").touch() for step in (1, 2)]
    """
    child = {"each": "first", "checkpoint": "all", "queue": "cpu"}
    child["command"] = "python train.py --load {checkpoint}"
    write(script, stages={"first": {"queue": "local"}, "one": child, "two": child})
    process = study.start("submit", "--max-cost", "20")
    wait_for("succeeded 1", *["running 1"] * 4)

    aws.age_attempts(5 * HOUR)  # so each stage has cost half of it

    said = study.finish(process, code=1)
    assert "`cloudrl resume train --max-cost HIGHER` goes on" in said.stdout + said.stderr
    status = study.json("status", "train")
    assert [run["state"] for run in status["runs"]] == ["succeeded", *["cancelled"] * 4]
    assert "of --max-cost 20" in status["request"]["reason"]
    refusal = study.json("resume", "train.two", code=2)["error"]
    assert "of --max-cost 20, so nothing new starts" in refusal


def test_a_search_takes_a_lower_limit_as_it_goes_and_no_stopped_run_for_a_result(study, aws, write):
    script = """
        if sys.argv[2] == "2" and attempt == 1:
            time.sleep(3000)
        log(step=1, episodic_return=float(sys.argv[2]))
    """
    write(script, stages={"search": {"tune": {"budget": 2, "space": {"x": [1, 2]}}, "seeds": 1}})
    first = study.start(*ON_CPU, "--max-cost", "500")
    wait_for("succeeded 1", "running 1")

    second = study.start("resume", "train", "--max-cost", "20")

    said = study.finish(first, code=1)
    assert "a later command has taken it over" in said.stdout + said.stderr
    wait_for("succeeded 1", "running 1")
    aws.age_attempts(20 * HOUR)
    said = study.finish(second, code=1)
    assert "of --max-cost 20" in said.stdout + said.stderr
    (search,) = study.json("report")["searches"]
    assert [trial["state"] for trial in search["trials"]] == ["finished", "unfinished"]
    assert search["pick"] is None
    assert "of --max-cost 20" in search["problem"]
    (found,) = study.json("resume", "train", "--max-cost", "40")["experiments"]
    assert (found["best"]["params"], len(found["runs"])) == ({"x": 2}, 2)


def test_a_stage_waits_for_a_queue_that_is_disabled_for_a_while(study, aws, stack, batch):
    study.script("wait_for('gate'); Path('model.pt').touch()")
    child = {"each": "first", "queue": "cpu", "checkpoint": "model.pt"}
    child["command"] = "python train.py --load {checkpoint}"
    stages = {"first": {"queue": "local"}, "next": child}
    study.write("cloudrl.yaml", json.dumps({"command": "python train.py", "stages": stages}))
    queue = stack.config["queues"]["cpu"]["job_queue"]
    study.run("submit", "--detach")
    batch.client.update_job_queue(jobQueue=queue, state="DISABLED")

    study.open("gate")

    (log,) = study.root.glob(".cloudrl/_driving/*.log")
    wait_until(lambda: "it is disabled" in log.read_text())
    batch.client.update_job_queue(jobQueue=queue, state="ENABLED")
    wait_until(lambda: aws.requests("SubmitJob"))
    study.run("cancel", "train")


def test_a_lost_attempt_counts_until_its_next_report_was_due(study, aws, stack):
    aws.give_hosts("cpu", "c6i.large")
    aws.set_market(spot={"c6i.large": [1.0]})
    study.script("pass")
    study.run(*ON_CPU, "--cpus", "2")
    reader = Locator(None, None, None, None).open("train")
    (view,) = reader.read().values()
    reader.records.claim(view.run, 1, Claim(view.plan.id, "job", 1, "host", 0))
    reader.records.write_report(view.run, 1, AttemptReport("running", seconds=2 * HOUR))

    aws.age_attempts(5 * HOUR)  # for three of which its job has waited again

    assert spent() == pytest.approx(2 + 60 / HOUR)


def test_resume_holds_an_earlier_commands_runs_to_the_stacks_limit(study, aws, stack, write):
    write("time.sleep(3000)")
    stack.config["max_cost"] = 10
    stack.publish(stack.name)
    assert "No controller watches" in study.run(*ON_CPU).stderr
    wait_for("running 1")
    aws.age_attempts(11 * HOUR)

    process = study.start("resume", "--wait")

    wait_for("cancelled 1")
    assert "of the stack's maxCost 10" in "".join(process.communicate())
