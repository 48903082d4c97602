"""The fixtures' values are promised: users' tests count on each number."""

import re
from datetime import timedelta

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import (
    AllocatedPort,
    AllocatedResources,
    AllocatedTask,
    Capability,
    Constraint,
    EphemeralDisk,
    Job,
    MigrateStrategy,
    Network,
    Port,
    ReschedulePolicy,
    Resources,
    RestartPolicy,
    Task,
    TaskGroup,
)
from steppe.structs.alloc import AllocatedNetwork
from steppe.structs.node import Driver, HostNetwork, Reserved

JOBS = [mock.job, mock.batch_job, mock.system_job, mock.sysbatch_job]
ADDRESS = "192.168.0.100"
LINUX = [Constraint("${attr.kernel.name}", "=", "linux")]
TEN_MINUTES = timedelta(minutes=10)
RESTART = RestartPolicy(attempts=3, interval=TEN_MINUTES, delay=timedelta(minutes=1), mode="delay")
RESCHEDULE = ReschedulePolicy(
    attempts=2, interval=TEN_MINUTES, delay=timedelta(seconds=5), delay_function="constant"
)
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def test_node():
    node = mock.node()
    assert (node.name, node.datacenter, node.pool) == ("foobar", "dc1", "default")
    assert (node.node_class, node.status, node.eligible) == ("linux-medium-pci", "ready", True)
    working = Driver(detected=True, healthy=True)
    assert node.drivers == {"exec": working, "mock_driver": working}
    assert node.attributes == {
        "kernel.name": "linux",
        "arch": "x86",
        "nomad.version": "0.5.0",
        "driver.exec": "1",
        "driver.mock_driver": "1",
        "consul.version": "1.11.4",
    }
    assert node.meta == {"pci-dss": "true", "database": "mysql", "version": "5.6"}
    assert (node.cpu, node.memory, node.disk) == (4000, 8192, 102400)
    assert node.reserved == Reserved(cpu=100, memory=256, disk=4096, ports="22")
    assert node.usable == (3900, 7936, 98304)
    assert node.network_modes == ("host",)
    assert node.networks == (
        HostNetwork(name="default", address=ADDRESS, device="eth0", mbits=1000),
    )
    assert (node.drain, node.simulated) == (None, False)


def test_draining_node():
    node = mock.draining_node()
    assert (node.drain.deadline, node.eligible, node.status) == (None, False, "ready")
    assert evolve(node, drain=None, eligible=True) == mock.node(id=node.id)


def assert_job(job, id_pattern, group, **fields):
    assert re.fullmatch(id_pattern, job.id)
    assert job == Job(id=job.id, datacenters=["dc1"], groups=[group], **fields)
    assert (job.region, job.namespace, job.node_pool) == ("global", "default", "default")
    assert (job.version, job.all_at_once, job.update, group.update) == (0, False, None, None)


def test_service_job():
    task = Task(
        name="web",
        driver="exec",
        config={"command": "/bin/date"},
        env={"FOO": "bar"},
        meta={"foo": "bar"},
        resources=Resources(cpu=500, memory=256),
    )
    group = TaskGroup(
        name="web",
        count=10,
        tasks=[task],
        constraints=[Constraint("${attr.consul.version}", "semver", ">= 1.7.0")],
        disk=EphemeralDisk(size=150),
        networks=[Network(mode="host", ports=[Port("http"), Port("admin")])],
        restart=RESTART,
        reschedule=RESCHEDULE,
        migrate=MigrateStrategy(),
    )
    own = {"name": "my-job", "priority": 50, "constraints": LINUX, "meta": {"owner": "armon"}}
    assert_job(mock.job(), f"mock-service-{UUID}", group, type="service", **own)


def test_batch_job():
    task = Task(
        name="web",
        driver="mock_driver",
        config={"run_for": "500ms"},
        env={"FOO": "bar"},
        meta={"foo": "bar"},
        resources=Resources(cpu=100, memory=100, networks=[Network(mbits=50)]),
    )
    policies = {"restart": RESTART, "reschedule": RESCHEDULE}
    group = TaskGroup(name="web", count=10, tasks=[task], disk=EphemeralDisk(size=150), **policies)
    own = {"name": "batch-job", "priority": 50}
    assert_job(mock.batch_job(), f"mock-batch-{UUID}", group, type="batch", **own)


def test_system_job():
    wants = Resources(cpu=500, memory=256, networks=[Network(mbits=50, ports=[Port("http")])])
    task = Task(name="web", driver="exec", config={"command": "/bin/date"}, resources=wants)
    disk = EphemeralDisk(size=300)
    group = TaskGroup(name="web", count=1, tasks=[task], disk=disk, restart=RESTART)
    own = {"name": "my-job", "priority": 100, "constraints": LINUX, "meta": {"owner": "armon"}}
    assert_job(mock.system_job(), f"mock-system-{UUID}", group, type="system", **own)


