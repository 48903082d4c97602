"""What an operator sets up: namespaces, node pools and the scheduler's configuration."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import lru_cache

import attrs

from .frozen import map_field, tuple_field
from .job import DeviceRequest, JobType
from .queues import UsagePolicy

ALL_POOLS = "all"
"""The pool of a job that may use every node. No node is in it."""
GPU = "gpu"
"""The type of device that the `fragmentation` algorithm looks after."""
MOST_SHAPES = 512
"""How many kinds of task it weighs, which bounds the time that a ranking takes."""


class Algorithm(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"
    FRAGMENTATION = "fragmentation"


@lru_cache(maxsize=1024)
def is_for_gpus(device_name: str) -> bool:
    return device_name.split("/", 2)[:2][-1] == GPU


@attrs.frozen(kw_only=True)
class TypicalTask:
    """A kind of GPU task for which the `fragmentation` algorithm keeps room."""

    device: DeviceRequest
    cpu: int = 0
    cores: int = 0
    memory: int = 0
    weight: int = 1
    """How common it is, relative to the others."""


@attrs.frozen(kw_only=True)
class Namespace:
    name: str
    description: str = ""
    meta: Mapping[str, str] = map_field()
    create_index: int = 0
    modify_index: int = 0


@attrs.frozen(kw_only=True)
class NodePool:
    """A partition of the nodes. Settings that are not None override the cluster's for its jobs."""

    name: str
    description: str = ""
    meta: Mapping[str, str] = map_field()
    algorithm: Algorithm | None = attrs.field(
        default=None, converter=attrs.converters.optional(Algorithm)
    )
    memory_oversubscription: bool | None = None
    create_index: int = 0
    modify_index: int = 0


@attrs.frozen(kw_only=True)
class SchedulerConfig:
    algorithm: Algorithm = attrs.field(default=Algorithm.BINPACK, converter=Algorithm)
    memory_oversubscription: bool = False
    preempt_system: bool = True
    preempt_sysbatch: bool = False
    preempt_service: bool = False
    preempt_batch: bool = False
    typical_tasks: Sequence[TypicalTask] = tuple_field()
    """If there are none, the live and waiting allocations of the job's pool stand for them."""
    default_queue: str = ""
    """For the jobs of its pool that are submitted with none."""
    reclaim_margin: float = 1.0
    max_moves: int = 16
    """The most allocations that one plan may move to make room. 0 turns consolidation off."""
    search_budget: int = 50_000
    """The most trial fits in one search for victims."""
    usage: UsagePolicy | None = None
    create_index: int = 0
    modify_index: int = 0

    def preempts(self, job_type: JobType) -> bool:
        return getattr(self, "preempt_" + job_type)

    def for_pool(self, pool: NodePool | None) -> "SchedulerConfig":
        if pool is None or (pool.algorithm is None and pool.memory_oversubscription is None):
            return self
        overrides = {
            name: value
            for name in ("algorithm", "memory_oversubscription")
            if (value := getattr(pool, name)) is not None
        }
        return attrs.evolve(self, **overrides)
