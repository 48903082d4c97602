"""A page of one job's allocations, however long its history."""

import pytest

from steppe.control import Paging
from support.cluster import job, live, node, report, run


def with_history(cluster, name, count):
    run(cluster, job(name, count, type="batch", cpu=1))
    own = live(cluster, name)
    report(cluster, [each for at, each in enumerate(own) if at % (count // 5)], "complete")


@pytest.fixture(autouse=True)
def large_node(cluster):
    cluster.register_nodes([node("a", cpu=100_000, memory=1_000_000, disk=1_000_000)])


@pytest.mark.parametrize("reverse", [False, True])
def test_the_pages_have_the_live_and_the_ended_in_order(cluster, reverse):
    with_history(cluster, "other", 10)
    with_history(cluster, "etl", 20)
    found, token = [], ""
    while token or not found:
        paging = Paging(size=3, namespace="default", reverse=reverse, next_token=token)
        page = cluster.allocation_page(paging, job_id="etl")
        found, token = [*found, *page.items.values()], page.next_token
    assert found == cluster.allocations(job_id="etl")[:: -1 if reverse else 1]


@pytest.mark.sqlite
def test_a_page_takes_no_more_steps_with_a_long_history(cluster):
    def steps_for(name):
        steps = []
        with cluster.batch(), cluster._engine.snapshot() as snapshot:
            snapshot.link._connection.set_progress_handler(lambda: steps.append(1), 1)
            cluster.allocation_page(Paging(size=10, namespace="default"), job_id=name)
            snapshot.link._connection.set_progress_handler(None, 1)
        return len(steps)

    with_history(cluster, "short", 25)
    with_history(cluster, "long", 1000)
    assert steps_for("long") < 1.5 * steps_for("short")
