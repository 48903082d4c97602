"""The lists and pages under `/ui`, as the server gives them."""

import threading
from datetime import timedelta
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import attrs
import pytest

from steppe.control import Cluster
from steppe.report.links import Links
from steppe.report.output import last_lines
from steppe.structs import After, Allotment, ModelAllotment, Namespace, Queue, Report
from support import agents
from support.cluster import job, run
from support.queues import add_nodes, gpu_node, queue, task
from support.results import HOSTILE, parse

HOUR, WHY = timedelta(hours=1), "Why it waits"


def get(api, path, status=200, headers=None, **query):
    reply = api.send("GET", f"/ui{path}", headers=headers, **{"patience": 10} | query)
    assert reply.status == status, reply.text
    return parse(reply.text, served=True)


def follow(api, path, link):
    address = urlsplit(urljoin(f"/ui{path}", link.attributes["href"]))
    return get(api, unquote(address.path).removeprefix("/ui"), **dict(parse_qsl(address.query)))


def names(page):
    return [*page.all("table")[0].records] if page.all("table") else []


def test_jobs_are_searched_narrowed_and_paged(api, clock):
    add_nodes(api.cluster, 8)
    api.cluster.submit_all(task(f"sweep-{n:02}", "") for n in range(60))
    clock.advance(HOUR)
    run(api.cluster, job("Web"))
    first = get(api, "/jobs")
    assert (names(first)[:2], len(names(first))) == (["Web", "sweep-00"], 50)
    assert first.one(".chips").text == "all 61 waiting 52 running 9"
    assert len(names(follow(api, "/jobs", first.one(".pager").all("a")[0]))) == 11
    assert names(get(api, "/jobs", q="wEB service")) == ["Web"]
    assert len(names(get(api, "/jobs", q="sweep", state="running"))) == 8
    assert "Nothing matches" in get(api, "/jobs", q=HOSTILE[1]).text
    for page in ("0", "-1", "x", "\N{SUPERSCRIPT TWO}", "9" * 5000):
        assert names(get(api, "/jobs", page=page))[0] == "Web"
    assert len(names(get(api, "/jobs/", page=99))) == 11


@pytest.mark.parametrize("job_id", ["a/b", "a@default", "../..", "a//b/", "50%?#&", *HOSTILE[:1]])
def test_each_job_is_reached_by_its_link(api, job_id):
    run(api.cluster, job(job_id), job("a"))
    link = next(each for each in get(api, "/jobs").one("tbody").all("a") if each.text == job_id)
    assert follow(api, "/jobs", link).one("h1").text == f"{job_id} waiting"


def test_links_lead_home_from_any_depth():
    for path in ("/ui", "/ui/", "/ui/jobs", "/ui/jobs/a/b@c", "/ui/jobs/a%2Fb@c"):
        assert urljoin(f"/prefix{path}", Links.seen_from(path, {}).home) == "/prefix/ui/"


def test_a_job_is_found_with_or_without_its_namespace(api):
    api.cluster.apply_namespace(Namespace(name="team"))
    run(api.cluster, job("web"), job("web", namespace="team"), job("own", namespace="team"))
    for path, namespace in [("web", "default"), ("web@team", "team"), ("own", "team")]:
        assert get(api, f"/jobs/{path}").one("#facts").facts["Namespace"] == namespace
    assert get(api, "/jobs/web", namespace="team").one("#facts").facts["Namespace"] == "team"
    for path in ("/jobs/own@default", "/nodes/none", "/queues/none"):
        assert "There is no" in get(api, path, 404).text


