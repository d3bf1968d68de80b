"""A job's own command, started by hand with Batch's variables."""

import os
import subprocess

import pytest

from tests.testbed.environment import JOB_KEY
from tests.testbed.tools import require


@pytest.fixture
def start_job(study, batch, tmp_path):
    def start_job(path, **variables):
        command = batch.sent("RegisterJobDefinition")[0]["containerProperties"]["command"]
        (job,) = batch.sent("SubmitJob")[-1]["containerOverrides"]["environment"]
        env = {**os.environ, job["name"]: job["value"], "AWS_BATCH_JOB_ID": "job", **variables}
        env["AWS_ACCESS_KEY_ID"] = JOB_KEY
        command = ["/bin/sh", *command[1:]]
        return subprocess.run(command, cwd=tmp_path, env=env | {"PATH": path}, capture_output=True)

    return start_job


def test_the_runner_works_on_python_3_8_without_boto3(study, start_job, tmp_path):
    python = require("python3.8", "run .ci/install-tools", architectures=["x86_64"])
    subprocess.run([python, "-m", "venv", tmp_path / "old"], check=True)
    study.script("log(step=1, minor=sys.version_info.minor, seed=seed)")
    study.run("submit", "--queue", "cpu", "--seeds", "2", "--stop", "minor > 99")

    result = start_job(str(tmp_path / "old/bin"), AWS_BATCH_JOB_ARRAY_INDEX="1")

    assert result.returncode == 0, result.stderr
    run = study.json("status")["runs"][1]
    assert (run["state"], run["metrics"]) == ("succeeded", {"minor": 8, "seed": 2})


def test_a_job_past_the_first_array_makes_its_own_run(study, start_job):
    study.script("tell('seed', seed)")
    study.run("submit", "--queue", "cpu", "--seeds", "10002")

    start_job(os.environ["PATH"], AWS_BATCH_JOB_ARRAY_INDEX="1")

    assert study.told("seed") == ["10002"]


def test_an_image_without_python_is_told_so(study, start_job):
    study.script("pass")
    study.run("submit", "--queue", "cpu")

    result = start_job(path="/nowhere")

    assert (result.returncode, b"no Python 3.8" in result.stderr) == (127, True)
