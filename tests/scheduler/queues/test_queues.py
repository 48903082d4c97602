"""Queue trees, the gates, shares and the order of service."""

from datetime import timedelta

import pytest

from steppe.control import Cluster
from steppe.scheduler import Planner
from steppe.structs import (
    NEVER,
    Allotment,
    Capability,
    Conflict,
    Constraint,
    CSIVolume,
    InvalidInput,
    InvalidJob,
    NodePool,
    Periodic,
    Queue,
    UpdateStrategy,
    UsagePolicy,
)
from support.cluster import commit, csi, gpus, job, live, node, placed, planned, report, run
from support.queues import (
    add_nodes,
    configure,
    counts,
    evicted,
    figure,
    gang,
    gpu_node,
    queue,
    task,
    waiting,
)


def faults(call, *arguments, **options):
    with pytest.raises(InvalidInput) as caught:
        call(*arguments, **options)
    return [str(each) for each in caught.value.faults]


def test_every_fault_is_named_and_nothing_is_stored(cluster):
    found = faults(
        cluster.apply_queues,
        [
            queue("fine"),
            queue("a", parent="b"),
            queue("b", parent="c"),
            queue("c", parent="a"),
            queue("orphan", parent="fone"),
            queue("big", 9, limit=8),
            queue("low", -2, weight=-1, node_pool="gpus"),
            queue("fine"),
        ],
    )
    assert found == [
        'queue "fine" appears more than once',
        'queue "a".parent: makes a cycle: a > b > c > a',
        'queue "b".parent: makes a cycle: b > c > a > b',
        'queue "c".parent: makes a cycle: c > a > b > c',
        'queue "orphan".parent: there is no queue "fone"; did you mean "fine"?',
        'queue "big".gpu.quota: must be at most the limit (8), got 9',
        'queue "low".gpu.quota: must be from 0 to 9,007,199,254,740,992, or "unlimited", got -2',
        'queue "low".gpu.weight: must be 0 or more, got -1',
        'queue "low".node_pool: there is no node pool "gpus"',
    ]
    assert cluster.queues() == []


def test_a_tree_may_be_deep_but_not_endless(cluster):
    chain = [queue(f"q{n}", parent=f"q{n - 1}" if n else "") for n in range(101)]
    assert faults(cluster.apply_queues, chain) == [
        'queue "q100".parent: makes the tree deeper than 100'
    ]
    add_nodes(cluster, 1)
    cluster.apply_queues(chain[:100])
    run(cluster, task("j", "q99", count=2))
    assert set(figure(cluster, "held").values()) == {1}


def test_quotas_that_cannot_all_hold_draw_a_warning(cluster):
    add_nodes(cluster, 8)
    queues = [queue("top", 9), queue("a", 5, parent="top"), queue("b", 5, parent="top")]
    assert [each.split(", so")[0] for each in cluster.apply_queues(queues)] == [
        'the gpu quotas in node pool "default" add up to 9, but its capacity is 8',
        'the gpu quotas in queue "top" add up to 10, but its quota is 9',
    ]
    index = cluster.index
    cluster.apply_queues(queues)
    assert cluster.index == index


def test_a_queue_in_use_keeps_its_place(cluster):
    cluster.apply_node_pool(NodePool(name="other"))
    cluster.apply_queues([queue("top"), queue("a", parent="top")])
    run(cluster, task("j", "a"))
    assert "it has live jobs (j)" in faults(cluster.apply_queues, [queue("b", parent="a")])[0]
    assert "cannot move" in faults(cluster.apply_queues, [queue("top", node_pool="other")])[0]
    for name, cause in (("top", r"children \(a\)"), ("a", r"live jobs \(j\)")):
        with pytest.raises(Conflict, match=cause):
            cluster.delete_queue(name)
    cluster.stop_job("j")
    cluster.settle()
    cluster.delete_queue("a")
    assert [each.name for each in cluster.queues()] == ["top"]
    with pytest.raises(InvalidJob, match='there is no queue "a"'):
        cluster.start_job("j")


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        (task("j", "nope"), 'queue: there is no queue "nope"'),
        (task("j", "top"), 'queue: "top" has children (a), and only a leaf takes jobs'),
        (task("j", "a", node_pool="all"), 'queue: "a" is of node pool "default", not "all"'),
        (task("j", "a", type="system"), "queue: is only for service and batch jobs"),
        (task("j", "a", group={"min_count": 1}), "groups[0].min_count: needs a gang block"),
        (gang("j", "a", 1, 2, least=3), "groups[0].min_count: must be from 0 to count (2)"),
        (gang("j", "a", 1, 2, least=0), "gang: needs at least one member"),
        (task("j", "a", max_runtime=timedelta(0)), "max_runtime: must be at least 1s"),
    ],
)
def test_a_job_that_cannot_be_queued_is_refused(cluster, spec, fault):
    cluster.apply_queues([queue("top"), queue("a", parent="top")])
    (found,) = faults(cluster.submit, spec)
    assert found.startswith(fault)


