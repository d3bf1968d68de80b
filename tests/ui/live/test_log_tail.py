"""A run's log on the live page."""

import pytest
from playwright.sync_api import expect

import cloudrl
from tests.ui.live.client import run_names, shown

pytestmark = pytest.mark.slow


def test_progress_bars_erase_nothing_and_codes_do_not_show(study, serve, page):
    study.script(r"""
        from tqdm import tqdm
        print("\x1b]0;training\a\x1b[32mthe first line\x1b[0m")
        options = {"mininterval": 0, "miniters": 1, "bar_format": "{desc:40} {n}/{total}"}
        for epoch in tqdm(range(2), "epoch", **options):
            for _ in tqdm(range(2000), "batch", leave=False, **options):
                pass
            tqdm.write(f"return {epoch}")
            tell(f"epoch {epoch}")
            wait_for("more")
    """)
    submit = study.start("submit", "--seeds", "1")
    study.wait_until_told("epoch 0")
    page.goto(serve())

    page.locator("tr[data-run]").click()

    expect(page.locator("#log")).to_have_text("the first line return 0 epoch 0/2")
    study.open("more")
    study.finish(submit)
    expect(page.locator("#log")).to_have_text("the first line return 0 return 1 epoch 2/2")


def test_behind_a_bar_too_long_to_read_the_logs_start_is_shown(study, serve):
    study.script(r"""
        print("the first line")
        print(("\r" + "#" * 900) * 12000 + "\rdone\x1b[K")
    """)
    cloudrl.submit(seeds=1)
    url = serve()

    panel = shown(url, "run", run=run_names(url)[0])

    assert "the first line\n[cloudrl] 2 MB are left out here" in panel
    assert "prints\ndone<" in panel
