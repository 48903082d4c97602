"""`resize`, and the reads of what a node holds."""

import random

import attrs
import pytest

from steppe.control.values import Paging
from steppe.structs import (
    Allotment,
    Conflict,
    DeviceRequest,
    InvalidInput,
    NotFound,
    Queue,
    Resources,
    SchedulerConfig,
)
from support.cluster import commit, gpus, job, live, node, placed, planned, report, run


def size(cpu, memory=256, **more):
    return {"app": Resources(cpu=cpu, memory=memory, **more)}


@pytest.fixture
def cluster(cluster):
    cluster.register_nodes([node("a")])
    return cluster


def started(cluster, spec):
    return cluster.place(spec).allocations[0]


def test_it_keeps_the_id_and_the_node_and_outlasts_evaluations(cluster):
    before = started(cluster, job("web"))
    after = cluster.resize(before.id, size(2500, 1024))
    assert (after.id, after.node_id, after.job) == (before.id, before.node_id, before.job)
    assert attrs.astuple(cluster.node_usage("a").free) == (1500, 7168, 99_700)
    cluster.evaluate("web")
    cluster.settle()
    assert cluster.allocations("web") == [after]
    assert cluster.resize(after.id, size(2500, 1024)).modify_index == after.modify_index


def test_an_update_in_place_keeps_a_size_that_the_jobs_own_would_not_fit(cluster):
    alloc = started(cluster, job("web", cpu=3000))
    cluster.resize(alloc.id, size(500))
    run(cluster, job("db", cpu=3500), job("web", cpu=3000, priority=55))
    (updated,) = cluster.allocations("web")
    assert (updated.id, updated.job.version, updated.terminal) == (alloc.id, 1, False)
    assert updated.resources.tasks["app"].cpu == 500


def test_a_replacement_has_the_jobs_size(cluster):
    cluster.stop_allocation(cluster.resize(started(cluster, job("web")).id, size(500)).id)
    cluster.settle()
    assert [(a.resources.tasks["app"].cpu, a.resized) for a in live(cluster, "web")] == [
        (1000, False)
    ]


@pytest.mark.parametrize("queue", ["", "team"])
def test_a_shrink_wakes_what_waits_for_room(cluster, queue):
    cluster.apply_queues([Queue(name="team")])
    alloc = started(cluster, job("web", cpu=4000))
    run(cluster, job("next", type="batch", queue=queue))
    cluster.resize(alloc.id, size(3000))
    cluster.settle()
    assert placed(cluster, "next") == {"a": 1}


def test_a_queues_limit_holds_and_a_shrink_wakes_what_waits_for_it(cluster):
    cluster.apply_queues([Queue(name="team", cpu=Allotment(limit=2000))])
    alloc = started(cluster, job("one", cpu=1500, type="batch", queue="team"))
    run(cluster, job("two", type="batch", queue="team"))
    with pytest.raises(Conflict, match="limit"):
        cluster.resize(alloc.id, size(2001))
    cluster.resize(alloc.id, size(1000))
    cluster.settle()
    assert placed(cluster, "two") == {"a": 1}
    assert cluster.queue_status(name="team")[0].resources["cpu"].held == 2000


def test_a_plan_from_before_a_growth_does_not_overbook(cluster):
    alloc = started(cluster, job("web"))
    plan = planned(cluster, job("db", cpu=3000))
    cluster.resize(alloc.id, size(2000))
    assert [*commit(cluster, plan).rejections.values()] == ["cpu exhausted"]


def test_memory_max_counts_only_with_oversubscription(cluster):
    alloc = started(cluster, job("web"))
    for allowed, expected in ((False, 0), (True, 900)):
        cluster.set_scheduler_config(SchedulerConfig(memory_oversubscription=allowed))
        after = cluster.resize(alloc.id, size(1000, memory_max=900))
        assert after.resources.tasks["app"].memory_max == expected


def test_a_task_with_whole_cores_changes_only_its_memory(cluster):
    (group,) = job("web").groups
    task = attrs.evolve(group.tasks[0], resources=Resources(cores=2))
    alloc = started(cluster, attrs.evolve(job("web"), groups=[attrs.evolve(group, tasks=[task])]))
    with pytest.raises(InvalidInput, match="give cores=2"):
        cluster.resize(alloc.id, size(100))
    given = cluster.resize(alloc.id, {"app": Resources(cores=2, memory=999)}).resources.tasks["app"]
    assert (given.cpu, given.cores, given.memory) == (2000, (0, 1), 999)


