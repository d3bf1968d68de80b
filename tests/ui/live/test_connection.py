"""The live page from another machine, and across the end of its server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import cloudrl
from cloudrl.ui.live import follower
from tests.testbed.waiting import wait_until
from tests.ui.live.forwarder import Forwarder

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture
def tab(browser):
    """A tab that may be refused, which Chromium would log as an error."""
    tab, errors = browser.new_page(), []
    tab.on("pageerror", lambda error: errors.append(error))
    yield tab
    tab.close()
    assert not errors


def paste(tab, text):
    tab.get_by_label("The address that cloudrl view printed").fill(text)
    tab.keyboard.press("Enter")


def test_a_forwarded_page_of_a_bucket_goes_on_after_a_restart(study, stack, tab, monkeypatch):
    monkeypatch.setattr(follower, "_PAUSE_IN_BUCKET", 0.1)
    study.script("print('hello from', seed); log(step=1, episodic_return=seed)")
    store, rows = f"s3://{stack.bucket}", tab.locator("tr[data-run]")
    cloudrl.submit(name="ppo", seeds=1, store=store)
    cloudrl.submit(name="dqn", seeds=1, store=store)
    first = cloudrl.view(browser=False)
    port = urlsplit(first.url).port
    with Forwarder(port) as tunnel:
        with first:
            assert tab.goto(f"http://127.0.0.1:{tunnel.port}/").status == 403
            paste(tab, "127.0.0.1")
            expect(tab.locator("output")).to_contain_text("Paste the whole address")
            paste(tab, f" {first.url}\n")
            expect(tab.locator("h1")).to_have_text("dqn")
            tab.get_by_role("link", name="Experiments").click()
            tab.get_by_role("link", name="ppo").click()
            rows.click()
            expect(tab.locator("#log")).to_have_text("hello from 1")

            tunnel.is_up = False
            expect(tab.get_by_role("alert")).to_contain_text("does not answer")
            cloudrl.submit(name="ppo", seeds=2, store=store)
            tunnel.is_up = True
            expect(rows).to_have_count(2)
            expect(tab.locator("#offline")).to_be_hidden()

        with cloudrl.view("dqn", port=port, browser=False) as second:
            expect(tab.get_by_role("alert")).to_contain_text("has ended")
            paste(tab, first.url)
            expect(tab.locator("main")).to_contain_text("from an earlier")
            paste(tab, second.url)
            expect(tab.locator("#log")).to_have_text("hello from 1")
            expect(tab.locator("h1")).to_have_text("ppo")
            assert urlsplit(tab.url).port == tunnel.port


def test_whoever_has_the_port_next_is_not_believed_and_gets_no_live_token(study, serve, tab):
    study.script("log(step=1, episodic_return=seed)")
    cloudrl.submit(seeds=1)
    asked = []

    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"head": ["tag", ["All is well"]]}')

        def log_request(self, code):
            asked.append(f"{self.path} {self.headers}")

    with cloudrl.view(browser=False) as first:
        tab.goto(f"{first.url}?filter=succeeded")
        expect(tab.locator("header")).to_contain_text("1 succeeded")
    with ThreadingHTTPServer(("127.0.0.1", urlsplit(first.url).port), Stranger) as stranger:
        threading.Thread(target=stranger.serve_forever, args=[0.05], daemon=True).start()
        url = serve()
        paste(tab, url)
        expect(tab.locator("output")).to_contain_text(f"has port {urlsplit(url).port}")
        count = len(asked)
        wait_until(lambda: tab.evaluate("true") and len(asked) > count + 1)
        expect(tab.locator("header")).to_contain_text("1 succeeded")
        expect(tab.get_by_role("alert")).to_contain_text("out of date")

        tab.get_by_role("link", name="open this page on port").click()

        tab.wait_for_url(f"{url}view/train/?filter=succeeded")
        stranger.shutdown()
    assert url.split("/")[-2] not in "".join(asked)
