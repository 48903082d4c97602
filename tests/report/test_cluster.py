import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest

from steppe.report import cluster_page
from steppe.structs import Allotment, Queue
from support import capacity
from support.cluster import gpus, job, node, run
from support.queues import FABRIC, add_nodes, gpu_node, queue, task
from support.results import parse

DASH, INFINITY, TIMES = "\N{EN DASH}", "\N{INFINITY}", "\N{MULTIPLICATION SIGN}"
WHY = "Why it waits"


def page_of(cluster):
    return parse(cluster_page(cluster))


def totals(page):
    return {each.one("dt").text: each.one("dd").text for each in page.one("#totals").all("div")}


def cells(page):
    """By the first word of what pointing at each shows."""
    return {each.text.split(":")[0]: each for each in page.one("#map").all(".cell")}


def looks(cell):
    """By style, how many bars have it."""
    paths = [each.attributes for each in cell.all("path")]
    return Counter(each["class"] for each in paths for _ in range(each["d"].count("M")))


def outline(page):
    """The headings and the names of the boxes, in order."""
    found = page.one("#map").all()
    return [each.one("bdi").text for each in found if each.tag in ("h3", "h4")]


def legend(page):
    return [each.text for each in page.one("#nodes").all("li")]


def test_an_empty_store_says_so(cluster):
    page = page_of(cluster)
    assert [each.attributes["id"] for each in page.all("section")] == [
        "waiting",
        "nodes",
        "running",
    ]
    assert totals(page)["CPU booked"] == f"{DASH} none on ready nodes"
    assert "There are no nodes" in page.text
    assert "No job waits" in page.text


def test_a_cell_shows_each_cards_use(cluster):
    cards = gpus(4, unhealthy={"A100-3": "too hot"}, ids=[f"A100-{n}" for n in range(4)])
    cluster.register_nodes([node("n1", devices=cards)])
    run(cluster, task("whole", ""), task("part", "", millicores=250))
    page = page_of(cluster)
    cell = cells(page)["n1"]
    assert "A100: 100% 25% 0% ! Unhealthy: A100-3 (too hot) CPU: 0.2 of 4 GHz" in cell.text
    assert looks(cell) == {
        "free": 4,
        "whole": 1,
        "shared": 1,
        "unhealthy": 2,
        "cpu": 1,
        "memory": 1,
    }
    assert totals(page)["GPUs booked"] == "41.7% 1.25 of 3 GPUs on ready nodes"
    assert page.one("#troubles").rows["n1"] == [
        "ready",
        f"dc1 / 4 {TIMES} A100",
        "2",
        "A100-3 (too hot)",
    ]


def test_other_devices_are_drawn_but_are_no_gpus(cluster):
    cluster.register_nodes([node("n1", devices=gpus(2, type="fpga", name="U250"))])
    page = page_of(cluster)
    assert "U250: 0% 0%" in cells(page)["n1"].text
    assert "GPUs booked" not in totals(page)


def test_a_node_with_many_cards_has_eight_bars(cluster):
    add_nodes(cluster, 32)
    run(cluster, task("half", "", 16))
    cell = cells(page_of(cluster))["n1"]
    assert (looks(cell)["whole"], "and 16 more cards" in cell.text) == (4, True)


def test_nodes_that_take_no_work_are_marked_listed_and_not_counted(cluster):
    cluster.register_nodes([node(name) for name in "abcd"])
    assert legend(page_of(cluster)) == ["CPU, above memory"]
    run(cluster, job("slow", 4, cpu=3000, type="batch"))
    cluster.set_node_eligibility("a", False)
    cluster.drain_node("b")
    cluster.set_node_status("c", "down")
    cluster.settle()
    page = page_of(cluster)
    states = {name: row["State"] for name, row in page.one("#troubles").records.items()}
    assert [*states.items()] == [("c", "down"), ("b", "draining"), ("a", "ineligible")]
    assert legend(page)[1:] == [*states.values()]
    assert [name for name, cell in cells(page).items() if "mark" in looks(cell)] == [*"abc"]
    assert totals(page)["CPU booked"] == "75.0% 3 of 4 GHz on ready nodes"