def test_a_waiting_job_has_its_reason_its_turn_and_its_start(api, clock):
    add_nodes(api.cluster, 8)
    api.cluster.apply_queues([queue("a", 8)])
    run(api.cluster, task("first", "a", 8, max_runtime=2 * HOUR))
    run(api.cluster, task("second", "a", 8), task("third", "a", after=[After(job="second")]))
    clock.advance(HOUR / 12)
    why = get(api, "/jobs/second").one("#why")
    assert why.facts == {
        "Expected start": "in 1 h 55 min Jan 1 02:00",
        "Waited": "5 min",
        "Turn": "1",
        "Not placed": "1 allocation",
    }
    assert "1 node is full now" in why.text
    third = get(api, "/jobs/third")
    assert 'dependency: it waits until job "second" succeeds' in third.one("#why").text
    assert third.one("#facts").facts["After"] == "second (succeeded)"
    api.cluster.stop_job("second")
    api.cluster.settle()
    assert 'as job "second" was cancelled' in get(api, "/jobs/third").one("#warnings").text


def test_a_slow_estimate_holds_no_page_up(api, monkeypatch):
    run(api.cluster, job("web"))
    may_end = threading.Event()
    monkeypatch.setattr(Cluster, "expected_starts", lambda *_, **__: may_end.wait(30) and {})
    try:
        page = parse(api.send("GET", "/ui/jobs/web").text, served=True)
    finally:
        may_end.set()
    assert page.one("#why").facts["Expected start"].startswith("working it out")


def test_a_sweep_shows_its_elements_and_pages_its_allocations(api):
    add_nodes(cluster := api.cluster, 8)
    sweep = job("sweep", 70, cpu=10, type="batch", run_once=True)
    run(cluster, attrs.evolve(sweep, groups=[attrs.evolve(sweep.groups[0], max_concurrent=60)]))
    cluster.hold_job("sweep")
    ends = {3: "failed", 4: "failed", 5: "complete"}
    ended = [each for each in cluster.allocations("sweep") if each.index in ends]
    cluster.report([Report(alloc_id=each.id, status=ends[each.index]) for each in ended])
    cluster.settle()
    page = get(api, "/jobs/sweep")
    assert page.one("h1").text == "sweep running waiting held"
    (row,) = page.one("#groups").records.values()
    assert [row[each] for each in ("Waiting", "Running", "Succeeded", "Failed")] == [
        *("10", "57", "1", "2")
    ]
    assert row["Notes"] == "Failed: 3-4. At most 60 at once."
    assert page.one("#facts").facts["Nodes"].startswith("n1")
    older = follow(api, "/jobs/sweep", page.one(".pager").one("a"))
    assert [len(each.one("#allocations").records) for each in (page, older)] == [50, 10]
    assert len(get(api, "/jobs/sweep", state="failed").one("#allocations").records) == 2


def test_a_collected_job_keeps_a_page(api):
    add_nodes(api.cluster, 8)
    run(api.cluster, task("old", ""))
    (alloc,) = api.cluster.allocations("old")
    api.cluster.report([Report(alloc_id=alloc.id, status="complete")])
    api.cluster.settle()
    api.cluster.collect_garbage()
    assert api.cluster.find_job("old") is None
    assert get(api, "/jobs/old").one("h1").text == "old succeeded"


def test_a_jobs_last_lines_are_text(api, tmp_path):
    rig = agents.Rig(api.cluster, tmp_path).start()
    try:
        script = "seq 30; echo '<script>alert(1)</script>'; echo oops >&2; exit 3"
        rig.ended(rig.submit(agents.job(agents.task(script))))
        page = get(api, "/jobs/work")
    finally:
        rig.stop()
    out, err = (each.text for each in page.one("#output").all("pre"))
    assert (out.split()[0], out.split()[-1], err) == ("12", "<script>alert(1)</script>", "oops")
    assert "3" in next(iter(page.one("#allocations").records.values()))["Note"]


def test_output_is_shown_as_a_terminal_would_leave_it():
    assert last_lines(b"\x1b[31mred\x1b[0m\r\n10%\r99%\n\xff\tx\n") == "red\n99%\n\ufffd       x"
    assert len(last_lines(b"x" * 500_000)) == 501


