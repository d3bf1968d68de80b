"""What `cloudrl view` serves, and to whom."""

import json
import re
import signal
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import cloudrl
from cloudrl.analysis import verdict_text as verdicts
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.locate import Locator
from cloudrl.ui import charts
from cloudrl.ui.live import follower, watcher
from cloudrl.ui.live.dashboard_state import code
from tests.studies import write_gated_study
from tests.testbed.waiting import wait_until
from tests.ui.live.client import get, parts, run_names, shown

pytestmark = pytest.mark.slow


def test_the_command_serves_only_its_token_and_host_and_writes_nothing(study, monkeypatch):
    study.script("log(step=1, episodic_return=seed)")
    cloudrl.submit(seeds=1)
    for closed in study.root.glob(".cloudrl/**/closed.json"):
        closed.unlink()  # which any other command would write again
    browser = study.write("browser", f"#!/bin/sh\necho $1 >> {study.root.parent}/board/opened\n")
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    before = {path: path.stat().st_mtime_ns for path in study.root.rglob("*")}

    process = study.start("view")
    url = process.stdout.readline().strip()

    root, token, _ = url.rsplit("/", 2)
    listening = [c.laddr for c in psutil.Process(process.pid).net_connections() if not c.raddr]
    assert listening == [("127.0.0.1", urlsplit(url).port)]
    assert "<td>1</td>" in shown(url, "verdicts", "<table")
    assert get(url, Host="localhost:9000").status == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", ""):
        assert get(url, Host=host).status == 403
    for path in ("/", "/parts", f"/{token[:-1]}/", f"/{token}x/parts"):
        assert (get(root + path).status, token.encode() in get(root + path).body) == (403, False)
    assert get(url, "POST").status == 501
    assert get(f"{url}../cloudrl.yaml").status == 404
    assert get(f"{url}parts?smooth=much").body.startswith(b"smooth: ")
    (opened,) = study.wait_until_told("opened")
    assert token not in opened
    assert get(opened).getheader("Location") == f"/{token}/"
    assert get(opened).status == 403
    with pytest.raises(cloudrl.Refused, match="is in use"):
        cloudrl.view(port=urlsplit(url).port, browser=False)
    with cloudrl.view(browser=False) as other:
        assert token not in other.url

    process.send_signal(signal.SIGINT)
    assert study.finish(process).stderr == ""
    assert {path: path.stat().st_mtime_ns for path in study.root.rglob("*")} == before


def test_verdicts_are_the_reports_and_the_table_sorts_and_filters(study, serve):
    study.write(
        "train.sh",
        """
        test "$6$4$2" = 510B && { echo "no such GPU"; exit 3; }
        echo "{\\"step\\": 1, \\"return\\": $(($4 + $6))}" > metrics.jsonl
        """,
    )
    cloudrl.submit(command="sh train.sh", grid={"env-id": ["A", "B"], "level": [10, 90]}, seeds=5)
    report, url = cloudrl.report(), serve()
    by_name = {f"{run.experiment}.{run.status.id}": run for run in report.runs}

    def listed(**choices):
        return [by_name[name].score for name in run_names(url, **choices)]

    text = re.sub("</?(span|code).*?>", "", shown(url, "verdicts", "<table"))
    sentences = [*verdicts.verdicts(report, "A"), *verdicts.verdicts(report, "B")]
    assert "level=90 beats level=10" in sentences[0]
    for sentence in (*sentences, *verdicts.improvements(report)):
        assert sentence.replace("`", "") in text
    assert shown(url, "curves").count("<figure") == 2
    assert shown(url, "curves", task="B").count("<figure") == 1
    assert listed(filter="task=B level=1e1", sort="-score") == [14, 13, 12, 11, None]
    assert listed(filter="env-id=B level<50", sort="score") == [11, 12, 13, 14, None]
    assert listed(filter="seed=1 score>50") == [91, 91]
    assert listed(filter="-succeeded") == listed(filter="failed") == [None]
    assert len(listed(rows=3)) == 3
    (failed,) = run_names(url, filter="failed")
    assert "no such GPU" in shown(url, "run", "failed: ", run=failed)
    have = " ".join(tag for tag, _ in parts(url).values())
    assert parts(url, have=have) == {}
    ((_, lines),) = parts(url, have=have, filter="seed=1").values()
    assert [line for line in lines if isinstance(line, str)] == ["  4 of 20 runs."]

    cloudrl.rm(report.runs[0].experiment, "level=10", confirm=lambda question: True)
    wait_until(lambda: len(run_names(url)) == 10)


