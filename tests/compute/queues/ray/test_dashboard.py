"""The CLI's side, against a dashboard that takes jobs and runs none."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cloudrl.compute.queues.bundle import bootstrap_text
from cloudrl.compute.queues.ray.cluster.task import run_on_node

pytestmark = pytest.mark.slow


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if token := self.headers["Authorization"]:  # as Ray does when its authentication is off
            return self.reply(401, f"No use for {token}")
        node = {"state": "ALIVE", "resources_total": {"CPU": 2.0, "memory": 2.0**31}}
        status = f"Active:\n 1 {self.server.node_type}\nPending:\n (no pending nodes)"
        answers = {
            "/api/version": {"ray_version": "2.61.0"},
            "/api/v0/nodes": {"data": {"result": {"result": [node]}}},
            "/api/cluster_status": {"data": {"clusterStatus": status}},
            **{f"/api/jobs/{name}": job for name, job in self.server.jobs.items()},
        }
        answer = answers.get(self.path.partition("?")[0])
        return self.reply(200 if answer else 404, answer)

    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_busy:
            return self.reply(500, "No available agent")
        self.server.jobs[job["submission_id"]] = job | {"status": "PENDING"}
        return self.reply(200, job)

    def reply(self, status, answer):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def dashboard(study, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.jobs, server.node_type, server.is_busy = {}, "node_1f", False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{server.server_port}")
        study.script("")
        study.write("cloudrl.yaml", "project: study\ncommand: python train.py\nqueue: ray\n")
        yield server
        server.shutdown()


def let_minutes_pass(study):
    (path,) = study.root.glob(".cloudrl/study/train/submissions/*/plan.json")
    plan = json.loads(path.read_text())
    path.write_text(json.dumps(plan | {"created": plan["created"] - 300}))


def test_a_dry_run_shows_the_request_and_changes_nothing(dashboard, study):
    flags = ("--name", "mine", "--secret", "NOT_SET_HERE", "--dry-run")

    (request,) = (answer := study.json("submit", *flags))["requests"]

    assert "mine" in request["request"]["runtime_env"]["env_vars"]["CLOUDRL_JOB"]
    assert "mine" not in request["request"]["entrypoint"]
    assert answer["quotes"] == []
    assert not dashboard.jobs
    assert not (study.root / ".cloudrl").exists()


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--max-cost 5", "The cost is unknown"),
        ("--gpus 0.5", "no node has 1 CPUs, 0.5 GPUs (they have 2 CPUs, 2 GiB)"),
        ("--memory 3GiB", "no node has 1 CPUs, 3 GiB"),
        ("--cpus 0.00001", "no share of a CPU"),
        ("--no-code", "Leave out --no-code"),
        ("--fail-fast", "only on this machine"),
    ],
)
def test_refusals(dashboard, study, flags, error):
    assert error in study.json("submit", *flags.split(), code=2)["error"]
    assert not dashboard.jobs


def test_a_refused_token_gets_the_dashboards_words_and_the_fix(dashboard, study, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2")

    error = study.json("submit", code=2)["error"]

    assert 'HTTP 401: "No use for Bearer ***"' in error
    assert "RAY_AUTH_MODE=disabled" in error
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert study.json("submit")["started"] == 1


def test_an_autoscaler_may_bring_a_node_that_fits(dashboard, study):
    dashboard.node_type = "ray.head.default"

    assert "wait 30 minutes for the autoscaler" in study.run("submit", "--gpus", "1").stderr
    assert len(dashboard.jobs) == 1


def test_a_job_that_ray_did_not_take_can_be_submitted_again(dashboard, study):
    dashboard.is_busy = True
    assert "No available agent" in study.run("submit", code=1).stderr
    dashboard.is_busy = False

    assert study.json("submit")["started"] == 1
    assert study.json("submit")["started"] == 0


@pytest.mark.parametrize(
    ("end", "state", "reason"),
    [
        ({"status": "STOPPED"}, "cancelled", "stopped in Ray"),
        ({"status": "FAILED", "message": "Job supervisor died"}, "interrupted", "supervisor"),
        (
            {"status": "FAILED", "message": "cloudrl: no Python has Ray", "driver_exit_code": 127},
            "failed",
            "no Python has Ray",
        ),
    ],
)
def test_a_job_that_ends_early(dashboard, study, end, state, reason):
    study.run("submit")
    (job,) = dashboard.jobs.values()
    job.update(end)

    (run,) = study.json("status")["runs"]

    assert run["state"] == state
    assert reason in run["reason"]


def test_a_restarted_cluster(dashboard, study):
    study.run("submit")
    dashboard.jobs.clear()
    let_minutes_pass(study)

    assert study.states() == ["interrupted"]
    assert study.json("resume")["started"] == 1


def test_runs_on_a_silent_cluster_are_held_until_they_are_cancelled(dashboard, study):
    study.run("submit")
    dashboard.shutdown()
    dashboard.server_close()
    let_minutes_pass(study)

    assert "`cloudrl cancel train` frees them" in study.run("status").stderr
    assert "No Ray dashboard answers" in study.run("doctor", code=1).stdout
    study.run("cancel", "train")
    assert study.json("submit", "--queue", "local")["runs"][0]["state"] == "succeeded"


def test_a_typed_credential_reaches_a_node_and_not_rays_record(dashboard, study):
    study.script("tell('given', os.environ['HUB_TOKEN'])")
    study.run("submit", "--queue", "ray", "--env", "HUB_TOKEN=madeUpHubToken")
    (request,) = dashboard.jobs.values()
    job = json.loads(request["runtime_env"]["env_vars"]["CLOUDRL_JOB"])
    del job["entry"]  # as the driver does for each task

    code, _ = run_on_node(bootstrap_text(), json.dumps(job))

    assert (code, study.told("given")) == (0, ["madeUpHubToken"])
    assert "madeUp" not in json.dumps(request)
    assert study.states() == ["succeeded"]
    assert not list(study.root.rglob("sealed"))
