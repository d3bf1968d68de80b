"""A search on the live page, which must agree with the terminal, the JSON and the static report."""

import html
import json
import re
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cloudrl
from cloudrl.analysis.number_text import interval, number
from tests.control.test_requests import change_lease
from tests.studies import write_study
from tests.testbed.waiting import wait_until
from tests.ui.live.client import MARKUP, run_names, shown

pytestmark = pytest.mark.slow

# Its best x is 0.7. Past the gate's number of runs, each waits.
TRAINS = r"""
    x=0 size=1
    while test $# -gt 0; do
        case $1 in --x) x=$2;; --seed) seed=$2;; --env-id) test $2 = A || size=10;; esac
        shift
    done
    echo $x >> "$BOARD/began"
    while test -e "$BOARD/held" -a $(wc -l < "$BOARD/began") -gt 2; do sleep 0.05; done
    awk "BEGIN {
        top = $size * (100 - 100 * ($x - 0.7) ^ 2 + $seed % 7 / 9)
        print \"{\\\"step\\\": 1, \\\"return\\\": \" top \", \\\"loss\\\": \" 2000 - top \"}\"
    }" > metrics.jsonl
"""
SEARCH = {"command": "sh train.sh", "name": "s", "seeds": 1, "cpus": 0.1, "parallel": 4}
TUNE = ["tune", "--name", "s", "--seeds", "1", "--set", "x=uniform(0,1)", "--cpus", "0.1"]
X = {"x": "uniform(0,1)"}


@pytest.fixture(autouse=True)
def held(study):
    study.write("train.sh", TRAINS)
    gate = study.root.parent / "board/held"
    yield gate
    gate.unlink(missing_ok=True)


def words(markup):
    return " ".join(html.unescape(re.sub(r"(?s)<style.*</style>|<[^>]+>", " ", markup)).split())


def reports(study, *arguments):
    """What `report` prints, and the words of its page."""
    printed = study.run("report", *arguments, "--html", "r.html").stdout
    return [" ".join(printed.split()), words(Path("r.html").read_text())]


@pytest.mark.parametrize(
    ("tasks", "scoring"),
    [
        ({"env-id": ["A", "B"]}, {"metric": "loss", "mode": "min"}),
        pytest.param({"env-id": ["A", "B"]}, {}, marks=pytest.mark.long),
        pytest.param({}, {"metric": "loss", "mode": "min"}, marks=pytest.mark.long),
        pytest.param({}, {}, marks=pytest.mark.long),
    ],
)
def test_every_output_gives_the_same_pick_and_scores(study, serve, page, tasks, scoring):
    search = SEARCH | scoring | {"budget": 6, "confirm": 2, "against_defaults": True}
    tuned = cloudrl.tune(grid=X | tasks, **search)
    best, defaults = tuned.best, tuned.defaults

    page.goto(serve())
    expect(page.locator("[data-part=verdicts]")).to_contain_text("Only fresh seeds")
    live = " ".join(page.locator("main").inner_text().split())
    report, status = cloudrl.report().to_json(), cloudrl.status().to_json()

    expect(page.locator(".search .verdict").first).to_contain_text(re.compile("tuned.*defaults"))
    assert set(page.locator("[data-part=legend] label").all_inner_texts()[:2]) == {
        "tuned",
        "defaults",
    }
    expect(page.locator(".warnings", has_text="Only fresh seeds")).to_have_count(0)
    fresh = f"{number(best.score)} {interval(best.ci)}" if best.ci else number(best.score)
    for text in (live, *reports(study), " ".join(study.run("status").stdout.split())):
        assert f"Pick: x={best.params['x']}" in text
        assert f"{fresh} on 2 fresh seeds ({number(best.tuning_score)} on those that" in text
        assert "normalised scores" not in text  # a second score across tasks
        assert "from its worst run" not in text
    for text in (live, *reports(study)):
        assert f"The script's defaults: {number(defaults.score)}" in text
    for each in (status, report["searches"][0]):
        assert (each["best"], each["defaults"]) == (vars(best), vars(defaults))
    assert report["trials"][0]["score"] == best.tuning_score
    # With two seeds on two tasks, the IQM lies within the spread of the tasks' own scores.
    own = [each["iqm"] for each in report["aggregates"]] or [g["mean"] for g in report["groups"]]
    assert own == pytest.approx([best.score, defaults.score], abs=0.01)
    assert best.score > defaults.score if tasks or not scoring else best.score < defaults.score
    for flags, is_rescored in (((), False), (("--score", "best"), True)):
        assert ("another way" in reports(study, *flags)[1]) == is_rescored


@pytest.mark.parametrize(
    "end",
    [
        "cancel",
        pytest.param("kill", marks=pytest.mark.long),
        pytest.param("silence", marks=pytest.mark.long),
    ],
)
def test_a_search_that_has_stopped_has_no_live_trial(study, serve, held, end):
    held.touch()
    process = study.start(*TUNE, "--budget", "9", "--parallel", "1", "--", "sh", "train.sh")
    study.wait_until_told("began", 3)
    url = serve()
    shown(url, "search", "2 finished, 1 live")

    if end == "cancel":
        cloudrl.cancel("s")
        study.finish(process, 1)
    elif end == "kill":
        process.kill()
        study.finish(process, -9)
        wait_until(lambda: "running" not in study.states())
    else:
        process.send_signal(signal.SIGSTOP)
        change_lease(study, "s", expires=time.time() - 1, awake=time.monotonic() - 999)

    live = words(shown(url, "search", "2 finished, 1 unfinished"))
    status, report = cloudrl.status(), cloudrl.report().to_json()
    assert Counter(each["state"] for each in report["trials"]) == {"finished": 2, "unfinished": 1}
    assert ("was cancelled" if end == "cancel" else "fallen silent") in status.problem
    assert report["searches"][0]["problem"] == status.problem
    for text in (live, *reports(study)):
        assert f"Leader: x={status.best.params['x']}" in text
        assert f"{number(status.best.tuning_score)} on the seeds that chose it" in text
        assert "2 finished, 1 unfinished" in text
        assert "The search stopped: " in text
        assert "Pick" not in text
    process.kill()


