"""A system job makes room for itself."""

from attrs import evolve

from steppe import mock
from steppe.structs import (
    AllocatedPort,
    AllocatedResources,
    AllocatedTask,
    Network,
    Port,
    SchedulerConfig,
)
from steppe.structs.alloc import AllocatedNetwork
from support.lifecycle import assert_at_rest, fate, held, ids, process, service, store_nodes

ADDRESS = "192.168.0.100"


def test_a_service_gives_way(harness):
    (node,) = store_nodes(harness, 1)
    harness.state.set_scheduler_config(SchedulerConfig(preempt_system=True))
    victim = harness.state.upsert_job(mock.with_resources(service(), cpu=3600))
    process(harness, victim)
    job = harness.state.upsert_job(mock.system_job())
    done = process(harness, job)
    _, plan = harness.plans
    assert [(each.job_id, each.node_id) for each in plan.placed] == [(job.id, node.id)]
    assert [(each.job_id, each.node_id) for each in plan.preempted] == [(victim.id, node.id)]
    assert done.queued == {"web": 0}
    assert [(e.job_id, e.triggered_by) for e in harness.created_evals] == [("app", "preemption")]
    assert_at_rest(harness, job)


def occupant(job, node, cpu, memory, disk, mbits, *ports):
    network = AllocatedNetwork(device="eth0", address=ADDRESS, mbits=mbits, ports=ports)
    task = AllocatedTask(cpu=cpu, memory=memory, networks=[network])
    return held(job, node, resources=AllocatedResources(disk=disk, tasks={"web": task}))


def test_bandwidth_decides_the_victims_on_an_overcommitted_node(harness):
    crowded, empty = store_nodes(harness, 2, cpu=3072, memory=5034, disk=20480)
    harness.state.set_scheduler_config(SchedulerConfig(preempt_system=True))
    wants_80 = mock.with_resources(
        mock.batch_job(priority=20), networks=[Network(mbits=200, ports=[Port("web", 80)])]
    )
    jobs = [wants_80, mock.batch_job(priority=20), mock.batch_job(priority=100)]
    low, also_low, high = map(harness.state.upsert_job, jobs)
    never_stored = mock.job(type="batch", priority=40)
    port_80 = AllocatedPort(label="web", value=80, address=ADDRESS)
    *victims, survivor = harness.state.upsert_allocs(
        [
            occupant(low, crowded, 512, 1024, 5120, 200),
            occupant(also_low, crowded, 512, 1024, 5120, 200),
            occupant(never_stored, crowded, 1024, 25, 5120, 400),
            occupant(high, crowded, 1024, 2048, 2048, 100, port_80),
        ]
    )
    wants = {"cpu": 1948, "memory": 256, "networks": [Network(mbits=800, ports=[Port("http")])]}
    job = harness.state.upsert_job(mock.with_resources(mock.system_job(), **wants))
    process(harness, job)

    (plan,) = harness.plans
    (first,), (second,) = (plan.node_allocation[node.id] for node in (crowded, empty))
    assert plan.annotations is None
    assert (list(plan.node_preemptions), ids(plan.preempted)) == ([crowded.id], ids(victims))
    assert {fate(harness, each) for each in victims} == {
        ("evict", "pending", f"Preempted by alloc ID {first.id}")
    }
    assert fate(harness, survivor) == ("run", "pending", "")
    assert sorted(harness.state.allocation(first.id).preempted_allocations) == sorted(ids(victims))
    assert harness.state.allocation(second.id).preempted_allocations == ()


def test_a_sysbatch_job_waits_unless_it_is_allowed_to_preempt(harness):
    store_nodes(harness, 1)
    process(harness, harness.state.upsert_job(mock.with_resources(service(), cpu=3900)))
    job = harness.state.upsert_job(evolve(mock.sysbatch_job(), priority=90))
    assert process(harness, job).queued == {"pinger": 1}
    harness.state.set_scheduler_config(SchedulerConfig(preempt_sysbatch=True))
    assert process(harness, job).queued == {"pinger": 0}
    assert [each.job_id for each in harness.plans[-1].preempted] == ["app"]