def test_the_default_queue_takes_the_jobs_that_it_can(cluster):
    assert "no queue" in faults(configure, cluster, default_queue="a")[0]
    cluster.apply_queues([queue("a")])
    configure(cluster, default_queue="a")
    run(cluster, job("in"), job("system", type="system"))
    assert {each.id: each.queue for each in cluster.jobs()} == {"in": "a", "system": ""}
    assert cluster.submit(job("in")).job.version == 0
    with pytest.raises(Conflict):
        cluster.delete_queue("a")


def test_a_limit_binds_at_every_level_and_says_so(cluster):
    add_nodes(cluster, 8)
    leaves = [queue("a", limit=2, parent="top"), queue("b", parent="top")]
    cluster.apply_queues([queue("top", limit=5), *leaves])
    run(cluster, task("x", "a", count=3), task("y", "b", count=4))
    assert counts(cluster, "x", "y") == [2, 3]
    assert str(waiting(cluster, "x")) == (
        'over_limit: queue "a" holds 2 GPUs, and 1 more would pass its limit of 2'
    )
    assert (waiting(cluster, "y").queue, waiting(cluster, "y").bound) == ("top", 5)
    cluster.apply_queues([queue("top")])
    cluster.settle()
    assert counts(cluster, "x", "y") == [2, 4]


def test_work_that_is_not_preemptible_lives_inside_the_quota(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 2)])
    run(cluster, task("web", "a", count=3, type="service"), task("batch", "a", count=5))
    assert counts(cluster, "web", "batch") == [2, 5]
    assert waiting(cluster, "web").reason == "non_preemptible_over_quota"
    assert figure(cluster, "non_preemptible") == {"a": 2}