def test_from_a_bucket_only_what_is_new_is_fetched(study, aws, stack, serve, monkeypatch):
    monkeypatch.setattr(follower, "_PAUSE_IN_BUCKET", 0.1)
    study.script("""
        print("first\\r\\x1b[32msecond\\x1b[0m")
        Path("clip.mp4").write_text("0123456789")
        log(step=1, episodic_return=seed)
    """)
    store = f"s3://{stack.bucket}"
    (first,) = cloudrl.submit(seeds=1, store=store).runs
    before, url = len(aws.requests()), serve()
    shown(url, "verdicts", "<table")
    (run,) = run_names(url)

    assert ">second</pre>" in shown(url, "run", run=run)
    assert get(f"{url}file?run={run}&name={code('clip.mp4')}", Range="bytes=2-4").body == b"234"
    assert {each.operation for each in aws.requests()[before:]} <= {"GetObject", "ListObjectsV2"}

    before = len(aws.requests())
    cloudrl.submit(seeds=2, store=store)
    shown(url, "verdicts", "<td>1.5</td>")
    again = [each.path for each in aws.requests()[before:] if f"runs/{first.id}" in each.path]
    assert all(path.endswith("software.json") for path in again)  # one stands for all runs'

    fault = aws.fail("ListObjectsV2", times=1000, status=403, code="AccessDenied")
    shown(url, "head", "the page may be out of date")
    aws.lift(fault)
    wait_until(lambda: "out of date" not in shown(url, "head"))


def test_no_credential_is_on_the_page(study, serve):
    study.script("print(sys.argv); log(step=1, episodic_return=seed)")
    (stored,) = cloudrl.submit(seeds=1, params={"hub-token": "madeUpTyped"}).runs
    with (Path(stored.path).parent / "1/log.txt").open("a") as log:  # as an earlier release would
        log.write("HF_TOKEN=madeUpStored\n")
    (run,) = run_names(url := serve())

    assert "HF_TOKEN=***" in shown(url, "run", run=run)
    assert "madeUp" not in json.dumps(parts(url, run=run))


def test_an_archive_is_shown_beside_todays_runs(study, serve):
    study.write("train.sh", 'echo \'{"step": 1, "loss": 1}\' > metrics.jsonl')
    settings = {"name": "train", "command": "sh train.sh", "seeds": 1}
    cloudrl.submit(**settings)
    cloudrl.submit(**settings, reset=True)
    url = serve("train", "train@1")

    assert "--metric" in shown(url, "verdicts", "No metric looks like a return")
    assert re.findall("<desc>(.*)</desc>", shown(url, "curves")) == ["train@1", "train"]


def test_odd_values_are_drawn_and_a_run_says_why_it_has_no_score(study, serve, monkeypatch):
    study.script("""
        for step in (1, 2):
            score = float("nan") if seed == 2 else step
            log(step=step, episodic_return=score, decayed=5e-324 * (step - 1))
        if seed == 3:
            raise RuntimeError("no simulator")
    """)
    cloudrl.submit(seeds=3)
    url = serve()

    shown(url, "runs", "RuntimeError: no simulator")
    shown(url, "runs", "no score: its episodic_return diverged")
    (diverged,) = run_names(url, filter="diverged")
    assert "diverged" in shown(url, "run", run=diverged)
    assert len(run_names(url, filter="runtimeerror")) == 1
    for log in (0, 1):
        assert "<polyline" in shown(url, "others", log=log)

    monkeypatch.setattr(charts.Axis, "ticks", lambda *_: 1 / 0)
    assert "cannot be shown: ZeroDivisionError" in shown(url, "curves", smooth=0.1)
    assert len(run_names(url, smooth=0.1)) == 3


def test_a_run_that_is_removed_and_submitted_again_between_readings_is_new(study, monkeypatch):
    study.script('log(step=1, episodic_return=float(os.environ["LEVEL"]))')
    monkeypatch.setenv("LEVEL", "1")
    cloudrl.submit(seeds=1)
    watching = watcher.Watcher([Locator().open(None)], lambda _: (ReportSettings(), ()))
    watching.update()
    cloudrl.rm("train", confirm=lambda question: True)
    monkeypatch.setenv("LEVEL", "2")
    cloudrl.submit(seeds=1)

    watching.update()

    (run,) = watching.dashboard.runs.values()
    assert run.status.metrics == {"episodic_return": 2}
    assert list(watching.dashboard.results.scores.values()) == [2]
    watching.close()


def test_an_edit_of_the_project_withholds_the_verdict(study, serve):
    study.script("log(step=1, reward=100 * float(sys.argv[2]) + seed)")
    cloudrl.submit(grid={"level": [1, 2]}, seeds=5)
    url, as_they_are = serve(), serve(reuse=True)
    shown(url, "verdicts", "level=2 beats level=1")

    study.script("log(step=1, reward=seed)")

    assert "level=2 beats" not in shown(url, "verdicts", "this has changed: code (train.py)")
    shown(as_they_are, "verdicts", "level=2 beats level=1")


def test_the_page_of_a_study_waits_for_its_last_stage(study, serve):
    write_gated_study(study)
    submitting = study.start("submit")
    study.wait_until_told("began")
    url = serve("paper")
    shown(url, "verdicts", "No run has succeeded yet")
    assert not any("cannot be shown" in "".join(part[1]) for part in parts(url).values())
    assert get(url).status == 200
    assert run_names(serve("paper", stage="train"))[0].startswith("paper.train.")

    study.open("go")
    study.finish(submitting)

    shown(url, "verdicts", "paper.test")
