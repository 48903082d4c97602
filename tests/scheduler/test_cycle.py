"""Jobs with and without a queue share one cycle, and each sees what those before it did."""

import attrs
import pytest

from steppe.scheduler.queues.pending import PendingQueue
from steppe.structs import Capability, CSIVolume, Periodic, StoreError
from support.cluster import csi, job, node, placed, run
from support.queues import add_nodes, counts, queue, task, waiting


def commits_that_place(cluster, *jobs):
    """Submit and settle. Returns the jobs of each operation that placed something."""
    index = cluster.index
    run(cluster, *jobs)
    by_index = {}
    for alloc in (each for each in cluster.allocations() if each.create_index > index):
        by_index.setdefault(alloc.create_index, set()).add(alloc.job_id)
    return [by_index[each] for each in sorted(by_index)]


def test_a_queued_job_gets_what_an_unqueued_one_leaves_in_the_same_operation(cluster):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("q")])
    jobs = task("queued", "q", count=3), task("free", "", count=2)
    assert commits_that_place(cluster, *jobs) == [{"queued", "free"}]
    assert counts(cluster, "free", "queued") == [2, 2]


def test_only_one_job_of_a_cycle_claims_volumes_and_others_join_it(cluster):
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}})])
    mode = [Capability("single-node-writer")]
    cluster.register_volume(CSIVolume(id="disk", plugin_id="ebs", capabilities=mode))
    batch = {"type": "batch", "cpu": 100}
    first, second = (job(name, group=csi("disk"), **batch) for name in ("first", "second"))
    assert commits_that_place(cluster, first, job("plain", **batch), second) == [{"first", "plain"}]


def test_a_dry_run_of_a_queued_job_takes_the_actions_in_the_real_order(cluster):
    add_nodes(cluster, 4, 2)
    cluster.apply_queues([queue("q")])
    run(cluster, task("low", "q", 4, priority=10))
    both = task("both", "q", 4, priority=90)
    small = attrs.evolve(task("", "q", 2).groups[0], name="small", count=2)
    both = attrs.evolve(both, groups=[*both.groups, small])
    plan = cluster.plan(both)
    run(cluster, both)
    foreseen = {each.name: each.node_name for each in plan.placed}
    assert foreseen == {each.name: each.node_name for each in cluster.allocations("both")}
    assert foreseen == {"both.small[0]": "n2", "both.main[0]": "n1"}
    assert plan.explanation.waiting.reason == waiting(cluster, "both").reason


@pytest.mark.parametrize("nodes", [2, 70])
def test_a_launch_that_runs_everywhere_takes_no_later_node(cluster, nodes):
    cluster.register_nodes(node(f"n{n}") for n in range(nodes))
    run(cluster, job("tidy", type="sysbatch", periodic=Periodic(crons=["0 0 1 1 *"])))
    cluster.force_launch("tidy")
    cluster.settle()
    (child,) = (each.id for each in cluster.jobs() if each.parent_id)
    cluster.register_nodes([node("late")])
    cluster.evaluate(child)
    cluster.settle()
    assert sorted(placed(cluster, child)) == sorted(f"n{n}" for n in range(nodes))


def test_a_fault_among_the_queues_keeps_no_other_job_waiting(cluster, monkeypatch):
    def unreadable(*_):
        raise StoreError("a queued job cannot be read")

    add_nodes(cluster, 4)
    cluster.apply_queues([queue("q")])
    monkeypatch.setattr(PendingQueue, "catch_up", unreadable)
    with pytest.raises(StoreError, match="cannot be read"):
        run(cluster, task("queued", "q"), task("free", ""))
    assert counts(cluster, "free", "queued") == [1, 0]