def test_a_reserved_node_names_its_job(cluster, clock):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("a", 9)])
    run(cluster, task("short", "a", max_runtime=timedelta(hours=1)))
    run(cluster, task("big", "a", 4))
    clock.advance(timedelta(minutes=15))
    cluster.settle()
    assert cells(page_of(cluster))["n1"].text.startswith('n1: reserved for job "big"')


@pytest.mark.parametrize(
    ("metas", "topologies", "expected"),
    [
        pytest.param([{}, {}], [FABRIC], ["dc1", f"8 {TIMES} A100"], id="by hardware"),
        pytest.param(
            [{"rack": "r10"}, {"rack": "r2"}, {}],
            [],
            ["dc1", "no rack", "r2", "r10"],
            id="by the rack in their meta",
        ),
        pytest.param(
            [{"block": "x", "rack": "r"}, {"block": "y", "rack": "r"}, {"block": "y"}],
            [FABRIC],
            ["x", "r", "y", "no rack", "r"],
            id="by a topology",
        ),
        pytest.param(
            [{"block": "x", "rack": f"r{n}"} for n in range(401)],
            [FABRIC],
            ["dc1", "x"],
            id="by a wider level where racks are too many",
        ),
    ],
)
def test_nodes_are_grouped(cluster, metas, topologies, expected):
    cluster.register_nodes([gpu_node(f"n{at}", meta=meta) for at, meta in enumerate(metas)])
    cluster.apply_queues([], topologies=topologies)
    page = page_of(cluster)
    assert (outline(page), len(cells(page))) == (expected, len(metas))


def test_in_a_very_large_cluster_only_nodes_in_one_state_share_a_cell(cluster, monkeypatch):
    monkeypatch.setattr("steppe.report.node_map.MOST_CELLS", 2)
    monkeypatch.setattr("steppe.report.node_map.MOST_SHARED_CELLS", 2)
    add_nodes(cluster, *[8] * 6)
    cluster.set_node_status("n2", "down")
    page = page_of(cluster)
    assert [*cells(page)] == ["3 nodes, from n1 to n4", "2 nodes, from n5 to n6", "n2"]
    assert "A cell stands for up to 3 nodes" in page.text


def test_queues_are_shown_against_their_shares(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 2), queue("b", 6, limit=7)])
    run(cluster, task("first", "a", count=8, priority=10))
    cluster.submit(task("second", "b", count=6))
    section = page_of(cluster).one("#queues")
    assert section.rows == {
        "Queue": [
            'Pool " default " has 8 GPUs',
            "Held",
            "Share",
            "Demand",
            "Quota",
            "Limit",
            "Weight",
            "Waiting jobs",
        ],
        "a": ["", "8", "2", "8", "2", INFINITY, "1", ""],
        "b": ["", "0", "6", "6", "6", "7", "1", "1"],
    }
    bars = section.one("tbody").all("tr")[0].all("rect")
    widths = {each.attributes["class"]: each.attributes["width"] for each in bars}
    assert (widths["held"], widths["beyond"]) == ("25.00%", "100.00%")


def test_each_resource_that_queues_divide_has_a_table(cluster):
    add_nodes(cluster, 0)
    terms = {"cpu": Allotment(quota=8000), "memory": Allotment(quota=2048)}
    cluster.apply_queues([Queue(name="a", **terms)])
    tables = page_of(cluster).one("#queues").all("table")
    assert [(t.rows["Queue"][0].split(" has ")[1], t.rows["a"][4]) for t in tables] == [
        ("64 GHz of CPU ; the bars end at 8", "8"),
        ("256 GiB of memory ; the bars end at 2", "2"),
    ]


