"""Arrays, requests and a provider for the tests of capacity planning."""

from collections import Counter
from datetime import timedelta

from steppe.control import Cluster, ManualClock
from steppe.structs import (
    CapacityConfig,
    CapacityRequest,
    ClusterLimit,
    Constraint,
    DeviceRequest,
    EphemeralDisk,
    Family,
    Job,
    NodeArray,
    Region,
    Resources,
    Shape,
    Task,
    TaskGroup,
    nodes_from_entries,
)


def shape(name, cores, price=None, gpus=0, **more):
    if gpus:
        card = {"vendor": "nvidia", "type": "gpu", "name": "A100", "count": gpus}
        more["node"] = {"devices": [card]}
    sizes = {"cores": cores, "cpu": cores * 1000, "memory": cores * 2048, "disk": 100_000}
    return Shape(name=name, price=price, **{"family": "F", **sizes, **more})


def array(name, *shapes, **more):
    return NodeArray(name=name, shapes=shapes or [shape("F4", 4)], **more)


def fixture_f(**of_htc):
    common = {"region": "westus2", "max_count": 10}
    return CapacityConfig(
        cluster=ClusterLimit(max_cores=10_000, max_count=1000),
        regions=[Region(name="westus2", max_cores=80, families=[Family(name="F", max_cores=80)])],
        arrays=[
            array("htc", shape("Standard_F4s", 4), **common | of_htc),
            array("hpc", shape("Standard_F8s", 8), **common),
        ],
    )


def of(name, key="array"):
    return [Constraint(f"${{meta.capacity.{key}}}", "=", name)]


def group(name="g", count=1, *, cpu=1000, memory=100, gpus=0, part=None, run_for=None, **more):
    devices = [DeviceRequest("gpu", gpus, millicores=part)] if gpus else []
    resources = Resources(cpu=cpu, memory=memory, devices=devices)
    config = {"run_for": run_for} if run_for else {}
    task = Task(name="t", driver="exec", resources=resources, config=config)
    return TaskGroup(name=name, count=count, tasks=[task], disk=EphemeralDisk(size=10), **more)


def job(name, *groups, **more):
    return Job(id=name, groups=groups or [group()], **{"type": "batch", **more})


class Recorder:
    """A provider whose machines register only when a test says so."""

    def __init__(self):
        self.started, self.stopped, self.entries = [], [], {}
        self.on_start = self.on_stop = lambda node: None

    def start(self, node, entry):
        self.started.append(node.name)
        self.entries[node.name] = entry
        self.on_start(node)

    def stop(self, node):
        self.on_stop(node)
        self.stopped.append(node.name)


class Cloud:
    def __init__(self, location=":memory:", **options):
        self.clock, self.provider, self._asked = ManualClock(), Recorder(), 0
        self.start = self.clock.now()
        self.cluster = Cluster.open(location, clock=self.clock, seed=1, **options)
        self.capacity = self.cluster.capacity

    def has(self, *arrays, **limits):
        self.capacity.apply(CapacityConfig(arrays=arrays, **limits))
        return self

    def ask(self, where=(), *, slots=None, nodes=None, cores=1, **options):
        """A slot is one core where slots are counted, and empty where nodes are."""
        self._asked += 1
        given = {"id": f"r{self._asked}", "slot": slots and Resources(cores=cores), **options}
        return self.capacity.allocate(
            CapacityRequest(constraints=where, slot_count=slots, node_count=nodes, **given)
        )

    def run(self, *jobs):
        self.cluster.submit_all(jobs)
        self.cluster.settle()

    def scale(self):
        plan = self.capacity.scale(self.provider)
        self.cluster.settle()
        return plan

    def starts(self):
        return [node.name for node in self.scale().start]

    def stops(self):
        return [node.name for node in self.scale().stop]

    def boot(self, *names):
        entries = [self.provider.entries[name] for name in names or self.named("booting")]
        self.cluster.register_nodes(nodes_from_entries([e | {"simulated": True} for e in entries]))
        self.cluster.settle()

    def at(self, seconds):
        self.clock.advance(self.start + timedelta(seconds=seconds) - self.clock.now())
        self.cluster.settle()
        return self

    def named(self, state=None):
        return [n.name for n in self.capacity.status().nodes if state in (None, n.state)]

    def shapes(self):
        return Counter(node.shape for node in self.capacity.status().nodes)

    def rooms(self):
        return [bucket.room for bucket in self.capacity.status().buckets]

    def running(self, name):
        return [each.node_name for each in self.cluster.allocations(name) if not each.terminal]
