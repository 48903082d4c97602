"""Both pages, as a browser lays them out."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from steppe.report import cluster_page, simulation_page
from steppe.structs import nodes_from_entries
from support.cluster import gpus, job, node, run
from support.queues import queue, task
from support.results import HOSTILE, result

CHROMIUM = shutil.which("chromium")
NAMES = [*HOSTILE[:3], "</style><i>'$x$'\"", HOSTILE[5], HOSTILE[-1]]
JOBS = [each for each in NAMES if " " not in each]
SIZES = (
    "all => all.map(each => each.getBoundingClientRect()).map(r => [r.width, r.height, r.right])"
)
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def fill(cluster):
    """With 1,500 nodes, of which those with odd names are down and so are listed."""
    size = {"cpu": 64_000, "memory": 262_144, "disk": 100_000, "devices": gpus(8), "count": 18}
    racks = [size | {"name": f"r{n}-{{i}}", "meta": {"rack": f"r{n}"}} for n in range(83)]
    odd = [node(n, datacenter=n, meta={"rack": n}, devices=gpus(2, name=n)) for n in NAMES]
    cluster.register_nodes([*nodes_from_entries(racks), *odd])
    for name in NAMES:
        cluster.set_node_status(name, "down")
    cluster.apply_queues([queue("W" * 70, 100)])
    run(cluster, task("train", "W" * 70, 4, 100), *(job(name, cpu=99_000) for name in JOBS))


@pytest.fixture
def tab():
    with sync_playwright() as playwright:
        # No name resolves, so neither a page nor the browser itself can reach anything.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser.new_page(offline=True)
        browser.close()


def show(tab, path, html):
    """What the page's own policy blocks is no request, but is told on the console."""
    path.write_text(html, encoding="utf-8")
    seen = []
    tab.on("request", lambda request: seen.append(request.url))
    tab.on("console", lambda message: seen.append(message.text))
    tab.on("dialog", lambda dialog: (seen.append(dialog.message), dialog.dismiss()))
    tab.goto(path.as_uri())
    assert tab.locator("script, img, i, body style:not(svg style)").count() == 0
    for width in (400, 1280):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(OVERFLOW) == 0
    assert seen == [path.as_uri()]


def shown(tab, selector):
    return {each.strip() for each in tab.locator(selector).all_inner_texts()}


@pytest.mark.skipif(not CHROMIUM, reason="there is no browser: install Debian's chromium")
def test_the_pages_fetch_nothing_show_names_as_text_and_stay_readable(cluster, tab, tmp_path):
    fill(cluster)
    show(tab, tmp_path / "cluster.html", cluster_page(cluster))
    tab.click("#troubles summary")
    for selector in ("#map h3", "#map h4 bdi", "#troubles tbody th"):
        assert shown(tab, selector) >= set(NAMES), selector
    assert shown(tab, "#waiting tbody th") == set(JOBS)
    hovers = tab.locator("#map .down title").all_text_contents()
    assert {each.split("\n")[1] for each in hovers} == {f"{name}: 0% 0%" for name in NAMES}

    widths, heights, rights = zip(*tab.locator("#map .cell").evaluate_all(SIZES), strict=True)
    assert len(widths) == 1500
    assert 30 <= min(widths) <= max(widths) <= 80
    assert min(heights) >= 20
    assert max(rights) <= 1280
    assert tab.locator("#map").bounding_box()["height"] < 5 * 800

    stuck = {"finished": 4, "stuck": dict(zip(NAMES, NAMES, strict=True))}
    results = [result(name, queues=NAMES, steps=4, **stuck) for name in NAMES[2:5]]
    show(tab, tmp_path / "simulation.html", simulation_page(results))
    assert shown(tab, "#variants thead th") == shown(tab, "figcaption") == set(NAMES[2:5])
    for selector in ("#variants tbody th", ".legend li", "#stuck th", "#stuck pre"):
        assert shown(tab, selector) >= set(NAMES), selector
    assert min(width for width, *_ in tab.locator("figure > svg").evaluate_all(SIZES)) >= 380
