"""The ways through `/ui` in a browser, which reaches only the test's own server on loopback."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.agents import until
from support.cluster import run
from support.queues import add_nodes, queue, task

CHROMIUM = shutil.which("chromium")
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
LONG = "a-name-that-goes-on-" * 5
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="there is no browser: install Debian's chromium"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def tab(api, browser):
    """Logged in as a user, on a full node with a queue. Its console must stay empty."""
    add_nodes(api.cluster, 8)
    api.cluster.apply_queues([queue("lab", 8)])
    run(api.cluster, task("team/train", "lab", 8))
    run(api.cluster, *(task(f"{LONG}{n}", "lab") for n in range(30)))
    secret = api.cluster.create_token(user="ann", namespaces=["default"]).secret
    with browser.new_context(http_credentials={"username": "", "password": secret}) as context:
        tab, told = context.new_page(), []
        tab.on("console", lambda message: told.append(message.text))
        tab.on("pageerror", told.append)
        yield tab
        assert told == []


def tab_to(tab, text):
    for _ in range(60):
        tab.keyboard.press("Tab")
        if tab.evaluate("document.activeElement.innerText") == text:
            with tab.expect_navigation():
                return tab.keyboard.press("Enter")
    pytest.fail(f"the keyboard does not reach {text}")


def test_a_user_logs_in_and_goes_by_keyboard_on_a_phone(api, browser, tab):
    with browser.new_context(http_credentials={"username": "", "password": "wrong"}) as stranger:
        assert stranger.new_page().goto(f"{api.url}/ui/jobs").status == 401
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.goto(api.url)
    expect(tab.locator("header")).to_contain_text("ann")
    why = tab.locator("#waiting td.why").first.bounding_box()
    assert (why["x"] >= 0, why["x"] + why["width"] <= 360, why["width"] > 300) == (True,) * 3
    assert len({*tab.locator("#waiting tbody th").all_inner_texts()}) == 6
    tab_to(tab, "Jobs")
    assert tab.evaluate(OVERFLOW) == 0
    tab.keyboard.type("/train")
    with tab.expect_navigation():
        tab.keyboard.press("Enter")
    for link in ("team/train", "n1", "lab", "Nodes"):
        tab_to(tab, link)
        assert (tab.inner_text("h1").split()[0], tab.evaluate(OVERFLOW)) == (link, 0)


def test_a_page_follows_changes_and_keeps_the_visitors_place(api, tab):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(f"{api.url}/ui/queues/lab?state=waiting&patience=10")
    tab.locator("#q").press_sequentially("half a sea")
    row = tab.locator("#jobs tbody tr").nth(20).element_handle()
    row.evaluate("row => row.scrollIntoView()")
    top = row.bounding_box()["y"]
    run(api.cluster, task("urgent", "lab", 9, priority=60))
    expect(tab.locator("#jobs tbody tr").first).to_contain_text("urgent")
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    tab.keyboard.type("rch")
    assert tab.input_value("#q") == "half a search"

    latest = f"index={api.cluster.index}"
    until(lambda: tab.evaluate("true") and any(latest in each for each in asked))
    expect(tab.locator("[data-pending], [data-growing]")).to_have_count(0)
    asked.clear()
    tab.wait_for_timeout(1500)
    assert asked == []
