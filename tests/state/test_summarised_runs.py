"""Summaries as the runner and `import` write them, through the commands that move runs about."""

import json
import zipfile
from unittest import mock

import pytest

import cloudrl
from cloudrl.core.store import metrics_summary
from cloudrl.core.store.layout import METRICS_SUMMARY
from cloudrl.core.store.metrics import MetricsParser
from cloudrl.core.store.root import Store

pytestmark = pytest.mark.slow

# Its first attempt fails after 9,000 steps, and its second goes over the last thousand again.
TRAIN = """\
import json, os, sys
is_retry = os.path.exists("metrics.jsonl")
with open("metrics.jsonl", "a") as log:
    for step in range(8000, 16_000) if is_retry else range(9000):
        print(json.dumps({"step": step, "return": step / 7 + is_retry}), file=log)
sys.exit(not is_retry)
"""


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.long)])
def store(request, study, tmp_path):
    is_bucket = request.param == "bucket"
    return f"s3://{request.getfixturevalue('stack').bucket}" if is_bucket else str(tmp_path / "s")


def summaries(store):
    return [key for key in Store(store).backend.keys("") if key.endswith(METRICS_SUMMARY)]


def scores(name, **options):
    reports = (cloudrl.report(name, score=kind, **options) for kind in ("final", "auc"))
    return [report.runs[0].score for report in reports]


def test_the_last_attempt_summarises_the_whole_run(study, store):
    study.write("train.py", TRAIN)
    study.run(
        "submit", "--name", "long", "--retries", "1", "--store", store, "--", "python", "train.py"
    )

    (key,) = summaries(store)
    assert key.endswith(f"/2/{METRICS_SUMMARY}")
    with mock.patch.object(MetricsParser, "parse", side_effect=AssertionError("a point was read")):
        cloudrl.report("long", store=store)
    found = scores("long", store=store)
    assert found[0] == pytest.approx(15_994.5 / 7 + 1)

    cloudrl.pull("long", bundle="long.zip", store=store)
    assert not any(METRICS_SUMMARY in name for name in zipfile.ZipFile("long.zip").namelist())
    assert scores("long.zip") == found
    cloudrl.rm("long", confirm=True, store=store)
    assert not summaries(store)


def test_logs_that_are_imported_again_get_a_new_summary(study, store):
    def imported(level):
        rows = (json.dumps({"step": step, "return": level}) for step in range(15_000))
        study.write("runs/1/metrics.jsonl", "\n".join(rows))
        cloudrl.import_runs("old", "runs/{seed}", store=store)
        return [key.split("/")[-2] for key in summaries(store)], scores("old", store=store)

    assert [imported(1), imported(2)] == [(["1"], [1, 1]), (["2"], [2, 2])]


# Each Python loads it, the runner too, whose summariser then does as the test says.
MISHAP = """\
import os, signal, sys, time
if "cloudrl.runner.worker" in sys.orig_argv:
    from cloudrl.core.store import metrics_summary
    metrics_summary.summaries = lambda *_: {}
"""
MISHAPS = {
    "a bug": "1 / 0",
    "a preemption": "(os.kill(os.getpid(), signal.SIGTERM), time.sleep(600))",
    "no memory": "os.kill(os.getpid(), signal.SIGKILL)",
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)
def test_a_run_has_its_outcome_whatever_befalls_its_summary(study, store, monkeypatch, mishap):
    look = "os.system('cloudrl status long --project study --json > $BOARD/status')"
    hook = study.write("../hook/sitecustomize.py", MISHAP.format(f"({look}, {mishap})"))
    monkeypatch.setenv("PYTHONPATH", str(hook.parent))
    monkeypatch.setenv("CLOUDRL_STORE", store)
    study.script("for step in range(15_000): log(step=step, loss=step / 7)")

    (run,) = json.loads(study.finish(study.start("submit", "--name", "long", "--json")).stdout)[
        "runs"
    ]

    assert (run["state"], run["attempts"], run["step"]) == ("succeeded", 1, 14_999)
    assert json.loads("".join(study.told("status")))["runs"][0]["state"] == "succeeded"
    assert not summaries(store)


def test_an_import_goes_on_without_a_summary(study, caplog):
    rows = (json.dumps({"step": step, "return": 1}) for step in range(15_000))
    study.write("runs/1/metrics.jsonl", "\n".join(rows))

    with mock.patch.object(metrics_summary, "summaries", side_effect=OSError("No space left")):
        cloudrl.import_runs("old", "runs/{seed}")

    assert "got no summary" in caplog.text
    assert scores("old") == [1, 1]
