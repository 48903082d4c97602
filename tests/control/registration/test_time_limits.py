"""A queue's default and greatest `max_runtime`."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import InvalidInput, InvalidJob, Queue
from support.cluster import job, live, node, report, run

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def queues(cluster):
    cluster.apply_queues(
        [
            Queue(name="top", greatest_max_runtime=8 * HOUR),
            Queue(name="plain", parent="top", greatest_max_runtime=24 * HOUR),
            Queue(name="brief", parent="top", default_max_runtime=HOUR),
            Queue(name="free", default_max_runtime=HOUR),
        ]
    )


@pytest.mark.parametrize(
    ("queue", "fields", "limit"),
    [
        ("brief", {}, HOUR),
        ("plain", {}, 8 * HOUR),
        ("brief", {"max_runtime": 8 * HOUR}, 8 * HOUR),
        ("brief", {"group": {"max_run_duration": 2 * HOUR}}, None),
        ("free", {"type": "service"}, None),
    ],
)
def test_only_a_batch_job_with_no_limit_gets_one(cluster, queue, fields, limit):
    given = job("j", queue=queue, **{"type": "batch"} | fields)
    assert cluster.submit(given).job.max_runtime == limit
    assert cluster.submit(given).job.version == 0


def test_a_default_ends_only_the_slow_element_of_a_sweep(cluster, clock):
    cluster.register_nodes([node("a")])
    run(cluster, job("j", 3, type="batch", queue="free", group={"max_concurrent": 1}))
    clock.advance(HOUR)
    cluster.settle()
    report(cluster, cluster.allocations("j"), "complete")
    counts = cluster.job_elements("j")["main"]
    assert (counts.failed, counts.running, counts.waiting) == (1, 1, 1)


def test_a_default_leaves_a_groups_own_limit(cluster):
    given = job("j", type="batch", queue="free")
    long = attrs.evolve(given.groups[0], name="long", max_run_duration=9 * HOUR)
    stored = cluster.submit(attrs.evolve(given, groups=[*given.groups, long])).job
    assert [stored.time_limit(each) for each in ("main", "long")] == [HOUR, 9 * HOUR]


@pytest.mark.parametrize("before", [None, 9 * HOUR])
def test_a_new_default_does_not_end_a_job_whose_priority_is_raised(cluster, clock, before):
    cluster.register_nodes([node("a")])
    cluster.apply_queues([Queue(name="q", default_max_runtime=before)])
    run(cluster, job("j", type="batch", queue="q"))
    clock.advance(2 * HOUR)
    cluster.apply_queues([Queue(name="q", default_max_runtime=HOUR)])
    run(cluster, job("j", type="batch", queue="q", priority=70))
    assert [each.time_limit for each in live(cluster, "j")] == [before]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_runtime": 9 * HOUR}, "is 9h"),
        ({"group": {"max_run_duration": 9 * HOUR}}, "is 9h"),
        ({"type": "service"}, "is required"),
    ],
)
def test_no_job_passes_the_greatest_of_any_queue_above_it(cluster, fields, words):
    with pytest.raises(InvalidJob, match=f'{words}; queue "top" allows at most 8h'):
        cluster.submit(job("j", queue="plain", **{"type": "batch"} | fields))


def test_a_default_above_the_greatest_is_refused(cluster):
    queue = Queue(name="q", default_max_runtime=2 * HOUR, greatest_max_runtime=HOUR)
    with pytest.raises(InvalidInput, match="at most greatest_max_runtime"):
        cluster.apply_queues([queue])
