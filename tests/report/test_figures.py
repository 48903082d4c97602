"""Figures that are easy to get wrong, on the page and where the command line has them too."""

from datetime import timedelta

import attrs
import pytest

from steppe.commands.job import views as job_views
from steppe.commands.queue import views as queue_views
from steppe.report import cluster_page
from steppe.structs import Gang, Queue
from steppe.structs.policies import UpdateStrategy
from support import capacity
from support.cluster import job, node, run
from support.queues import add_nodes, gpu_node, queue, task
from support.results import parse

WHY = "Why it waits"


def waiting(cluster):
    return parse(cluster_page(cluster)).one("#waiting").records


def test_a_rack_counts_only_the_gpus_of_nodes_that_take_work(cluster):
    cluster.register_nodes([gpu_node(name, meta={"rack": "r1"}) for name in "abc"])
    cluster.set_node_status("a", "down")
    cluster.set_node_eligibility("b", False)
    run(cluster, task("half", "", 4))
    heading = parse(cluster_page(cluster)).one("h4").text
    assert heading == "r1 3 nodes (2 not ready), 4 of 8 GPUs"


def test_a_service_that_is_short_is_shown_after_its_progress_deadline(cluster, clock, capsys):
    cluster.register_nodes([node("n1")])
    web = job("web", 6, cpu=1000)
    groups = [attrs.evolve(web.groups[0], update=UpdateStrategy())]
    run(cluster, attrs.evolve(web, groups=groups))
    clock.advance(timedelta(minutes=30))
    cluster.settle()
    assert cluster.latest_deployment("web").status == "failed"
    row = waiting(cluster)["web"]
    assert row["Placed"] == "4 of 6"
    assert row[WHY].startswith("short: it lacks 2 allocations")
    assert "progress deadline" in row[WHY]
    job_views.show_detail(cluster, cluster.job("web"), None)
    assert "2 allocations not placed" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a", ""], ids=["queued", "unqueued"])
def test_a_wait_goes_on_when_a_part_is_placed(cluster, clock, name):
    add_nodes(cluster, 1)
    cluster.apply_queues([queue("a", 9)])
    began = clock.now()
    run(cluster, task("sweep", name, count=5))
    for number, change in enumerate([lambda: None, lambda: cluster.evaluate("sweep")]):
        clock.advance(timedelta(minutes=10))
        cluster.register_nodes([gpu_node(f"late{number}", 1)])
        change()
        assert [each.since for each in cluster.queue_status()[0].jobs] == [began] * bool(name)
        cluster.settle()
    row = waiting(cluster)["sweep"]
    assert (row["Placed"], row["Waited"]) == ("3 of 5", "20 min")
    assert [each.since for each in cluster.queue_status()[0].jobs] == [began] * bool(name)


def test_a_new_wait_starts_afresh(cluster, clock):
    add_nodes(cluster, 1)
    run(cluster, task("work", "", count=2))
    cluster.register_nodes([gpu_node("late", 1)])
    cluster.settle()
    clock.advance(timedelta(hours=1))
    cluster.set_node_status("late", "down")
    cluster.settle()
    clock.advance(timedelta(minutes=5))
    assert waiting(cluster)["work"]["Waited"] == "5 min"


def test_a_pool_that_unqueued_jobs_fill_still_has_its_gpus(cluster, capsys):
    add_nodes(cluster, 8)
    cluster.apply_queues([Queue(name="a")])
    run(cluster, task("outside", "", 8))
    heading = parse(cluster_page(cluster)).one("#queues").rows["Queue"][0]
    assert "has 8 GPUs, of which jobs with no queue hold 8" in heading
    queue_views.show_pools(cluster.scheduler_config(), lambda _: {}, cluster.queue_status(), None)
    assert "GPUs (8 in the pool, 8 held by jobs with no queue" in capsys.readouterr().out


@pytest.mark.parametrize(
    "terms", [{}, {"queue": "a"}, {"gang": Gang()}], ids=["plain", "queued", "gang"]
)
def test_a_job_whose_nodes_are_booting_does_fit(terms):
    with (cloud := capacity.Cloud()).cluster as cluster:
        cloud.has(capacity.array("htc", capacity.shape("F4", 4), max_count=3))
        cluster.apply_queues([Queue(name="a")])
        huge = capacity.job("huge", capacity.group(cpu=9000), **terms)
        cloud.run(capacity.job("work", capacity.group(count=8), **terms), huge)
        cloud.scale()
        rows = waiting(cluster)
        assert rows["work"][WHY].startswith("booting: 2 nodes that suit it are starting")
        assert rows["work"]["Expected start"].startswith("unknown: once the nodes")
        assert rows["huge"][WHY].startswith("never fits")
        assert rows["huge"]["Expected start"] == "not expected"
        assert "never" not in str(cluster.explain("work"))
        planned = cluster.plan(capacity.job("new", capacity.group(count=8), **terms))
        assert planned.explanation.waiting.reason == "booting"
        reasons = {e.job_id: e.waiting.reason for e in cluster.queue_status()[0].jobs}
        assert reasons == ({"work": "booting", "huge": "never_fits"} if "queue" in terms else {})


def test_a_node_that_is_initializing_is_booting_too(cluster):
    cluster.register_nodes([attrs.evolve(node("n1"), status="initializing")])
    run(cluster, job("web"))
    assert waiting(cluster)["web"][WHY].startswith("booting: 1 node that suits it is starting")
