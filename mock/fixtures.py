"""Ready-made values. Each call gives a fresh ID, and keywords replace fields."""

import random
from datetime import timedelta
from typing import Any
from uuid import uuid4

from attrs import evolve

from ..structs.alloc import (
    AllocatedNetwork,
    AllocatedPort,
    AllocatedResources,
    AllocatedTask,
    Allocation,
)
from ..structs.evaluation import Evaluation, Trigger, evaluation_for
from ..structs.job import (
    Constraint,
    EphemeralDisk,
    Job,
    JobType,
    Network,
    Port,
    Resources,
    Task,
    TaskGroup,
)
from ..structs.node import DeviceGroup, DeviceInstance, Drain, Driver, HostNetwork, Node, Reserved
from ..structs.policies import MigrateStrategy, ReschedulePolicy, RestartPolicy
from ..structs.volume import Capability, CSIVolume

_ADDRESS = "192.168.0.100"
_LINUX = Constraint("${attr.kernel.name}", "=", "linux")
_RESTART = RestartPolicy(
    attempts=3, interval=timedelta(minutes=10), delay=timedelta(minutes=1), mode="delay"
)
_RESCHEDULE = ReschedulePolicy(attempts=2, interval=timedelta(minutes=10))


def node(**fields: Any) -> Node:
    """Make a ready node with 3,900 MHz, 7,936 MB of memory and 98,304 MB of disk to use."""
    plain = Node(
        id=str(uuid4()),
        name="foobar",
        node_class="linux-medium-pci",
        cpu=4000,
        memory=8192,
        disk=102400,
        reserved=Reserved(cpu=100, memory=256, disk=4096, ports="22"),
        drivers={"exec": Driver(), "mock_driver": Driver()},
        attributes={
            "kernel.name": "linux",
            "arch": "x86",
            "nomad.version": "0.5.0",
            "driver.exec": "1",
            "driver.mock_driver": "1",
            "consul.version": "1.11.4",
        },
        meta={"pci-dss": "true", "database": "mysql", "version": "5.6"},
        networks=[HostNetwork(address=_ADDRESS)],
    )
    return evolve(plain, **fields)


def draining_node(**fields: Any) -> Node:
    """Make a `node` that is draining, and so ineligible."""
    return evolve(node(drain=Drain(), eligible=False), **fields)


def gpus(count: int = 1, name: str = "A100", **fields: Any) -> DeviceGroup:
    """Make a group of NVIDIA cards for a node's `devices`, with the IDs `<name>-0` and up."""
    instances = [DeviceInstance(f"{name}-{number}") for number in range(count)]
    return evolve(
        DeviceGroup(vendor="nvidia", type="gpu", name=name, instances=instances), **fields
    )


def job(**fields: Any) -> Job:
    """Make a service of 10 allocations, each of 500 MHz, 256 MB and two dynamic ports."""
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
        networks=[Network(ports=[Port("http"), Port("admin")])],
        restart=_RESTART,
        reschedule=_RESCHEDULE,
        migrate=MigrateStrategy(),
    )
    return evolve(_job(JobType.SERVICE, group), **fields)


def batch_job(**fields: Any) -> Job:
    """Make 10 allocations of 100 MHz and 100 MB, which run for 500ms on a simulated node."""
    task = Task(
        name="web",
        driver="mock_driver",
        config={"run_for": "500ms"},
        env={"FOO": "bar"},
        meta={"foo": "bar"},
        resources=Resources(cpu=100, memory=100, networks=[Network(mbits=50)]),
    )
    group = TaskGroup(
        name="web",
        count=10,
        tasks=[task],
        disk=EphemeralDisk(size=150),
        restart=_RESTART,
        reschedule=_RESCHEDULE,
    )
    return evolve(_job(JobType.BATCH, group, name="batch-job", constraints=[], meta={}), **fields)


def system_job(**fields: Any) -> Job:
    """Make a system job of priority 100: 500 MHz, 256 MB, 50 Mbit/s and a dynamic port."""
    resources = Resources(cpu=500, memory=256, networks=[Network(mbits=50, ports=[Port("http")])])
    task = Task(name="web", driver="exec", config={"command": "/bin/date"}, resources=resources)
    group = TaskGroup(name="web", tasks=[task], restart=_RESTART)
    return evolve(_job(JobType.SYSTEM, group, priority=100), **fields)