@pytest.mark.parametrize(
    ("tasks", "error", "words"),
    [
        (size(3001), Conflict, "cpu: it needs 2,001, and finds 2,000 of 4,000 free"),
        (size(100, 9000), Conflict, "memory"),
        (size(0), InvalidInput, "app.cpu"),
        (size(100, 1), InvalidInput, "app.memory"),
        (size(100, devices=[DeviceRequest("gpu")]), InvalidInput, "cannot change in place"),
        ({"ap": Resources()}, InvalidInput, 'did you mean "app"'),
        ({"app": 100}, InvalidInput, "of type Resources"),
    ],
)
def test_a_refusal_changes_nothing(cluster, tasks, error, words):
    alloc, leaving = started(cluster, job("web")), started(cluster, job("old"))
    cluster.stop_job("old")
    cluster.settle()
    index = cluster.index
    with pytest.raises(error, match=words):
        cluster.resize(alloc.id, tasks)
    with pytest.raises(Conflict, match="already stopped"):
        cluster.resize(leaving.id, size(100))
    with pytest.raises(NotFound):
        cluster.resize("absent", size(100))
    assert cluster.index == index


@pytest.mark.parametrize("seed", range(4))
def test_resizes_and_adoptions_among_evictions_keep_the_books(cluster, seed):
    rng = random.Random(seed)
    cluster.register_nodes([node("b"), node("c")])
    cluster.apply_queues([Queue(name=n, cpu=Allotment(quota=4000, limit=9000)) for n in "pq"])
    for step in range(80):
        terms = {"queue": rng.choice(["", "p", "q"]), "priority": rng.choice([20, 80])}
        spec = job(f"j{step}", cpu=rng.randrange(500, 2500), type="batch", **terms)
        allocs = cluster.allocations(live=True)
        try:
            match rng.randrange(4) if allocs else 0:
                case 0:
                    cluster.submit(attrs.evolve(spec, run_once=rng.random() < 0.5))
                case 1:
                    cluster.adopt(spec, node=rng.choice("abc"))
                case 2:
                    cluster.resize(rng.choice(allocs).id, size(rng.randrange(100, 3000)))
                case 3:
                    ending = [each for each in cluster.allocations() if each.terminal]
                    report(cluster, [rng.choice(allocs), *ending], "complete")
        except Conflict:
            continue
        cluster.settle()
        assert cluster.check() == []
    assert all(len(cluster.allocations(j.id)) <= 1 for j in cluster.jobs() if j.run_once)


def test_node_usage_tells_of_the_node_and_each_card(cluster):
    cards = gpus(4, ids=[*"wxyz"], attributes={"memory": "16 GiB"}, unhealthy=["z"])
    cards[0]["used_memory"] = {"x": 1000, "y": 20_000}
    cluster.register_nodes([node("a", devices=cards, reserved={"cpu": 500})])
    started(cluster, job("whole", devices=[DeviceRequest("gpu")]))
    started(cluster, job("part", devices=[DeviceRequest("gpu", memory=4096)]))
    cluster.stop_job("whole")
    cluster.settle()
    usage, plain = cluster.node_usage("a"), attrs.astuple
    assert [each.cpu for each in (usage.capacity, usage.booked, usage.releasing)] == [
        3500,
        1000,
        1000,
    ]
    assert plain(usage.free) == (1500, 7680, 99_400)
    assert {c.id: (plain(c.booked), plain(c.releasing), plain(c.free)) for c in usage.cards} == {
        "w": ((0, 0, 0), (1000, 16384, 1), (0, 0, 0)),
        "x": ((250, 4096, 0), (0, 0, 0), (750, 11288, 1)),
        "y": ((0, 0, 0), (0, 0, 0), (1000, 0, 1)),
        "z": ((0, 0, 0), (0, 0, 0), (0, 0, 0)),
    }


def lists_of_the_live(cluster):
    home = cluster.node("a").id
    pages = [{}, {"job_id": "web"}, {"node_id": home}, {"job_id": "web", "node_id": home}]
    return [
        lambda: cluster.allocations(live=True),
        lambda: cluster.allocations(namespace="*", live=True),
        lambda: cluster.allocations("web", live=True),
        lambda: cluster.allocations("web", namespace="*", live=True),
        lambda: cluster.node_allocations("a", live=True),
        *(lambda own=own: paged(cluster, Paging(size=2), **own) for own in pages),
        lambda: paged(cluster, Paging(size=2, reverse=True, namespace="*"))[::-1],
    ]


def paged(cluster, paging, **filters):
    page = cluster.allocation_page(paging, live=True, **filters)
    rest = attrs.evolve(paging, next_token=page.next_token)
    return [*page.items.values(), *(paged(cluster, rest, **filters) if page.next_token else ())]


def test_live_lists_leave_out_what_is_terminal(cluster):
    run(cluster, job("web", 7, cpu=100, type="batch"))
    first, _, third, *_ = cluster.allocations("web")
    cluster.stop_allocation(third.id)
    report(cluster, [first], "complete")
    expected = live(cluster, "web")
    assert len(expected) == 6
    for read in lists_of_the_live(cluster):
        assert read() == expected
    assert cluster.allocations(namespace="other", live=True) == []
