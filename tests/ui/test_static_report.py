"""The report that gets sent to someone: what it opens with, and what it leaves out."""

import html
import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from cloudrl.analysis.conclusion import answer, question
from cloudrl.core.records import Settings
from cloudrl.ui.static_report import static_report
from tests.analysis.made_up import STEPS, group, reported


def levels(*means, seeds=5, **params):
    return [
        run for n, mean in enumerate(means) for run in group(STEPS, mean, seeds, lr=n, **params)
    ]


def failed(run, cause):
    status = replace(run.status, state="failed", cause=cause, id=f"lost{run.status.seed}")
    return replace(run, status=status, points=None, left_out="failed (exit 1)", failed=True)


def on_tasks(first, second):
    return levels(*first, env="A") + levels(*second, env="B")


@pytest.mark.parametrize(
    ("runs", "settings", "asked", "answered"),
    [
        (levels(1, 9), {}, "Which lr gives the highest return?", "lr=1 is better."),
        (levels(1, 9, 5), {"mode": "min"}, "the lowest return?", "lr=0 is best."),
        (levels(1, 9, 9.001), {}, "", "lr=2 has the best mean, but is shown to beat only 1 of 2"),
        (levels(1, 9, 8), {"baseline": "lr=0"}, "", "lr=1 and lr=2 are shown to beat the baseline"),
        (levels(1, 1.001), {}, "", "It is too close to call."),
        (levels(1, 9, seeds=2), {}, "", "There is no verdict."),
        (levels(3), {}, "What return does e reach?", "3.02, as the mean of 5 seeds, with a 95%"),
        (on_tasks((1, 9), (2, 7)), {}, "across 2 tasks?", "lr=1 is better across tasks."),
        (on_tasks((1, 9), (7, 2)), {}, "", "It is too close to call across tasks."),
        (on_tasks((1,), (7,)), {}, "reach across 2 tasks?", "nothing is compared"),
        (levels(1, 9) + [failed(run, "x") for run in levels(0, 0, 0)[10:]], {}, "", "only 1 of 2"),
        ([failed(run, "x") for run in levels(1, 9)], {}, "Which lr", "no run has a score"),
    ],
)
def test_it_opens_with_the_question_and_the_answer(runs, settings, asked, answered):
    report = reported(runs, **settings)

    text = html.unescape(static_report(report).partition("</style>")[2])

    assert asked in question(report)
    assert answered in answer(report)
    opening = re.sub("<.*?>", "", text.partition("<figure")[0])
    assert opening.index(question(report)) < opening.index(answer(report))
    assert all(("taken to be" in note) != (note in opening) for note in report.warnings)


@pytest.mark.parametrize(
    ("origins", "said"),
    [
        ([("a" * 40, [])], "· commit aaaaaaaaaa</p>"),
        ([("a" * 40, ["t.py"])], "· commit aaaaaaaaaa, with uncommitted edits</p>"),
        ([("a", []), ("b", ["t.py"])], "commits a and b, with uncommitted edits in some runs"),
        ([("a", None), (None, None)], "perhaps with uncommitted edits; some runs have no commit"),
        ([(None, None)], "no commit was recorded"),
    ],
)
def test_it_carries_its_date_and_the_commits_of_its_runs(origins, said):
    settings = [Settings(commit=commit, uncommitted=edits) for commit, edits in origins]
    runs = [replace(r, settings=settings[n % len(settings)]) for n, r in enumerate(levels(1, 9))]
    before = date.today()

    header = static_report(reported(runs)).partition("</header>")[0]

    assert said in header
    assert before <= date.fromisoformat(re.search("<time>(.*)</time>", header)[1]) <= date.today()


def test_failures_come_last_by_cause_and_no_local_folder_is_named():
    settings = Settings(root="/srv/ann/rl", env={"DATA": "/scratch/ann/set"})
    runs = levels(1, 9, seeds=8, model=f"{Path.home()}/m.pt", config="/srv/ann/rl/c.yaml")
    runs = [replace(run, settings=settings) for run in runs]
    causes = ["KeyError: 'obs'", *["OSError: no /scratch/ann/set/a.npz in /srv/ann/rl/x"] * 2]
    runs[:3] = map(failed, runs, causes)

    text = html.unescape(static_report(reported(runs)))

    body, _, end = text.partition('id="lost"')
    assert "3 of 8 of lr=0" in body.partition("<figure")[0]
    assert "lost1" not in body
    assert re.search(r"(?s)2 runs:.*a.npz in ./x.*lost1.*lost2.*1 run:.*KeyError.*lost0", end)
    assert "/ann" not in text
    assert f"{Path.home()}/" not in text


@pytest.mark.parametrize("key", ["data", "dataset"], ids=["in labels", "as tasks"])
@pytest.mark.parametrize("folder", ["/scratch/ann", "s3://lab-of-ann"])
def test_paths_that_are_compared_keep_only_what_tells_them_apart(key, folder):
    runs = [r for name in "ab" for r in group(STEPS[:12], 1, 5, **{key: f"{folder}/{name}/train"})]
    runs[0] = failed(runs[0], f"OSError: {folder}/of/ann/x.npz")

    text = static_report(reported(runs)).partition("</style>")[2]

    assert "common final stretch" in text  # a remark, which names the tasks
    assert "folder-1/a/train" in text
    assert "folder-1/b/train" in text
    assert not re.search(r"\bann\b", text)
    assert "`" not in text