def sysbatch_job(**fields: Any) -> Job:
    """Make a sysbatch job of priority 10, whose task has the default resources."""
    config = {"command": "/usr/bin/ping", "args": ["-c", "5", "example.com"]}
    group = TaskGroup(
        name="pinger", tasks=[Task(name="ping-example", driver="exec", config=config)]
    )
    own = {"id": f"mock-sysbatch-{uuid4().hex[:8]}", "name": "my-sysbatch", "meta": {}}
    return evolve(_job(JobType.SYSBATCH, group, priority=10, **own), **fields)


def _job(kind: JobType, group: TaskGroup, **fields: Any) -> Job:
    plain = Job(
        id=f"mock-{kind}-{uuid4()}",
        name="my-job",
        type=kind,
        datacenters=["dc1"],
        constraints=[_LINUX],
        meta={"owner": "armon"},
        groups=[group],
    )
    return evolve(plain, **fields)


def alloc(**fields: Any) -> Allocation:
    """Make a pending allocation of a new service job, holding the ports 5000 and 9876.

    Given a `job`, use the one that the store returned, or the allocation will look outdated.
    """
    return _alloc(job(), _network(_ADDRESS, 9876), fields)


def alloc_for_node(node: Node, **fields: Any) -> Allocation:
    """Make an `alloc` on a node's first address, with a dynamic port from its range."""
    network = _network(
        node.networks[0].address, random.randint(node.min_dynamic_port, node.max_dynamic_port)
    )
    return _alloc(job(), network, {"node_id": node.id, "node_name": node.name} | fields)


def system_alloc(**fields: Any) -> Allocation:
    """Make an `alloc` of a new system job."""
    return _alloc(system_job(), _network(_ADDRESS, 9876), fields)


def sysbatch_alloc(**fields: Any) -> Allocation:
    """Make an `alloc` of a new sysbatch job, with no ports or bandwidth."""
    return _alloc(sysbatch_job(), AllocatedNetwork(device="eth0", address=_ADDRESS), fields)


def _network(address: str, http: int) -> AllocatedNetwork:
    numbers = {"admin": 5000, "http": http}
    ports = [AllocatedPort(label=label, value=n, address=address) for label, n in numbers.items()]
    return AllocatedNetwork(device="eth0", address=address, mbits=50, ports=ports)


def _alloc(default_job: Job, network: AllocatedNetwork, fields: dict[str, Any]) -> Allocation:
    owner = fields.get("job", default_job)
    group = fields.get("group", owner.groups[0].name)
    task = (owner.group(group) or owner.groups[0]).tasks[0].name
    plain = Allocation(
        id=str(uuid4()),
        name=f"{owner.name if owner.type.on_every_node else owner.id}.{group}[0]",
        job=owner,
        group=group,
        node_id="12345678-abcd-efab-cdef-123456789abc",
        eval_id=str(uuid4()),
        resources=AllocatedResources(
            disk=150, tasks={task: AllocatedTask(cpu=500, memory=256, networks=[network])}
        ),
    )
    return evolve(plain, **fields)


def evaluation(
    job: Job, triggered_by: Trigger | str = Trigger.JOB_REGISTER, **fields: Any
) -> Evaluation:
    """Make a pending evaluation of a job."""
    return evolve(evaluation_for(job, str(uuid4()), Trigger(triggered_by)), **fields)


def csi_volume(plugin_id: str, access_mode: str = "single-node-writer", **fields: Any) -> CSIVolume:
    """Make a CSI volume to register."""
    own: dict[str, Any] = {"id": str(uuid4()), "capabilities": [Capability(access_mode)]}
    return CSIVolume(plugin_id=plugin_id, **(own | fields))


def with_group(job: Job, **fields: Any) -> Job:
    """Copy a job, with these fields of its first group replaced."""
    return evolve(job, groups=[evolve(job.groups[0], **fields), *job.groups[1:]])


def with_task(job: Job, **fields: Any) -> Job:
    """Copy a job, with these fields of its first task replaced."""
    first, *others = job.groups[0].tasks
    return with_group(job, tasks=[evolve(first, **fields), *others])


def with_resources(job: Job, **fields: Any) -> Job:
    """Copy a job, with these fields of its first task's resources replaced."""
    return with_task(job, resources=evolve(job.groups[0].tasks[0].resources, **fields))
