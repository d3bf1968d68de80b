import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

import cloudrl
from tests.testbed.tools import require

expect.set_options(timeout=30_000)

# These keep Chromium from calling its makers.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    path = require("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab. A test fails if its script does, or if it asks anything of another host."""
    page, problems, urls = browser.new_page(viewport={"width": 1200, "height": 600}), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda note: "net::" in note.text or problems.append(note.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert not problems
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)


@pytest.fixture
def serve(study):
    """Starts the page of the study's experiments, and gives its address."""
    with contextlib.ExitStack() as stack:
        yield (
            lambda *names, **keys: (
                stack.enter_context(cloudrl.view(*names, browser=False, **keys)).url
            )
        )
