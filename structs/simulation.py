"""What a simulation replays, and what it finds."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import attrs

from .frozen import map_field, tuple_field

NOMINAL_CORE_MHZ = 1000
"""What a core is worth on nodes that do not say how many they have."""


def _usual_cpu(arrival: "Arrival") -> int:
    cores = arrival.cores
    is_given = isinstance(cores, int | float) and 0 < cores < math.inf
    return max(1, round(cores * NOMINAL_CORE_MHZ)) if is_given else 100


@attrs.frozen(kw_only=True)
class Arrival:
    """One row of a workload: a batch job of `count` allocations, each with these resources."""

    name: str
    """Unique in the workload."""
    submit: timedelta = timedelta(0)
    """After the simulation starts."""
    duration: timedelta
    """How long each allocation runs. One that is evicted or lost starts again from nothing."""
    count: int = 1
    """How many allocations it has."""
    cores: float = 0.0
    """Whole or not. Where the nodes say how many cores they have, they take the place of `cpu`."""
    cpu: int = attrs.Factory(_usual_cpu, takes_self=True)
    """In MHz: 100, or 1,000 for each of its `cores`."""
    memory: int = 300
    """In MB."""
    gpus: int = 0
    """How many cards each has."""
    millicores: int = 1000
    """The part of each of those cards that it takes, in thousandths."""
    models: Sequence[str] = tuple_field()
    """The GPU models that it accepts. With none, any will do."""
    exact_models: bool = True
    """If not, `a100` stands for `NVIDIA A100-80GB`, and a model that no node has for any."""
    queue: str = ""
    """The queue that it is submitted to."""
    priority: int = 50
    """The job's, from 1 to 100."""
    gang: bool = False
    """Whether all its allocations must start together."""
    divisible: bool = False
    """Whether it becomes a gang of smaller allocations, if no node could hold one of its own."""
    durations: Sequence[timedelta] = tuple_field()
    """If its allocations differ, how long each runs, by index, in place of `duration`."""
    time_limit: timedelta | None = None
    """Each allocation's, which backfill goes by. One that would run longer ends then."""
    max_concurrent: int | None = None
    """The most of its allocations that run at once."""
    preemptible: bool = True
    """Whether it can be evicted."""
    node_pool: str = ""
    """Where it runs if it has no queue, and the cluster has nodes there. Otherwise, anywhere."""
    other_groups: Sequence["Arrival"] = tuple_field()
    """More allocations of the same job. Only their counts, amounts, durations and limits count."""

    @property
    def groups(self) -> Sequence["Arrival"]:
        """Itself, and then its other groups."""
        return self, *self.other_groups


attrs.resolve_types(Arrival)


@attrs.frozen(kw_only=True)
class Waits:
    """From a job's submission until all of its allocations have started.

    The times are of the jobs that did start, and are None if none did.
    """

    jobs: int
    started: int
    """How many of the jobs started."""
    median: timedelta | None = None
    """Half of them waited no longer."""
    p95: timedelta | None = None
    """95% of them waited no longer."""
    worst: timedelta | None = None
    """The longest wait."""

    @property
    def rank(self) -> tuple[Any, ...] | None:
        """What waits are compared by: the jobs that never started, and then the times in turn."""
        times = self.median, self.p95, self.worst
        return (self.jobs - self.started, *times) if self.started else None


@attrs.frozen(kw_only=True)
class Sample:
    """The means over one stretch of a run. The stretches follow one another with no gap."""

    start: timedelta
    end: timedelta
    utilisation: Mapping[str, float] = map_field()
    """By `cpu`, `memory` and `gpu`: the booked part of what the ready nodes have, from 0 to 1."""
    fragmentation: float = 0.0
    """The part of all GPU capacity that is free, but of no use to the workload's typical task."""
    running: float = 0.0
    """Allocations."""
    waiting: float = 0.0
    """Jobs that have been submitted and have yet to start whole."""
    nodes: float = 0.0
    """Those that are ready."""
    hourly_cost: float = 0.0
    gpus_by_queue: Mapping[str, float] = map_field()


@attrs.frozen(kw_only=True)
class SimulationResult:
    """One variant's. Means are over the whole `span`."""

    variant: str
    """The variant's name."""
    algorithm: str
    seed: int
    """The seed that the run had."""
    compress: float = 1.0
    span: timedelta
    """From the start until the last job ended and the last idle node was stopped."""
    jobs: int
    """How many jobs the workload has."""
    finished: int
    """How many of them ran to their end."""
    stuck: Mapping[str, str] = map_field()
    """Why, by name, for the first few of the jobs that never finished."""
    utilisation: Mapping[str, float] = map_field()
    """By `cpu`, `memory` and `gpu`, from 0 to 1. A resource that no node had is left out."""
    peak_utilisation: Mapping[str, float] = map_field()
    waits: Waits
    """How long the jobs waited to start."""
    waits_by_queue: Mapping[str, Waits] = map_field()
    """Jobs with no queue are under the empty name."""
    evictions: int = 0
    """Allocations that were preempted, reclaimed or moved."""
    node_failures: int = 0
    lost: int = 0
    """Allocations on the nodes that failed."""
    fragmentation: float | None = None
    """None if there were no GPUs."""
    node_hours: float = 0.0
    """The nodes' hours, added up."""
    nodes_started: int = 0
    cost: float | None = None
    """Of the nodes that have a price, booting included. None if none had one."""
    timeline: Sequence[Sample] = tuple_field()
    """At most 256."""


def best_of(figures: Sequence[Any], *, highest: bool = False) -> list[bool]:
    """Mark the best of some variants' figures. None is best if all are alike or one is unknown."""
    if None in figures or len(set(figures)) < 2:
        return [False] * len(figures)
    best = (max if highest else min)(figures)
    return [each == best for each in figures]


def overridden(results: Sequence[SimulationResult]) -> str:
    """Say so if `binpack` and `spread` gave the same results because queues packed the GPU work."""

    def is_alike(first: SimulationResult, second: SimulationResult) -> bool:
        return first == attrs.evolve(second, variant=first.variant, algorithm=first.algorithm)

    def queues_gpus(result: SimulationResult) -> bool:
        return any(k and n for each in result.timeline for k, n in each.gpus_by_queue.items())

    packed = [each for each in results if each.algorithm == "binpack" and queues_gpus(each)]
    spread = [each for each in results if each.algorithm == "spread"]
    if any(is_alike(first, second) for first in packed for second in spread):
        return (
            "The choice of binpack or spread made no difference: a job in a queue that asks for"
            " GPUs is packed by them under either. Only fragmentation places it otherwise."
        )
    return ""