def test_nodes_are_searched_and_a_rack_leads_to_its_own(api):
    racks = {"a1": "r1", "a2": "r1", "a10": "r10"}
    api.cluster.register_nodes([gpu_node(k, meta={"rack": rack}) for k, rack in racks.items()])
    api.cluster.set_node_status("a2", "down")
    assert names(get(api, "/nodes", q="a100")) == [*racks]
    assert names(get(api, "/nodes", state="down")) == ["a2"]
    assert names(follow(api, "", get(api, "").all("h4")[0].one("a"))) == ["a1", "a2"]


def test_a_node_says_who_holds_each_card_and_what_is_out_of_service(api, clock):
    add_nodes(cluster := api.cluster, 3)
    run(cluster, task("whole", ""))
    run(cluster, task("part", "", count=2, millicores=250))
    cards = [each.id for each in cluster.node("n1").devices[0].instances]
    cluster.disable_device("n1", cards[0], message="ECC errors")
    cluster.book_window(["n1"], start=clock.now() + HOUR, duration=HOUR)
    page = get(api, "/nodes/n1")
    rows = [[*each.values()][1:] for each in page.one("#cards").records.values()]
    holders = [[word.split(".")[0] for word in row[2].split() if "[" in word] for row in rows]
    assert [row[:2] for row in rows] == [
        ["disabled ECC errors", "100%"],
        ["in use", "50%"],
        ["free", ""],
    ]
    assert holders == [["whole"], ["part", "part"], []]
    assert "Maintenance begins at 2026-01-01 01:00:00 UTC" in page.one("#closures").text
    assert "which is disabled: ECC errors" in get(api, "/jobs/whole").one("#warnings").text
    clock.advance(HOUR)
    cluster.settle()
    assert get(api, "/nodes/n1").one("h1").text == "n1 maintenance"


def test_a_queue_has_its_use_over_time_its_models_and_its_jobs_in_turn(api, clock):
    add_nodes(cluster := api.cluster, 8)
    terms = {"gpu": Allotment(quota=6, limit=6), "gpu_models": {"A100": ModelAllotment(quota=4)}}
    cluster.apply_queues([Queue(name="lab"), Queue(name="a", parent="lab", **terms), queue("b")])
    run(cluster, task("runs", "a", 6), task("elsewhere", "b"))
    run(cluster, task("low", "a", 6, priority=10), task("next", "a", 6, priority=20))
    clock.advance(12 * HOUR)
    page = get(api, "/queues/lab", period="day")
    assert page.one("figcaption").text == "Held 3 GPUs on average, or 72 GPU-hours."
    assert [*page.one("#jobs").records] == ["next", "low", "runs"]
    by_model = page.one("#queues").all("table")[1].rows
    assert ("has 8 A100 GPUs" in by_model["Queue"][0], by_model["a"][1:3]) == (True, ["6", "4"])
    assert names(get(api, "/queues", q="lab")) == ["lab", "a"]


def test_a_user_sees_only_the_names_of_others_jobs(api):
    add_nodes(cluster := api.cluster, 1)
    cluster.apply_namespace(Namespace(name="team"))
    cluster.apply_queues([queue("a", 9)])
    run(cluster, task("mine", "a"), task("theirs", "a", namespace="team"))
    eve = {"X-Nomad-Token": cluster.create_token(user="eve", namespaces=["default"]).secret}
    assert names(get(api, "/jobs", headers=eve)) == ["mine"]
    jobs = get(api, "/queues/a", headers=eve).one("#jobs")
    assert [*jobs.records] == ["theirs in team", "mine"]
    assert [each.text for each in jobs.one("tbody").all("a")] == ["mine"]
    get(api, "/jobs/theirs@team", 404, eve)


def test_a_follower_is_answered_once_something_has_changed(api):
    index = get(api, "/jobs").one("#page").attributes["data-index"]
    request = api.begin("GET", "/ui/jobs", index=index)
    api.cluster.submit(job("new"))
    assert names(parse(api.finish(request).text, served=True)) == ["new"]
