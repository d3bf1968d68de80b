"""The live page's charts, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

import cloudrl
from tests.ui.live.client import MARKUP, shown

pytestmark = pytest.mark.slow


def place(chart, step, pixel=60):
    """Gives the place in the window of a step, at a height in the chart's own pixels."""
    low, high, start, end = map(float, chart.get_attribute("data-x").split())
    box = chart.bounding_box()
    return box["x"] + start + (step - low) / (high - low) * (end - start), box["y"] + pixel


def zoom(page, chart, first, last):
    before, start, end = chart.get_attribute("data-x"), place(chart, first), place(chart, last)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()
    expect(chart).not_to_have_attribute("data-x", before)


def test_metrics_are_searched_and_shown_together_on_each_task(study, serve, page):
    names = [MARKUP, "two\nlines", "", *(f"info/policy {n}/loss" for n in range(100))]
    study.script(f"""
        length = 100 if sys.argv[2] == "short" else 1_000_000
        for n in range(1, 4):
            log(step=n * length, episodic_return=-(10.0**n), **dict.fromkeys({names!r}, n))
    """)
    cloudrl.submit(seeds=1, grid={"env": ["short", "long"]})
    page.goto(serve())
    curves, search = page.locator("[data-part=curves]"), page.get_by_label("Search the metrics")
    short, long = (curves.locator("svg").nth(n) for n in (0, 1))

    page.get_by_label("Log scale").check()
    expect(short.locator("[text-anchor=end]")).to_contain_text(["-1000", "-100", "-10"])
    heights = [
        float(p.split(",")[1]) for p in short.locator(".mean").get_attribute("points").split()
    ]
    assert heights[1] - heights[0] == pytest.approx(heights[2] - heights[1], abs=0.2)
    assert heights[1] > heights[0]
    zoom(page, long, 1_500_000, 2_500_000)
    assert short.get_attribute("data-x").startswith("100.0 300.0 ")
    page.mouse.move(*place(short, 220))
    expect(page.locator("#tip td")).to_contain_text(["-100", "logged at step 200"])

    search.fill("LOSS 42")
    expect(page.locator("#matches")).to_have_text("1 of 104 metrics match.")
    page.locator("[data-part=others]").get_by_role("button", name="info/policy 42/loss").click()
    search.fill("")
    for name in (MARKUP, "two lines", "(no name)"):
        page.get_by_label(name).check()
    expect(curves.locator("svg")).to_have_count(10)
    page.reload()

    picked = ["episodic_return", "info/policy 42/loss", MARKUP, "two\nlines", "(no name)"]
    expect(curves.locator("h2")).to_have_text(picked)
    expect(curves.get_by_text("Zoom out")).to_have_count(5)
    curves.get_by_text("Zoom out").first.click()
    curves.get_by_role("button", name="short").first.click()
    expect(curves.locator("figcaption")).to_have_text(picked)
    assert "zoom" not in page.url
    assert page.locator("img").count() == 0


@pytest.mark.long
def test_a_spike_a_collapse_and_a_gap_show_and_a_zoom_ends_at_the_point(study, serve, page):
    study.script("""
        import json, random
        odd = {61_234: 5000.125} if seed == 1 else {80_000: 0}
        odd |= dict.fromkeys(range(30_000, 30_020), float("nan")) if seed == 1 else {}
        noise = random.Random(seed)
        with open("metrics.jsonl", "w") as file:
            for step in range(100_000):
                value = odd.get(step, noise.gauss(300, 10))
                print(json.dumps({"step": step, "episodic_return": value}), file=file)
    """)
    cloudrl.submit(seeds=2)
    page.goto(serve())
    chart, tip = page.locator("[data-part=curves] svg"), page.locator("#tip")

    expect(chart.locator(".spike")).to_have_count(2)
    expect(chart.locator(".beyond")).to_have_text(["↑ 5000.1", "↓ 0"])
    assert chart.locator(".gap").bounding_box()["x"] == pytest.approx(place(chart, 30e3)[0], abs=9)
    page.mouse.move(*place(chart, 10_000))
    expect(tip).to_contain_text(re.compile(r"mean of [\d,]{3,} points near step"))
    page.mouse.move(*place(chart, 61_234, 10))
    expect(tip.locator(".single")).to_contain_text(re.compile("seed 1.*5000.125one of"))

    for reach in (2000, 100, 10):
        zoom(page, chart, 61_234 - reach, 61_234 + reach)
    page.mouse.move(*place(chart, 61_234, 10))

    expect(tip.locator(".single")).to_contain_text("seed 15000.125logged at step 61,234")
    expect(tip).to_contain_text("mean of the points logged at step 61,234")
    assert 42 <= chart.locator(".dots").get_attribute("d").count("M") <= 46


def test_a_band_is_drawn_whole_and_no_stroke_repeats_it(study, serve):
    study.script("""
        for step in range(60):
            usual = 500 if seed < 4 else 100
            log(step=step, episodic_return=usual + 450 * ((seed, step) == (5, 30)))
    """)
    cloudrl.submit(seeds=5)
    url = serve()
    shown(url, "verdicts", "<td>5</td>")

    text = shown(url, "curves", "<polygon")

    rows = [row.split(",") for row in re.search('data-readings="(.*)"', text)[1].split()]
    (first, mean, high), (other, other_mean) = (
        [float(rows[0][n]) for n in (1, 3, 7)],
        [float(rows[30][n]) for n in (1, 3)],
    )
    top = float(re.search(r'<polygon points="[\d.]+,([\d.]+)', text)[1])
    assert high > 500
    assert top == pytest.approx(
        first + (high - mean) * (other - first) / (other_mean - mean), abs=2
    )
    assert 'class="spike"' not in text
    assert 'class="spike"' in shown(url, "curves", seeds="true")


def test_seeds_in_the_names_of_metrics_are_drawn_as_their_mean(study, serve):
    study.script("""
        for step in (1, 2):
            log(step=step, **{f"seed_{n}/reward": step + n for n in range(3)})
    """)
    cloudrl.submit()
    url = serve(inner_seeds="seed_{seed}/")

    assert "<td>3</td>" in shown(url, "verdicts", "<table")
    (readings,) = re.findall('data-readings="(.*)"', shown(url, "curves", "<h2>reward<"))
    assert [row.split(",")[2:4] for row in readings.split()] == [["1", "2"], ["2", "3"]]


def test_runs_with_no_task_and_a_metric_with_no_number_are_called_so(study, serve):
    study.script('for step in (1, 2): log(step=step, episodic_return=1, loss=float("nan"))')
    cloudrl.submit(name="tasks", seeds=1, grid={"env": ["A", "B"]})
    cloudrl.submit(name="plain", seeds=1)
    url = serve("tasks", "plain")

    for part in ("verdicts", "pickers", "curves"):
        assert "None" not in shown(url, part, ">(no task)<")
    assert shown(url, "curves", metric="loss").count('class="gap"') == 3