@pytest.mark.long
def test_resuming_one_run_of_a_cancelled_search_revives_only_its_trial(study, serve, held):
    held.touch()
    process = study.start(*TUNE, "--budget", "9", "--parallel", "2", "--", "sh", "train.sh")
    study.wait_until_told("began", 4)
    cloudrl.cancel("s")
    study.finish(process, 1)
    cancelled = [run.id for run in cloudrl.status().runs if run.state == "cancelled"]

    study.start("resume", "s", cancelled[0])
    study.wait_until_told("began", 5)

    assert "2 finished, 1 live, 1 unfinished" in shown(serve(), "search", "Budget")


@pytest.mark.long
def test_a_stage_says_whose_search_stopped_and_what_to_do(study, serve):
    study.write("mute.sh", """echo '{"step": 1, "entropy": 1}' > metrics.jsonl""")
    variants = {"A": {"command": "sh train.sh"}, "B": {"command": "sh mute.sh"}}
    stages = {"search": {"tune": {"budget": 3, "space": X}}, "train": {"pick": "search"}}
    study.write("cloudrl.yaml", json.dumps({"name": "p", "variants": variants, "stages": stages}))
    study.run("submit", code=1)

    head = shown(serve(), "head", "B: The search stopped")

    assert re.search("B: The search stopped: [^\n]*Give the command again", head)


@pytest.mark.long
def test_a_larger_budget_makes_the_pick_a_leader_again(study, serve, held):
    found = cloudrl.tune(grid=X, **SEARCH, confirm=2, budget=4)
    url = serve()

    text = words(shown(url, "search", "Budget: 4.0 of 4 runs, in 4 trials."))

    assert f"Pick: x={found.best.params['x']}" in text
    assert len(run_names(url, filter="score>0")) == 6
    held.touch()
    study.start(*TUNE, "--budget", "6", "--confirm", "2", "--", "sh", "train.sh")
    assert "Pick" not in shown(url, "search", "Leader:")
    held.unlink()
    assert "in 6 trials" in shown(url, "search", "Pick:")


@pytest.mark.long
def test_the_searches_of_a_study_agree_too(study, serve):
    write_study(study, search=True)
    parts = [part for part in cloudrl.submit().experiments if part.stage == "search"]

    url = serve("paper", stage="search")
    live = words(shown(url, "search", "Pick:"))

    assert "The search of A " in live
    assert " A, lr=0.1 " in words(shown(url, "legend"))
    for text in (live, *reports(study, "paper", "--stage", "search")):
        assert text.count("Pick: lr=0.1") == len(parts) == 2
        for part in parts:
            assert f"{number(part.best.tuning_score)} on the seeds that chose it" in text
    assert "The searches picked: A: lr=0.1 B: lr=0.1" in reports(study, "paper")[1]


@pytest.mark.long
def test_the_trials_lie_on_the_declared_axes_with_whole_labels(study, serve, page):
    study.script("""
        x = float(sys.argv[sys.argv.index("--x") + 1])
        assert x < 0.8, "too much"
        for step in range(1, 11):
            log(step=step, episodic_return=x * step)
            time.sleep(0.1)
    """)
    kinds = ["a name that is far too long for a tick", MARKUP]
    grid = {"x": "uniform(0.001,1)", "y": "loguniform(1,8)", "kind": kinds}
    cloudrl.tune(grid=grid, budget=20, seeds=1, confirm=1, cpus=0.1, parallel=4)
    trials = cloudrl.report().trials
    states = Counter(trial.state for trial in trials)

    page.goto(serve())

    expect(page.locator("[data-part=search] dt")).to_have_text(["x"])
    x, y, kind = page.locator(".scatters figure").all()
    assert x.locator("text.x").all_text_contents() == ["0.2", "0.4", "0.6", "0.8", "1"]
    assert ["log scale" in each.inner_text() for each in (x, y)] == [False, True]
    assert all(name in kind.inner_text() for name in kinds)
    for state in ("pruned", "failed"):
        assert x.locator(f".trial.{state}").count() == states[state] > 0
    rows = [
        x.locator(f".trial.{state}").first.bounding_box()["y"] for state in ("pruned", "failed")
    ]
    assert rows[1] > rows[0] + 5
    are_whole = """texts => texts.every(text => {
        const own = text.getBoundingClientRect(), all = text.closest("svg").getBoundingClientRect();
        return own.left >= all.left && own.right <= all.right;
    })"""
    assert page.locator(".scatters text").evaluate_all(are_whole)
    assert kind.locator(".caption").evaluate("it => it.scrollWidth <= it.clientWidth")
    assert "too much" in reports(study)[1].partition("Runs that failed")[2]
