"""The live page's table of runs: its columns, order, filter and failures."""

import re

import pytest
from playwright.sync_api import expect

import cloudrl
from tests.ui.live.client import MARKUP, shown

pytestmark = pytest.mark.slow


def table(url, **choices):
    """Returns the rows, each with its cells by their headings, and the notes on the filter."""
    text = shown(url, "runs", "score</button>", **choices)
    headings = re.findall(r"<button data-sort[^>]*>(.*?)</button>", text)
    rows = (re.findall(r"<td.*?</td>", row) for row in text.split("<tr id")[1:])
    cells = [[re.sub("<.*?>", "", cell) for cell in row] for row in rows]
    notes = re.search('role="status">(.*?)</div>', text)[1]
    return [dict(zip(headings, row, strict=True)) for row in cells], notes


def test_it_has_the_parameters_that_vary_and_sorts_and_filters_by_them(study, serve):
    study.write("train.sh", 'echo "{\\"step\\": 1, \\"return\\": $CLOUDRL_SEED}" > metrics.jsonl')
    sizes = [1000, "auto", 200, 1e-5, "layer10", "layer9"]
    cloudrl.submit(name="a", command="sh train.sh --gamma 0.9", grid={"size": sizes}, seeds=1)
    other = {"grid": {"score": ["a b", [64, 64]]}, "params": {"state": "pixels"}, "seeds": [2, 3]}
    cloudrl.submit(name="b", command="sh train.sh --gamma 0.9", **other)
    url = serve("a", "b")
    shown(url, "runs", "run.score")

    def column(name, **choices):
        return [row[name] for row in table(url, **choices)[0]]

    own, varied = (
        ["run", "run.state", "run.score", "seed"],
        ["experiment", "size", "state", "score"],
    )
    assert list(table(url)[0][0])[:9] == [*own, *varied, "latest"]
    rising = ["1e-05", "200", "1000", "auto", "layer9", "layer10"]
    assert column("size", sort="size") == [*rising, "", "", "", ""]
    assert column("size", sort="-size") == [*rising[::-1], "", "", "", ""]
    assert column("run.score", sort="-run.score", rows=3) == ["3", "3", "2"]
    for words, seeds in {
        "size=0.00001": "1",
        "size > 100": "11",
        "size>100 size<500": "1",
        "size=200 size=auto": "11",
        "score=[64, 64],seed=3": "3",
        "score='a b' -seed=2": "3",
        "state=pixels succeeded run.score>2": "33",
        "gamma=0.9 -pruned -experiment=a return<3": "22",
        "LAYER": "11",
        "seed != 1 seed!=2": "33",
    }.items():
        rows, notes = table(url, filter=words)
        assert ("".join(row["seed"] for row in rows), notes) == (seeds, ""), words
    for words, why in {
        "-sise=200": "there is no key 'sise'. Did you mean 'size'?",
        "seed=7": "The values of seed are 1, 2, 3.",
        "seed=1,2": "write both, as in seed=1 seed=2",
        "seed>many": "> takes a number",
        "score>2": "The run's own is run.score.",
        "failed seed=3": "No run's state is failed.",
        "size=200 seed=3": "size=200 fits 1, seed=3 fits 2",
        "score='a": "A quote",
    }.items():
        rows, notes = table(url, filter=words)
        assert (rows, why in notes) == ([], True), notes


def test_failures_are_not_blamed_on_a_value_that_most_runs_have(study, serve):
    study.write("train.sh", 'test "$2" -lt 4')
    cloudrl.submit(command="sh train.sh", grid={"size": [1, 2, 3, 4, 5]}, seeds=1)
    cloudrl.submit(command="sh train.sh", grid={"size": [1]}, seeds=2)

    assert "all with" not in shown(serve(), "failures", "2 runs")


def test_a_click_on_a_cause_shows_its_runs(study, serve, page):
    study.script(f"""
        log(step=1, episodic_return=500 - 100 * seed)
        if sys.argv[2] == "0.1":
            raise ValueError(f"{{seed}} of " + {MARKUP!r})
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    cloudrl.submit(grid={"learning-rate": [0.001, 0.1]}, seeds=2)
    page.goto(serve())
    rows, causes = page.locator("tr[data-run]"), page.locator(".failure")
    words = page.get_by_label("Filter the runs")

    expect(causes).to_contain_text([f"ValueError: … of {MARKUP}", "SIGKILL"])
    expect(causes.first).to_contain_text("all with learning-rate=0.1")
    causes.first.click()
    expect(rows).to_contain_text(["ValueError: 1 of", "ValueError: 2 of"])
    expect(rows).to_have_count(2)
    causes.first.click()
    expect(rows).to_have_count(4)

    words.fill("lr=0.001")
    expect(page.locator("#unmatched")).to_contain_text("Did you mean 'learning-rate'?")
    words.fill("failed seed=1")
    expect(rows).to_have_text([re.compile("ValueError: 1 of")])
    words.fill("score>300")
    expect(rows).to_have_text([re.compile("succeeded")])
    words.fill("")
    for first in ("0.001", "0.1"):
        page.locator(".runs").get_by_role("button", name="learning-rate").click()
        expect(page.locator("th[aria-sort]")).to_have_text("learning-rate")
        expect(rows.first.locator(".of-parameter")).to_have_text(first)
