"""New versions of a system job, and its end."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler import SystemScheduler
from steppe.structs import Constraint, UpdateStrategy
from steppe.structs.plan import GroupChanges
from support.lifecycle import (
    AT_ONCE,
    UNNEEDED,
    UPDATING,
    assert_at_rest,
    changed,
    fate,
    held,
    ids,
    process,
    seconds,
    store_nodes,
    touched,
)


def on_nodes(harness, count):
    """A stored system job, and its allocation on each of so many new nodes."""
    job = harness.state.upsert_job(mock.system_job())
    return job, harness.state.upsert_allocs([held(job, n) for n in store_nodes(harness, count)])


def ports(alloc):
    return {each.label: each.value for each in alloc.resources.all_ports}


def test_a_destructive_change_replaces_only_what_is_live(harness):
    job, old = on_nodes(harness, 10)
    nodes = harness.state.nodes()
    harness.state.upsert_allocs([held(job, node, desired_status="stop") for node in nodes[:5]])
    job = harness.state.upsert_job(changed(job))
    process(harness, job)
    (plan,) = harness.plans
    assert len(plan.stopped) == len(plan.placed) == len(harness.allocs(job)) == 10
    assert ids(plan.stopped) == ids(old)
    assert {fate(harness, each) for each in old} == {("stop", "pending", UPDATING)}
    assert_at_rest(harness, job)


def test_successors_are_chained_to_their_predecessors(harness):
    store_nodes(harness, 10)
    job = harness.state.upsert_job(mock.system_job())
    process(harness, job)
    old = harness.allocs(job)
    job = harness.state.upsert_job(mock.with_task(job, env={"foo": "bar"}))
    joined = store_nodes(harness, 2)
    process(harness, job)
    _, plan = harness.plans
    assert len(plan.placed) == 12
    expected = {each.node_id: each.id for each in old} | dict.fromkeys(ids(joined), "")
    assert {each.node_id: each.previous_allocation for each in plan.placed} == expected
    successors = {harness.state.allocation(each.id).next_allocation for each in old}
    assert successors == {each.id for each in plan.placed if each.previous_allocation}


def test_a_stagger_replaces_a_few_at_a_time(harness):
    job, old = on_nodes(harness, 10)
    stagger = UpdateStrategy(stagger=seconds(30), max_parallel=5)
    job = harness.state.upsert_job(evolve(changed(job), update=stagger))
    first = process(harness, job)
    (plan,) = harness.plans
    (second,) = harness.created_evals
    assert len(plan.stopped) == len(plan.placed) == 5
    assert second.triggered_by == "rolling-update"
    assert (first.next_eval, second.previous_eval) == (second.id, first.id)
    assert second.wait_until == harness.clock.now() + seconds(30)

    harness.advance("29s")
    assert len(harness.plans) == 1
    harness.advance("1s")
    _, rest = harness.plans
    assert (ids(rest.stopped), len(rest.placed)) == (ids(old) - ids(plan.stopped), 5)
    assert harness.created_evals == [second]
    assert harness.state.evaluation(second.id).status == "complete"
    assert_at_rest(harness, job)


@pytest.mark.parametrize(
    ("of_job", "of_group", "change"),
    [
        pytest.param(UpdateStrategy(max_parallel=0), None, changed, id="no limit"),
        pytest.param(UpdateStrategy(stagger=seconds(0)), None, changed, id="no stagger"),
        pytest.param(UpdateStrategy(), AT_ONCE, changed, id="the group has no limit"),
        pytest.param(UpdateStrategy(), None, touched, id="in place"),
    ],
)
def test_everything_else_updates_at_once(harness, of_job, of_group, change):
    job, _ = on_nodes(harness, 3)
    job = evolve(mock.with_group(change(job), update=of_group), update=of_job)
    process(harness, harness.state.upsert_job(job))
    assert [each.job.version for each in harness.allocs(job)] == [1, 1, 1]
    assert harness.created_evals == []


def test_the_groups_of_a_job_share_one_stagger(harness):
    store_nodes(harness, 2)
    job = mock.system_job(update=UpdateStrategy(max_parallel=3))
    job = evolve(job, groups=[evolve(job.groups[0], name=name) for name in "ab"])
    process(harness, harness.state.upsert_job(job))
    process(harness, harness.state.upsert_job(evolve(job, meta={})), annotate=True)
    assert harness.plans[-1].annotations == {
        "a": GroupChanges(destructive=2),
        "b": GroupChanges(destructive=1, ignore=1),
    }
    assert sorted(each.job.version for each in harness.allocs(job)) == [0, 1, 1, 1]


def test_an_update_in_place_keeps_ids_and_ports(harness):
    job = harness.state.upsert_job(mock.system_job())
    old = [mock.alloc_for_node(node, job=job) for node in store_nodes(harness, 10)]
    harness.state.upsert_allocs(old)
    job = harness.state.upsert_job(job)
    process(harness, job)
    (plan,) = harness.plans
    stored = harness.state.allocations(job.id)
    assert (len(plan.placed), plan.stopped) == (10, [])
    assert {each.job.version for each in (*plan.placed, *stored)} == {1}
    assert [(each.id, ports(each)) for each in stored] == [(each.id, ports(each)) for each in old]
    assert {ports(each)["admin"] for each in stored} == {5000}
    assert_at_rest(harness, job)


def test_a_dropped_datacenter_is_left(harness):
    nodes = [store_nodes(harness, 1, datacenter=name)[0] for name in ("dc1", "dc2")]
    job = harness.state.upsert_job(mock.system_job(datacenters=["dc1", "dc2"]))
    kept, dropped = harness.state.upsert_allocs([held(job, node) for node in nodes])
    job = harness.state.upsert_job(evolve(job, datacenters=["dc1"]))
    process(harness, job)
    (plan,) = harness.plans
    assert [(each.id, each.job.version) for each in plan.placed] == [(kept.id, 1)]
    assert ids(plan.stopped) == {dropped.id}
    assert fate(harness, dropped) == ("stop", "pending", UNNEEDED)
    assert len(harness.state.allocations(job.id)) == 2
    assert_at_rest(harness, job)


@pytest.mark.parametrize(
    ("change", "queued"),
    [
        pytest.param(lambda job: mock.with_resources(job, cpu=5000), 1, id="too large"),
        pytest.param(
            lambda job: evolve(job, constraints=[Constraint("${attr.arch}", "=", "arm")]),
            0,
            id="filtered",
        ),
    ],
)
def test_the_old_version_stops_even_if_the_new_one_cannot_be_placed(harness, change, queued):
    job, (old,) = on_nodes(harness, 1)
    job = harness.state.upsert_job(change(job))
    done = process(harness, job)
    assert fate(harness, old) == ("stop", "pending", UPDATING)
    assert (harness.allocs(job), done.queued, set(done.failed)) == ([], {"web": queued}, {"web"})
    assert_at_rest(harness, job)


def test_a_successor_takes_its_predecessors_room_and_waits_for_it(harness):
    store_nodes(harness, 1)
    job = harness.state.upsert_job(mock.with_resources(mock.system_job(), cpu=3000))
    process(harness, job)
    (old,) = harness.allocs(job)
    process(harness, harness.state.upsert_job(changed(job)))
    assert [(each.job.version, each.waits_for) for each in harness.allocs(job)] == [(1, (old.id,))]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        pytest.param(lambda job: mock.with_group(job, count=0), [], id="count 0"),
        pytest.param(lambda job: mock.with_group(job, name="api"), ["my-job.api[0]"], id="group"),
        pytest.param(lambda job: evolve(job, name="agent"), ["agent.web[0]"], id="job name"),
    ],
)
def test_a_name_that_is_no_longer_wanted_stops(harness, change, names):
    job, (old,) = on_nodes(harness, 1)
    job = harness.state.upsert_job(change(job))
    done = process(harness, job)
    assert fate(harness, old) == ("stop", "pending", UNNEEDED)
    assert [each.name for each in harness.allocs(job)] == names
    assert (done.queued, done.failed) == ({job.groups[0].name: 0}, {})
    assert_at_rest(harness, job)


@pytest.mark.parametrize("purged", [True, False], ids=["purged", "stopped"])
def test_a_deregistered_job_stops_everywhere(harness, purged):
    nodes = store_nodes(harness, 10)
    job = mock.system_job() if purged else harness.state.upsert_job(mock.system_job(stop=True))
    old = harness.state.upsert_allocs([held(job, node) for node in nodes])
    done = process(harness, job, "job-deregister")
    (plan,) = harness.plans
    assert {key: len(each) for key, each in plan.node_update.items()} == dict.fromkeys(
        ids(nodes), 1
    )
    assert {fate(harness, each) for each in old} == {("stop", "pending", UNNEEDED)}
    assert (harness.allocs(job), done.queued) == ([], {})
    assert_at_rest(harness, job)


def test_a_second_allocation_of_one_name_on_a_node_stops(harness):
    job, (first,) = on_nodes(harness, 1)
    second = harness.state.upsert_alloc(held(job, *harness.state.nodes()))
    harness.process(SystemScheduler, mock.evaluation(job))
    assert ids(harness.allocs(job)) == {first.id}
    assert fate(harness, second) == ("stop", "pending", UNNEEDED)