def test_what_waits_is_explained_by_the_group_that_lacks_room(cluster, clock):
    cluster.register_nodes([node("n1")])
    run(cluster, capacity.job("two", capacity.group("fits"), capacity.group("lacks", 4)))
    run(cluster, job("giant", cpu=9000, priority=80, type="batch"))
    clock.advance(timedelta(minutes=3))
    page = page_of(cluster)
    giant, two = (rows := page.one("#waiting").records).values()
    assert ([*rows], giant["Priority"], giant["Waited"]) == (["giant", "two"], "80", "3 min")
    assert "could never fit (cpu): wants 9,000 MHz" in giant[WHY]
    assert two[WHY].startswith("no capacity: no free room fits it (cpu) What the")
    assert 'found group "lacks": 3 placed, 1 cannot be placed (full now)' in two[WHY]
    assert totals(page)["Waiting jobs"] == "2 never fits: 1, no capacity: 1"


def test_a_long_queue_hides_no_other(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("long", limit=0), queue("short", limit=0)])
    cluster.submit_all([*(task(f"j{n}", "long") for n in range(30)), task("last", "short")])
    cluster.settle()
    section = page_of(cluster).one("#waiting")
    rows = section.records
    assert (len(rows), rows["last"]["Queue"]) == (20, "short")
    assert rows["last"][WHY].startswith('over limit: queue "short" holds 0 GPUs')
    assert "And 11 more jobs" in section.text


def test_drawing_does_no_scheduling_and_says_when_some_is_due(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a")])
    cluster.submit(task("new", "a"))
    before, page = cluster.index, page_of(cluster)
    assert page.one("#waiting").records["new"][WHY].endswith("scheduler has yet to look at it")
    assert ("was due and not yet done" in page.text, cluster.index) == (True, before)
    cluster.settle()
    assert "was due" not in page_of(cluster).text


def test_node_arrays_show_their_room_and_what_boots():
    with (cloud := capacity.Cloud()).cluster:
        cloud.has(capacity.array("htc", capacity.shape("F4", 4, 0.25), max_count=3))
        cloud.run(capacity.job("work", capacity.group(count=8)))
        cloud.scale()
        cloud.boot("htc-1")
        rows = page_of(cloud.at(90).cluster).one("#arrays").rows
    bucket = dict(zip(rows["Array and shape"], rows["htc / F4"], strict=True))
    assert [bucket[each] for each in ("Booting", "Ready", "Room for", "Price")] == [*"111", "0.25"]
    assert (rows["htc-2"][:3], "htc-1" in rows) == (["F4", "booting", "1 min 30 s"], False)


def test_control_characters_are_spelled_out_and_long_names_lose_their_middle(cluster):
    rack = {"rack": "a\N{RIGHT-TO-LEFT OVERRIDE}b"}
    cluster.register_nodes([node("n" * 200 + end, meta=rack) for end in "12"])
    page = page_of(cluster)
    assert outline(page) == ["dc1", r"a\u202eb"]
    assert [*cells(page)] == [f"{'n' * 39}\N{HORIZONTAL ELLIPSIS}{'n' * 39}{end}" for end in "12"]
    assert [each.text[-2:] for each in page.all("figcaption")] == ["n1", "n2"]


def test_the_file_names_every_running_job_and_every_node(cluster, monkeypatch):
    monkeypatch.setattr("steppe.report.node_map.MOST_CELLS", 2)
    add_nodes(cluster, *[8] * 70)
    run(cluster, *(task(f"j{n}", "") for n in range(60)))
    page = page_of(cluster)
    assert {*page.one("#running").records} == {f"j{n}" for n in range(60)}
    assert [*page.one("#every-node").records] == [f"n{n}" for n in range(1, 71)]


def test_the_page_needs_no_plotting_library(tmp_path):
    code = "from steppe.report import cluster_page; import sys; print('matplotlib' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"False"
