"""A store of varied jobs in every state, and fresh things in it for an operation to act on."""

import json
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from attrs import evolve

from steppe.control import Cluster
from steppe.jobspec import load_capacity
from steppe.structs import (
    Allotment,
    CapacityConfig,
    CapacityRequest,
    CSIVolume,
    Level,
    Namespace,
    NewToken,
    NodePool,
    Queue,
    Report,
    Resources,
    TimedOut,
    Topology,
    nodes_from_entries,
)
from steppe.structs.agents import AGENT_ID, LogAnswer, LogChunk
from steppe.structs.nomad.api_jobs import job_from_api

from .varied import Json, gpus, varied_job, varied_nodes


def racks(name: str) -> Topology:
    return Topology(name=name, levels=[Level("rack", "rack")])


class Stage:
    """Fills a cluster: `size` nodes, as many small jobs, and a few jobs that grow with it."""

    def __init__(self, cluster: Cluster, folder: Path, size: int, seed: int) -> None:
        self.cluster, self.folder, self.size, self.dice = cluster, folder, size, Random(seed)
        self.numbers = count()
        few, dice = max(size // 10, 1), self.dice
        self.entries = varied_nodes(size - few, dice)
        self.entries += varied_nodes(few, dice, gpus=8, start=size - few)
        self.entries = [each | {"csi_plugins": {"ebs": {}}} for each in self.entries]
        cluster.register_nodes(nodes_from_entries(self.entries))
        queues = [Queue(name=f"q{n}", gpu=Allotment(quota=2 * few)) for n in range(4)]
        cluster.apply_queues(queues, topologies=[racks("racks")])
        cluster.capacity.apply(self.capacity("spare"))
        cluster.apply_node_pool(NodePool(name="edge"))
        for number in range(few):
            cluster.register_volume(CSIVolume(id=f"v{number}", plugin_id="ebs"))
        self.run(*(self._small_job(number) for number in range(size)), *self._large_jobs())
        ending = (each for each in cluster.allocations() if each.job.type == "batch")
        cluster.report(Report(each.id, "complete") for each in ending if dice.random() < 0.5)
        with cluster.batch():
            for number in range(few):
                cluster.submit(job_from_api(varied_job("tagged", dice, 0, "service")))
                cluster.tag_version("tagged", f"build-{number}")
                cluster.dispatch("parent", idempotency_token=f"token-{number}")
        self.run()

    def _small_job(self, number: int) -> Json:
        name, dice = f"j{number}", self.dice
        if number % 4 == 0:
            return varied_job(name, dice, dice.randint(1, 3), "service", picky=number > 0)
        if number % 10 == 1:
            queued = varied_job(name, dice, picky=False, Devices=gpus(dice.choice((1, 2, 4, 8))))
            return queued | {"Queue": f"q{dice.randrange(4)}"}
        if number % 10 == 3:  # no node is large enough
            return varied_job(name, dice, MemoryMB=dice.randint(300_000, 400_000))
        return varied_job(name, dice, dice.randint(1, 4))

    def _large_jobs(self) -> list[Json]:
        small: Json = {"picky": False, "CPU": 100, "MemoryMB": 64}
        wide = varied_job("wide", self.dice, self.size, "service", **small)
        wide["TaskGroups"][0].pop("Constraints", None)
        return [
            wide,
            varied_job("agent", self.dice, 1, "system", **small),
            varied_job("parent", self.dice) | {"ParameterizedJob": {"Payload": "optional"}},
            varied_job("nightly", self.dice, 1, "service", **small),
        ]

    def run(self, *jobs: Json) -> None:
        """Submit jobs, and report as an executor would on all that is to start or stop."""
        since = self.cluster.index
        self.cluster.submit_all(map(job_from_api, jobs))
        self.cluster.settle()
        written = (each for each in self.cluster.activity(since).allocations if not each.ended)
        self.cluster.report(
            Report(each.id, "complete") if each.terminal else Report(each.id, "running", True)
            for each in written
        )
        self.cluster.settle()

    def capacity_json(self, name: str) -> Json:
        shape = {"Name": "large", "Cores": 64, "CPU": 64_000, "Memory": 262_144, "Disk": 500_000}
        array = {"Name": name, "Region": name, "MaxCount": 500, "Shapes": [shape]}
        array["Node"] = {"meta": {"array": name}}
        return {"Regions": [{"Name": name, "MaxCores": 64_000}], "Arrays": [array]}

    def capacity(self, name: str) -> CapacityConfig:
        return load_capacity(self.file(self.capacity_json(name)))

    def file(self, plain: Any) -> Path:
        path = self.folder / f"{next(self.numbers)}.json"
        path.write_text(json.dumps(plain))
        return path


class Turn:
    """What one call may act on. Each thing is made when it is first named, before any timing."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.cluster, self.dice = stage, stage.cluster, stage.dice
        self.number = next(stage.numbers)
        self.name = f"new-{self.number}"

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def recent(self) -> int:
        return self.cluster.index - 1

    @cached_property
    def token(self) -> NewToken:
        return self.cluster.create_token("agent")

    @cached_property
    def collected(self) -> str:
        self.cluster.submit(job_from_api(varied_job(self.name, self.dice)))
        self.cluster.stop_job(self.name)
        self.stage.run()
        self.cluster.collect_garbage()
        return self.name

    @cached_property
    def launcher(self) -> str:
        yearly = {"Periodic": {"Enabled": True, "Spec": "@yearly"}}
        self.stage.run(varied_job(self.name, self.dice) | yearly)
        return self.name

    @cached_property
    def node(self) -> str:
        """One that is open to work, and has some."""
        return self.dice.choice([each for each in self.cluster.nodes() if each.ready]).id

    @cached_property
    def spare(self) -> str:
        """A node that has just joined, and so has room."""
        return self.cluster.register_nodes(nodes_from_entries([self.entry]))[0].id

    @cached_property
    def spec(self) -> Json:
        """A service that has not been submitted."""
        return varied_job(self.name, self.dice, 2, "service", picky=False)

    @cached_property
    def job(self) -> str:
        """A service that runs, in its second version."""
        self.stage.run(self.spec)
        self.stage.run(self.spec | {"TaskGroups": [self.spec["TaskGroups"][0] | {"Count": 3}]})
        return self.name

    @cached_property
    def ended_job(self) -> str:
        """A batch job that has succeeded, as it had nothing to do."""
        self.stage.run(varied_job(self.name, self.dice, 0, "batch", picky=False))
        return self.name

    @cached_property
    def sweep(self) -> str:
        """A batch job of which one element runs, and the others wait for it."""
        plain = varied_job(self.name, self.dice, 50, "batch", picky=False)
        self.stage.run(plain | {"TaskGroups": [plain["TaskGroups"][0] | {"MaxConcurrent": 1}]})
        return self.name

    @cached_property
    def element(self) -> str:
        return self.cluster.allocations(self.sweep)[0].id

    @cached_property
    def cancelled_sweep(self) -> str:
        self.cluster.cancel_allocation(self.element)
        self.stage.run()
        return self.name

    @cached_property
    def held_sweep(self) -> str:
        self.cluster.hold_job(self.sweep)
        self.stage.run()
        return self.name

    @cached_property
    def stopped_job(self) -> str:
        self.cluster.stop_job(self.job)
        self.cluster.settle()
        return self.name

    @cached_property
    def tag(self) -> str:
        self.cluster.tag_version("tagged", self.name, version=self.untagged)
        return self.name

    @cached_property
    def untagged(self) -> int:
        self.stage.run(varied_job("tagged", self.dice, 0, "service"))
        return self.cluster.job("tagged").version

    @cached_property
    def deployment(self) -> str:
        """One whose canary is healthy, and awaits promotion."""
        self.stage.run(spec := self.spec | {"Update": {"Canary": 1, "MaxParallel": 1}})
        self.stage.run(spec | {"Meta": {"release": "2"}})
        return self.cluster.deployments(self.name)[-1].id

    @cached_property
    def paused(self) -> str:
        self.cluster.pause_deployment(self.deployment)
        return self.deployment

    @cached_property
    def canary(self) -> str:
        return self.cluster.deployment(self.deployment).groups["main"].placed_canaries[0]

    @cached_property
    def wide_deployment(self) -> str:
        return self.cluster.deployments("wide")[0].id

    @cached_property
    def alloc(self) -> str:
        """A live allocation of the large service."""
        live = [each for each in self.cluster.allocations("wide") if not each.terminal]
        return self.dice.choice(live).id

    @cached_property
    def task(self) -> str:
        return next(iter(self.cluster.allocation(self.alloc).resources.tasks))

    @cached_property
    def answered(self) -> str:
        """That allocation, once its agent has answered a request for the task's output."""
        node = self.cluster.node(self.cluster.allocation(self.alloc).node_id)
        self.cluster.register_nodes([evolve(node, attributes={**node.attributes, AGENT_ID: "a"})])
        with suppress(TimedOut):
            self.cluster.read_log(self.alloc, self.task, timeout=0)
        asked, chunk = self.cluster.node_work(node.id).log_requests, LogChunk(b"hi\n", 3, False)
        self.cluster.answer_logs(node.id, [LogAnswer(each, chunk) for each in asked])
        return self.alloc

    @cached_property
    def eval(self) -> str:
        return self.cluster.evaluations("j0")[0].id

    @cached_property
    def entry(self) -> Json:
        """A node that has not registered."""
        return varied_nodes(1, self.dice, start=self.stage.size + self.number)[0]

    @cached_property
    def changed_entry(self) -> Json:
        """A node that has registered, with other meta."""
        entry = self.dice.choice(self.stage.entries)
        return entry | {"meta": entry["meta"] | {"firmware": self.name}}

    @cached_property
    def spare_node(self) -> str:
        """One that has just joined."""
        (node,) = self.cluster.register_nodes(nodes_from_entries([self.entry]))
        self.cluster.settle()
        return node.id

    @cached_property
    def draining_node(self) -> str:
        self.cluster.drain_node(self.node)
        self.cluster.settle()
        return self.node

    @cached_property
    def after_change(self) -> Json:
        """A service that has not been submitted, just after a node has changed."""
        self.cluster.register_nodes(nodes_from_entries([self.changed_entry]))
        self.cluster.settle()
        return self.spec

    @cached_property
    def namespace(self) -> str:
        self.cluster.apply_namespace(Namespace(name=self.name))
        return self.name

    @cached_property
    def pool(self) -> str:
        self.cluster.apply_node_pool(NodePool(name=self.name))
        return self.name

    @cached_property
    def queue(self) -> str:
        self.cluster.apply_queues([Queue(name=self.name)])
        return self.name

    @cached_property
    def topology(self) -> str:
        self.cluster.apply_queues(topologies=[racks(self.name)])
        return self.name

    @cached_property
    def volume(self) -> str:
        self.cluster.register_volume(CSIVolume(id=self.name, plugin_id="ebs"))
        return self.name

    @cached_property
    def array(self) -> str:
        self.cluster.capacity.apply(self.stage.capacity(self.name))
        return self.name

    @cached_property
    def request(self) -> CapacityRequest:
        return CapacityRequest(
            id=self.name, slot=Resources(cpu=1000), node_count=1, allow_existing=False
        )

    @cached_property
    def granted(self) -> str:
        self.cluster.capacity.allocate(self.request)
        return self.name

    @cached_property
    def managed_node(self) -> str:
        assert self.granted
        return self.cluster.capacity.nodes()[-1].id
