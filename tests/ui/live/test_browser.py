"""The live page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

import cloudrl
from tests.ui.live.client import MARKUP

pytestmark = pytest.mark.slow


def test_each_control(study, serve, page):
    study.script(f"""
        print({MARKUP!r})
        for step in range(1, 101):
            level = 100 * (sys.argv[2] == "high")
            log(step=step, episodic_return=level + seed + step % 2, **{{{MARKUP!r}: 1.1**step}})
    """)
    cloudrl.submit(seeds=2, grid={"kind": ["high", MARKUP]})
    page.goto(serve())
    chart, rows = page.locator("[data-part=curves]"), page.locator("tr[data-run]")
    expect(chart.locator("polygon")).to_have_count(2)

    rough = chart.locator(".mean").first.get_attribute("points")
    page.get_by_label("Smoothing").fill("0.2")
    expect(chart.locator(".mean").first).not_to_have_attribute("points", rough)
    chart.locator("svg").hover()
    expect(page.locator("#tip tr").first).to_have_text(re.compile(r"kind=high102.*n=2smoothed"))
    page.get_by_label("Single seeds").check()
    expect(chart.locator(".seed")).to_have_count(4)
    page.get_by_label("kind=high").uncheck()
    expect(chart.locator("desc")).to_have_text([f"kind={MARKUP}"])
    page.locator("#metrics li").last.get_by_text("only").click()
    expect(chart.locator("h2")).to_have_text(MARKUP)
    page.get_by_label("Log scale").check()
    expect(chart.locator("[text-anchor=end]")).to_have_text(
        ["3", "10", "30", "100", "300", "1k", "3k", "10k"]
    )
    page.mouse.move(600, 250)
    page.mouse.down()
    page.mouse.move(800, 250)
    page.mouse.up()
    expect(chart.get_by_text("Zoom out")).to_be_visible()
    low, high = map(float, chart.locator("svg").get_attribute("data-x").split()[:2])
    assert 25 < low < high < 65
    page.get_by_label("X axis").select_option("time")
    expect(chart.locator("svg")).to_contain_text("seconds")

    page.get_by_role("button", name="score").click()
    expect(rows.first).to_contain_text("102.5")
    page.get_by_label("Filter the runs").fill("seed=1")
    expect(rows).to_have_count(2)
    rows.last.click()
    expect(page.locator("#log")).to_have_text(MARKUP)

    page.reload()
    expect(page.locator("#log")).to_have_text(MARKUP)
    expect(chart.locator("h2")).to_have_text(MARKUP)
    expect(page.get_by_label("kind=high")).not_to_be_checked()
    expect(page.get_by_label("Single seeds")).to_be_checked()
    assert page.locator("img").count() == 0
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.querySelector('figure svg').viewBox.baseVal.width < 360")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.long
def test_it_keeps_up_and_keeps_the_readers_place(study, page):
    study.script("""
        import cv2, numpy
        video = cv2.VideoWriter("play.webm", cv2.VideoWriter_fourcc(*"VP80"), 10, (32, 32))
        for shade in range(50):
            video.write(numpy.full((32, 32, 3), shade, "uint8"))
        video.release()
        print(*range(200), sep="\\n", flush=True)
        log(step=1, episodic_return=1)
        log(step=2, episodic_return=2)
        tell("began")
        wait_for("more")
        log(step=5000, episodic_return=3, loss=1)
        sys.exit("the simulator crashed")
    """)
    submit = study.start("submit", "--seeds", "1")
    study.wait_until_told("began")
    with cloudrl.view(browser=False) as viewer:
        page.goto(viewer.url)
        expect(page.locator("header")).to_contain_text("1 running")
        expect(page.locator("[data-part=curves] .mean")).to_have_count(1)
        row, log, video = map(page.locator, ("tr[data-run]", "#log", "video"))
        row.click()
        expect(log).to_contain_text("199")
        video.evaluate("video => { video.currentTime = 2; }")
        page.wait_for_function("() => document.querySelector('video').videoWidth === 32")
        log.evaluate("log => { log.scrollTop = 100; }")
        page.get_by_label("Filter the runs").focus()
        page.evaluate("scrollTo(0, 1e6)")
        place = row.bounding_box()["y"]

        study.open("more")
        study.finish(submit, code=1)

        expect(page.locator("#story")).to_contain_text("failed")
        expect(page.locator("[data-part=curves] svg")).to_contain_text("5k")
        expect(page.locator("[data-part=others]")).to_contain_text("loss")
        assert row.bounding_box()["y"] == pytest.approx(place, abs=1)
        assert log.evaluate("log => log.scrollTop") == 100
        assert video.evaluate("video => video.currentTime") == 2
        expect(page.get_by_label("Filter the runs")).to_be_focused()
        log.evaluate("log => { log.scrollTop = 1e6; }")
        expect(log).to_contain_text("the simulator crashed")
    expect(page.get_by_role("alert")).to_contain_text("out of date")


@pytest.mark.long
def test_a_controllers_log_has_a_row_of_its_own_and_stays_within_the_page(study, serve, page):
    study.script("pass")
    cloudrl.submit(seeds=1, grid={"kind": [MARKUP * 4]}, detach=True)
    cloudrl.wait("train")
    page.goto(serve())

    page.get_by_text("The controller's log").click()

    log = page.locator(".controller pre")
    expect(log).to_contain_text("succeeded")
    assert log.bounding_box()["width"] == page.locator("header").bounding_box()["width"]
