"""Where a system job's allocations go, and what is reported when they cannot."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler import SysbatchScheduler, SystemScheduler
from steppe.structs import Constraint, EphemeralDisk
from steppe.structs.plan import GroupChanges
from support.lifecycle import (
    SCHEDULERS,
    TAINTED,
    UNNEEDED,
    assert_at_rest,
    fate,
    held,
    ids,
    process,
    statuses,
    store_nodes,
)


def constrained(job, *rule):
    return evolve(job, constraints=[*job.constraints, Constraint(*rule)])


def by_class(**classes):
    """A system job with a group for each name, which is kept to one class of node."""
    job = mock.system_job()
    groups = [
        evolve(job.groups[0], name=name, constraints=[Constraint("${node.class}", "==", wanted)])
        for name, wanted in classes.items()
    ]
    return evolve(job, groups=groups)


def where(allocs):
    return sorted((each.group, each.node_name) for each in allocs)


def test_every_node_gets_one_allocation(harness):
    nodes = store_nodes(harness, 10)
    job = harness.state.upsert_job(mock.system_job())
    done = process(harness, job)
    (plan,) = harness.plans
    stored = harness.state.allocations(job.id)
    assert plan.annotations is None
    assert len(plan.placed) == len(stored) == 10
    assert {each.node_id for each in stored} == ids(nodes)
    assert {(each.name, *statuses(each)) for each in stored} == {
        ("my-job.web[0]", "run", "pending")
    }
    assert all(each.metrics.nodes_available == {"dc1": 10} for each in stored)
    assert done.queued == {"web": 0}
    assert_at_rest(harness, job)


@pytest.mark.parametrize("sticky", [True, False])
def test_a_failed_allocation_is_replaced_on_its_node(harness, sticky):
    store_nodes(harness, 10)
    job = mock.with_group(mock.system_job(), disk=EphemeralDisk(sticky=sticky))
    job = harness.state.upsert_job(job)
    process(harness, job)
    failed = harness.allocs(job)[4]
    harness.report([failed], "failed")
    process(harness, job, "node-update")
    first, second = harness.plans
    (successor,) = second.placed
    assert len(first.placed) == 10
    assert (successor.node_id, successor.previous_allocation) == (failed.node_id, failed.id)
    assert second.stopped == []
    assert_at_rest(harness, job)


def test_a_successor_is_linked_to_the_latest_allocation_that_ended(harness):
    store_nodes(harness, 1)
    job = harness.state.upsert_job(mock.system_job())
    for status in ("failed", "complete"):
        process(harness, job)
        harness.report(harness.allocs(job), status)
    process(harness, job)
    first, second, third = harness.state.allocations(job.id)
    assert (second.previous_allocation, third.previous_allocation) == (first.id, second.id)


def test_a_full_node_stays_queued_until_it_has_room(harness):
    (node,) = store_nodes(harness, 1)
    large = (mock.with_group(mock.system_job(), disk=EphemeralDisk(size=61440)) for _ in range(2))
    first, second = map(harness.state.upsert_job, large)
    process(harness, first)
    done = process(harness, second)
    assert (len(harness.allocs(first)), len(harness.allocs(second))) == (1, 0)
    assert len(harness.plans) == 1
    assert done.queued == {"web": 1}
    assert done.failed["web"].dimension_exhausted == {"disk": 1}
    (blocked,) = harness.created_evals
    assert (blocked.status, blocked.node_id, done.blocked_eval) == ("blocked", node.id, "")

    stopping = harness.allocs(first)
    harness.cluster.stop_job(first.id)
    harness.settle()
    harness.report(stopping, "complete")
    harness.settle()
    assert len(harness.allocs(second)) == 1
    assert harness.state.evaluation(blocked.id).status == "complete"


def test_several_full_nodes_share_one_blocked_evaluation(harness):
    store_nodes(harness, 1)
    small = store_nodes(harness, 3, cpu=400)
    job = harness.state.upsert_job(mock.system_job())
    done = process(harness, job)
    assert (len(harness.allocs(job)), done.queued) == (1, {"web": 3})
    assert done.failed["web"].dimension_exhausted == {"cpu": 3}
    assert [each.node_id for each in harness.created_evals] == [small[0].id]


def test_annotations_count_only_the_nodes_that_pass(harness):
    store_nodes(harness, 9, node_class="foo")
    store_nodes(harness, 1, node_class="bar")
    job = harness.state.upsert_job(constrained(mock.system_job(), "${node.class}", "==", "foo"))
    process(harness, job, annotate=True)
    (plan,) = harness.plans
    stored = harness.state.allocations(job.id)
    assert len(plan.placed) == len(stored) == 9
    assert all(each.metrics.nodes_available == {"dc1": 10} for each in stored)
    assert plan.annotations == {"web": GroupChanges(place=9)}


def test_a_node_that_joins_gets_the_only_new_allocation(harness):
    job = harness.state.upsert_job(mock.system_job())
    harness.state.upsert_allocs([held(job, node) for node in store_nodes(harness, 10)])
    (new,) = store_nodes(harness, 1)
    process(harness, job, "node-update")
    (plan,) = harness.plans
    assert ([each.node_id for each in plan.placed], plan.stopped) == ([new.id], [])
    assert len(harness.allocs(job)) == 11


def test_no_nodes_is_no_failure(harness):
    done = process(harness, harness.state.upsert_job(mock.system_job()))
    assert (harness.plans, harness.created_evals) == ([], [])
    assert (done.queued, done.failed) == ({"web": 0}, {})


def test_a_covered_node_needs_no_plan(harness):
    job = harness.state.upsert_job(mock.system_job())
    harness.state.upsert_alloc(held(job, *store_nodes(harness, 1)))
    assert process(harness, job, "node-update").queued == {"web": 0}
    assert harness.plans == []


def test_a_filtered_node_is_reported_but_not_queued(harness):
    store_nodes(harness, 1, attributes=mock.node().attributes | {"kernel.name": "darwin"})
    done = process(harness, harness.state.upsert_job(mock.system_job()), "node-update")
    assert done.queued == {"web": 0}
    assert done.failed["web"].constraint_filtered == {"${attr.kernel.name} = linux": 1}
    assert (harness.plans, harness.created_evals, done.blocked_eval) == ([], [], "")


def test_an_allocation_that_is_being_stopped_does_not_hide_a_failure(harness):
    job = harness.state.upsert_job(mock.system_job())
    old = harness.state.upsert_alloc(held(job, *store_nodes(harness, 1, datacenter="dc2")))
    store_nodes(harness, 1, attributes={})
    done = process(harness, job)
    assert fate(harness, old) == ("stop", "pending", UNNEEDED)
    assert done.failed["web"].nodes_filtered == 1


def test_a_group_fails_once_it_keeps_nothing_on_a_ready_node(harness):
    (a,) = store_nodes(harness, 1, name="A", node_class="Class-A")
    store_nodes(harness, 1, name="B", node_class="Class-B")
    job = harness.state.upsert_job(by_class(groupA="Class-A", groupB="Class-B"))
    done = process(harness, job)
    (plan,) = harness.plans
    assert where(plan.placed) == [("groupA", "A"), ("groupB", "B")]
    assert {each.eval_id for each in plan.placed} == {done.id}
    assert done.queued == {"groupA": 0, "groupB": 0}

    harness.state.update_node_eligibility(a.id, False)
    process(harness, job, "node-update", node_id=a.id)
    assert len(harness.plans) == 1

    (b2,) = store_nodes(harness, 1, name="B2", node_class="Class-B")
    done = process(harness, job, "node-update", node_id=b2.id)
    _, plan = harness.plans
    assert [(each.node_id, each.eval_id) for each in plan.placed] == [(b2.id, done.id)]
    assert set(done.failed) == {"groupA"}
    assert where(harness.allocs(job)) == [("groupA", "A"), ("groupB", "B"), ("groupB", "B2")]


def test_an_ineligible_node_keeps_its_allocation_until_that_is_outdated(harness):
    (node,) = store_nodes(harness, 1)
    job = harness.state.upsert_job(mock.system_job())
    assert process(harness, job).queued == {"web": 0}
    (alloc,) = harness.allocs(job)

    harness.state.update_node_eligibility(node.id, False)
    process(harness, job, "node-update")
    assert len(harness.plans) == 1
    assert fate(harness, alloc) == ("run", "pending", "")

    job = harness.state.upsert_job(evolve(job, meta=job.meta | {"version": "2"}))
    done = process(harness, job, annotate=True)
    _, plan = harness.plans
    assert (done.failed, done.queued, plan.placed) == ({}, {"web": 0}, [])
    assert fate(harness, alloc) == ("stop", "pending", UNNEEDED)
    assert_at_rest(harness, job)


def test_some_filtered_nodes_are_no_failure(harness):
    store_nodes(harness, 1, meta={"tag": "aaaaaa"})
    suitable = store_nodes(harness, 2, meta={"tag": "foo"})
    store_nodes(harness, 1, meta={"tag": "foo"}, eligible=False)
    job = harness.state.upsert_job(constrained(mock.system_job(), "${meta.tag}", "=", "foo"))
    done = process(harness, job)
    (plan,) = harness.plans
    stored = harness.state.allocations(job.id)
    assert plan.annotations is None
    assert set(plan.node_allocation) == {each.node_id for each in stored} == ids(suitable)
    assert [each.desired_status for each in stored] == ["run", "run"]
    assert (done.queued, done.failed) == ({"web": 0}, {})
    assert harness.state.job(job.id).status == "running"


def test_each_group_goes_to_its_own_class(harness):
    for color in ("green", "blue"):
        store_nodes(harness, 1, name=color, node_class=color)
    job = harness.state.upsert_job(by_class(web="green", web2="blue"))
    done = process(harness, job, "node-update")
    (plan,) = harness.plans
    assert where(plan.placed) == [("web", "green"), ("web2", "blue")]
    assert (done.queued, done.failed) == ({"web": 0, "web2": 0}, {})


def test_draining_one_class_leaves_the_other_group_alone(harness):
    green = harness.state.upsert_node(mock.draining_node(node_class="green"))
    (blue,) = store_nodes(harness, 1, node_class="blue")
    job = harness.state.upsert_job(by_class(web="green", web2="blue"))
    web, web2 = harness.state.upsert_allocs(
        [held(job, green, migrate=True), held(job, blue, group="web2")]
    )
    process(harness, job, "node-update")
    (plan,) = harness.plans
    assert (list(plan.node_update), ids(plan.stopped), plan.placed) == ([green.id], {web.id}, [])
    assert fate(harness, web) == ("stop", "pending", TAINTED)
    assert web2.name == "my-job.web2[0]"
    assert harness.state.allocation(web2.id) == web2


@pytest.mark.parametrize(
    ("make", "attempts"), [(mock.system_job, 5), (mock.sysbatch_job, 2)], ids=["system", "sysbatch"]
)
def test_refused_plans_fail_the_evaluation(harness, make, attempts):
    store_nodes(harness, 10)
    job = harness.state.upsert_job(make())
    harness.reject_plans = True
    done = harness.process(SCHEDULERS[job.type], mock.evaluation(job))
    assert harness.state.allocations(job.id) == []
    assert (len(harness.plans), harness.evals) == (attempts, [done])
    assert done.status == "failed"
    assert done.status_description == f"maximum attempts reached ({attempts})"
    harness.reject_plans = False
    harness.advance("1m")
    assert len(harness.state.allocations(job.id)) == 10


ALWAYS_REFUSED = [
    *("scheduled", "alloc-failure", "alloc-reschedule"),
    *("max-disconnect-timeout", "max-plan-attempts"),
]
ALWAYS_HANDLED = [
    *("job-register", "job-deregister", "job-scaling", "node-update", "node-drain", "alloc-stop"),
    *("reconnect", "queued-allocs", "failed-follow-up", "deployment-watcher", "rolling-update"),
    "preemption",
]


@pytest.mark.parametrize(
    ("scheduler", "make", "refused", "handled"),
    [
        (SystemScheduler, mock.system_job, [*ALWAYS_REFUSED, "periodic-job"], ALWAYS_HANDLED),
        (SysbatchScheduler, mock.sysbatch_job, ALWAYS_REFUSED, ["periodic-job", *ALWAYS_HANDLED]),
    ],
    ids=["system", "sysbatch"],
)
def test_only_some_triggers_are_handled(harness, scheduler, make, refused, handled):
    store_nodes(harness, 1)
    job = harness.state.upsert_job(make())
    for trigger in refused:
        done = harness.process(scheduler, mock.evaluation(job, trigger))
        reason = f"scheduler cannot handle '{trigger}' evaluation reason"
        assert (done.status, done.status_description) == ("failed", reason)
    assert harness.plans == []
    for trigger in handled:
        process(harness, job, trigger)
        assert len(harness.plans) == 1