def test_sysbatch_job():
    task = Task(
        name="ping-example",
        driver="exec",
        config={"command": "/usr/bin/ping", "args": ["-c", "5", "example.com"]},
        resources=Resources(cpu=100, memory=300),
    )
    group = TaskGroup(name="pinger", count=1, tasks=[task], disk=EphemeralDisk(size=300))
    own = {"name": "my-sysbatch", "priority": 10, "constraints": LINUX}
    assert_job(mock.sysbatch_job(), "mock-sysbatch-[0-9a-f]{8}", group, type="sysbatch", **own)


def holding(task, address=ADDRESS, mbits=0, **ports):
    listed = [AllocatedPort(label=key, value=n, address=address) for key, n in ports.items()]
    network = AllocatedNetwork(device="eth0", address=address, mbits=mbits, ports=listed)
    tasks = {task: AllocatedTask(cpu=500, memory=256, networks=[network])}
    return AllocatedResources(disk=150, tasks=tasks)


@pytest.mark.parametrize(
    ("make", "kind", "group", "resources"),
    [
        (mock.alloc, "service", "web", holding("web", mbits=50, admin=5000, http=9876)),
        (mock.system_alloc, "system", "web", holding("web", mbits=50, admin=5000, http=9876)),
        (mock.sysbatch_alloc, "sysbatch", "pinger", holding("ping-example")),
    ],
)
def test_allocations(make, kind, group, resources):
    alloc = make()
    assert (alloc.job.type, alloc.group, alloc.resources) == (kind, group, resources)
    assert (alloc.desired_status, alloc.client_status) == ("run", "pending")
    assert alloc.node_id == "12345678-abcd-efab-cdef-123456789abc"
    assert alloc.job_id != make().job_id


def test_an_allocation_for_a_node_uses_its_first_address():
    node = mock.node(networks=[HostNetwork(address="192.0.2.7"), HostNetwork(name="other")])
    alloc = mock.alloc_for_node(node)
    http = alloc.resources.all_ports[1].value
    assert 20000 <= http <= 32000
    assert alloc.resources == holding("web", "192.0.2.7", 50, admin=5000, http=http)
    assert (alloc.node_id, alloc.node_name) == (node.id, node.name)


@pytest.mark.parametrize("make", JOBS)
def test_an_allocation_of_a_given_job_is_named_as_a_scheduler_would_name_it(harness, make):
    harness.add_node()
    job = harness.submit(mock.with_task(mock.with_group(make(), name="g", count=1), name="t"))
    harness.settle()
    (real,), made = harness.allocs(job), mock.alloc(job=job)
    assert (made.name, made.group, list(made.resources.tasks)) == (real.name, "g", ["t"])


@pytest.mark.parametrize(
    "make",
    [
        *JOBS,
        mock.node,
        mock.draining_node,
        mock.alloc,
        mock.system_alloc,
        mock.sysbatch_alloc,
        lambda **fields: mock.alloc_for_node(mock.node(), **fields),
        lambda **fields: mock.evaluation(mock.job(), **fields),
        lambda **fields: mock.csi_volume("ebs", **fields),
    ],
)
def test_each_call_has_a_fresh_id_unless_it_is_given_one(make):
    assert make().id != make().id
    assert make(id="chosen").id == "chosen"


def test_an_evaluation_is_of_its_job():
    job = mock.system_job(namespace="lab")
    made = mock.evaluation(job)
    assert (made.job_key, made.type, made.priority) == (job.key, "system", 100)
    assert (made.status, made.triggered_by) == ("pending", "job-register")
    assert mock.evaluation(job, "node-update").triggered_by == "node-update"


def test_gpus_and_volumes():
    cards, volume = mock.gpus(2, "T4"), mock.csi_volume("ebs", "multi-node-reader-only")
    assert (cards.key, [each.id for each in cards.instances]) == ("nvidia/gpu/T4", ["T4-0", "T4-1"])
    assert (volume.plugin_id, *volume.capabilities) == ("ebs", Capability("multi-node-reader-only"))


def test_a_changed_copy_differs_only_in_its_first_group_and_task():
    (group,) = mock.job().groups
    (task,) = group.tasks
    log, other = evolve(task, name="log"), evolve(group, name="other")
    job = mock.job(groups=[evolve(group, tasks=[task, log]), other])
    larger = evolve(task, resources=Resources(cpu=900, memory=256))
    expected = evolve(job, groups=[evolve(group, tasks=[larger, log]), other])
    assert mock.with_resources(job, cpu=900) == expected