def test_parts_of_cards_are_summed_and_then_rounded_up(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", limit=2)])
    run(cluster, task("j", "a", count=9, millicores=300))
    assert (counts(cluster, "j"), figure(cluster, "held")) == ([6], {"a": 2})


def test_a_limit_holds_where_a_card_costs_more_than_on_another_node(cluster):
    shared = node("shared", devices=gpus(1, shares=2), simulated=True)
    cluster.register_nodes([shared, gpu_node("whole", 1)])
    cluster.apply_queues([queue("a", limit=1)])
    pinned = [Constraint("${node.unique.name}", "=", "shared")]
    run(cluster, task("first", "a", constraints=pinned))
    run(cluster, task("other", "", constraints=pinned), task("second", "a"))
    assert counts(cluster, "first", "second") == [1, 0]
    assert waiting(cluster, "second").reason == "over_limit"


def test_an_update_in_place_cannot_pass_the_limit_of_its_new_queue(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a"), queue("b", limit=2)])
    run(cluster, task("j", "a", count=3))
    run(cluster, task("j", "b", count=3))
    assert figure(cluster, "held") == {"a": 1, "b": 2}
    assert waiting(cluster, "j").reason == "over_limit"
    cluster.apply_queues([queue("b", limit=3)])
    assert cluster.plan(task("j", "b", count=4)).placed == []
    run(cluster, task("j", "b", count=4))
    assert figure(cluster, "held") == {"a": 0, "b": 3}


def test_shares_go_down_a_tree(cluster):
    """E10, with the limit of E4."""
    add_nodes(cluster, *[8] * 8)
    leaves = [queue("x1", 8, parent="x"), queue("x2", 8, weight=3, parent="x")]
    cluster.apply_queues([queue("x", 24), queue("y", 24, limit=28), *leaves])
    run(cluster, task("j1", "x1", count=60), task("j2", "x2", count=10), task("j3", "y", count=99))
    assert figure(cluster, "demand") == {"x": 70, "x1": 60, "x2": 10, "y": 28}
    assert figure(cluster, "share") == {"x": 36, "x1": 26, "x2": 10, "y": 28}
    assert figure(cluster, "held") == figure(cluster, "share")
    assert not evicted(cluster)


def test_capacity_leaves_out_closed_nodes_and_unqueued_work(cluster):
    add_nodes(cluster, 8, 8, 8)
    cluster.apply_queues([queue("a")])
    on = {name: [Constraint("${node.unique.name}", "=", name)] for name in ("n1", "n2")}
    run(cluster, task("u1", "", 3, constraints=on["n1"]), task("u2", "", 2, constraints=on["n2"]))
    run(cluster, task("q", "a", 4, constraints=on["n1"]))
    assert figure(cluster, "capacity") == {"a": 19}
    cluster.set_node_eligibility("n1", False)
    assert figure(cluster, "capacity") == {"a": 14}


def test_a_unit_that_could_never_run_is_no_demand(cluster):
    add_nodes(cluster, 8, 8)
    cluster.apply_queues([queue("a")])
    run(cluster, task("wide", "a", 9), gang("many", "a", 8, 3), task("fine", "a", 2))
    assert figure(cluster, "demand") == {"a": 2}
    assert {waiting(cluster, each).reason for each in ("wide", "many")} == {"never_fits"}
    cluster.register_nodes([gpu_node("big", 16)])
    cluster.settle()
    assert counts(cluster, "wide", "many") in ([1, 0], [0, 3])


def test_the_order_inside_a_queue_and_between_queues(cluster):
    cluster.apply_queues([queue("a"), queue("b", priority=200), queue("c", 1)])
    jobs = [task("a1", "a"), task("a2", "a", priority=90), task("a0", "a")]
    add_nodes(cluster, 8)
    run(cluster, task("all", "", 8))
    run(cluster, *jobs, task("b1", "b"), task("c1", "c"))
    listed = [each for status in cluster.queue_status() for each in status.jobs]
    order = [each.job_id for each in sorted(listed, key=lambda each: each.position)]
    assert order == ["c1", "b1", "a2", "a1", "a0"]
    cluster.stop_job("all")
    cluster.settle()
    assert [each.job_id for each in cluster.allocations()[1:]] == order


def test_jobs_that_are_submitted_together_are_served_in_that_order(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a")])
    cluster.submit_all(task(name, "a") for name in "cdabe")
    cluster.settle()
    assert [each.job_id for each in cluster.allocations()] == [*"cdabe"]


def test_a_unit_that_fails_blocks_nobody(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a")])
    run(cluster, task("first", "a", 4), task("big", "a", 8), task("small", "a", 4))
    assert counts(cluster, "first", "big", "small") == [1, 0, 1]
    assert waiting(cluster, "big").reason == "no_capacity"


def test_gpu_asks_are_packed(cluster):
    add_nodes(cluster, 8, 4, 8)
    cluster.apply_queues([queue("a")])
    run(cluster, task("j", "a", 2, count=3))
    assert placed(cluster, "j") == {"n2": 2, "n1": 1}


def test_a_pass_that_changes_nothing_writes_nothing(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", reserve_after=NEVER)])
    run(cluster, task("j", "a", 3, count=4), task("other", "", 0))
    cluster.stop_job("other")
    cluster.settle()
    commits = cluster.commits(cluster.job("other").job_modify_index)
    assert {e.value.job_id for c in commits for e in c.events if e.kind == "evaluation"} == {
        "other"
    }
    assert cluster.next_due() is None


def test_each_pool_is_divided_on_its_own(cluster):
    cluster.register_nodes([gpu_node("old", pool="v100"), gpu_node("new", 4, pool="h100")])
    cluster.apply_queues([queue("a", node_pool="v100"), queue("b", node_pool="h100")])
    run(
        cluster,
        task("x", "a", count=9, node_pool="v100"),
        task("y", "b", count=9, node_pool="h100"),
    )
    assert figure(cluster, "share") == figure(cluster, "held") == {"a": 8, "b": 4}


def test_a_rolling_update_and_a_failure_in_a_queue(cluster, advance):
    add_nodes(cluster, 4, simulated=False)
    cluster.apply_queues([queue("a", 2, limit=2)])
    run(cluster, task("web", "a", count=2, type="service"))
    report(cluster, live(cluster, "web")[:1], "failed")
    assert counts(cluster, "web") == [1]
    advance(cluster, seconds=31)
    assert counts(cluster, "web") == [2]
    add_nodes(cluster, 4)
    run(cluster, task("web", "a", count=2, type="service", config={"v": 2}))
    assert [each.job.version for each in live(cluster, "web")] == [1, 1]
    assert cluster.deployments("web")[-1].status == "successful"


def test_the_applier_checks_a_limit_again(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([Queue(name="a", cpu=Allotment(limit=150))])
    first, second = (planned(cluster, task(name, "a", 0)) for name in "xy")
    assert commit(cluster, first).evaluation
    assert "over_limit" in str(commit(cluster, second).rejections)
    assert counts(cluster, "x", "y") == [1, 0]


def test_a_scheduler_of_an_embedders_cannot_pass_a_limit(clock):
    class Greedy:
        attempts = 2

        def schedule(self, context):
            planner = Planner(context)
            planner.place("main", 0)
            return planner.finish()

    with Cluster.open(":memory:", clock=clock, schedulers={"batch": Greedy()}) as cluster:
        add_nodes(cluster, 8)
        cluster.apply_queues([queue("a", limit=3)])
        run(cluster, task("x", "a", 2), task("y", "a", 2))
        assert (counts(cluster, "x", "y"), cluster.check()) == ([1, 0], [])


def test_place_and_plan_follow_the_queue(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([Queue(name="a", cpu=Allotment(limit=150))])
    assert cluster.place(task("x", "a"))
    assert cluster.place(task("y", "a")).refusal.waiting.resource == "cpu"
    assert "would pass its limit of 150" in str(cluster.plan(task("y", "a")).explanation)
    assert [each.id for each in cluster.jobs()] == ["x"]


def test_a_batch_that_is_taken_back_leaves_no_trace_in_memory(cluster):
    add_nodes(cluster, 1)
    cluster.apply_queues([queue("a")])

    def attempt():
        with cluster.batch():
            run(cluster, task("ghost", "a", count=2))
            raise KeyError

    with pytest.raises(KeyError):
        attempt()
    run(cluster, task("x", "a"), task("y", "a"))
    assert [each.job_id for each in cluster.queue_status()[0].jobs] == ["y"]


@pytest.mark.parametrize(
    ("half_life", "use"), [(None, 0.25), (timedelta(minutes=10), (1 / 8 - 1 / 16) / (15 / 16))]
)
def test_use_is_weighed_by_age_and_survives_a_restart(connect, advance, half_life, use):
    cluster = connect()
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a")])
    configure(cluster, usage=UsagePolicy(window=timedelta(hours=1), half_life=half_life))
    run(cluster, task("j", "a", 8, config={"run_for": "10m"}))
    advance(cluster, minutes=40)
    assert figure(connect(), "usage")["a"] == pytest.approx(use, abs=0.015)
    advance(cluster, minutes=35)
    assert figure(cluster, "usage") == {"a": 0}


def test_a_queue_that_has_had_the_pool_yields_it(cluster, advance):
    add_nodes(cluster, 8)
    cluster.apply_queues(queue(name, reserve_after=NEVER) for name in "ab")
    configure(cluster, usage=UsagePolicy(window=timedelta(hours=1)))
    run(cluster, task("x", "a", count=8))
    advance(cluster, minutes=30)
    run(cluster, task("y", "b", count=8))
    assert counts(cluster, "x", "y") == [0, 8]
    advance(cluster, minutes=30)
    assert counts(cluster, "x", "y") == [3, 5]
    configure(cluster, usage=None)
    cluster.settle()
    assert cluster.next_due() is None
    assert figure(cluster, "usage") == {"a": 0, "b": 0}


def test_a_check_that_raises_for_one_job_stops_no_other(clock):
    def check(query):
        assert query.job.id != "bad"
        return ()

    with Cluster.open(":memory:", clock=clock, checks=[check]) as cluster:
        add_nodes(cluster, 8)
        cluster.apply_queues([queue("a")])
        run(cluster, task("bad", "a"), task("good", "a"))
        assert (counts(cluster, "bad", "good"), figure(cluster, "held")) == ([0, 1], {"a": 1})
        assert cluster.evaluations("bad")[0].crashes == 1


def test_a_repair_during_a_canary_is_held_to_its_own_queues_limit(cluster, advance):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 2, limit=2), queue("b", 4)])
    service = {"count": 2, "type": "service", "group": {"update": UpdateStrategy(canary=1)}}
    run(cluster, task("web", "a", **service))
    run(cluster, task("other", "a"), task("web", "b", config={"v": 2}, **service))
    report(cluster, live(cluster, "web")[:1], "failed")
    advance(cluster, minutes=2)
    assert (waiting(cluster, "web").reason, waiting(cluster, "web").queue) == ("over_limit", "a")


def test_a_service_may_wait_in_a_queue_past_its_progress_deadline(cluster, advance):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("a", 2)])
    run(cluster, task("web", "a", count=4, type="service"))
    advance(cluster, hours=1)
    cluster.apply_queues([queue("a", 4)])
    cluster.settle()
    assert (counts(cluster, "web"), cluster.deployments()[0].status) == ([4], "successful")


def test_stopping_and_starting_a_job_does_not_jump_the_line(cluster):
    cluster.apply_queues([queue("a")])
    run(cluster, task("low", "a", priority=10), task("high", "a", priority=90, preemptible=True))
    cluster.stop_job("low")
    cluster.start_job("low")
    add_nodes(cluster, 1)
    cluster.settle()
    assert [each.job_id for each in cluster.allocations()] == ["high"]


def test_periodic_children_run_in_their_parents_queue(cluster, advance):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", limit=2)])
    run(cluster, task("cron", "a", periodic=Periodic(crons=["* * * * *"])))
    advance(cluster, minutes=3)
    assert (figure(cluster, "held"), figure(cluster, "demand")) == ({"a": 2}, {"a": 2})
    assert len(cluster.queue_status()[0].jobs) == 1


def test_jobs_of_one_pass_do_not_share_a_single_writer_volume(cluster):
    add_nodes(cluster, 4, 4, csi_plugins={"ebs": {}})
    modes = Capability(access_mode="single-node-writer", attachment_mode="file-system")
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs", capabilities=[modes]))
    cluster.apply_queues([queue("a")])
    run(cluster, *(task(name, "a", group=csi("data")) for name in "xy"))
    assert counts(cluster, "x", "y") == [1, 0]
    cluster.stop_job("x")
    cluster.settle()
    assert counts(cluster, "y") == [1]


def test_the_fragmentation_algorithm_ranks_in_a_queue_too(cluster):
    add_nodes(cluster, 2, 2, simulated=False)
    configure(cluster, algorithm="fragmentation")
    cluster.apply_queues([queue("a"), queue("b", 2)])
    run(cluster, *(task(f"j{n}", "a", millicores=500) for n in range(8)))
    assert all("fragmentation" in each.scores for each in cluster.allocations())
    run(cluster, task("x", "b"), task("y", "b"))
    assert (counts(cluster, "x", "y"), evicted(cluster).total()) == ([1, 1], 4)


def test_two_processes_follow_each_others_passes(connect):
    one, other = connect(), connect()
    add_nodes(one, 4)
    one.apply_queues([queue("a", 2), queue("b", 2)])
    run(one, task("x", "a", count=4))
    run(one, task("y", "b"))
    run(other, task("z", "b"))
    other.stop_job("y")
    one.settle()
    run(one, task("w", "b"))
    assert counts(other, "x", "z", "w") == [2, 1, 1]
    assert one.queue_status() == other.queue_status()
