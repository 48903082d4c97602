"""What an operator sets up: namespaces, node pools and the scheduler's configuration."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

import attrs

from .caches import cached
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


@cached(1024)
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
class NamespaceCapabilities:
    """What a namespace's jobs may use: what is not disabled, and is enabled if anything is."""

    enabled_task_drivers: Sequence[str] = tuple_field()
    disabled_task_drivers: Sequence[str] = tuple_field()
    enabled_network_modes: Sequence[str] = tuple_field()
    disabled_network_modes: Sequence[str] = tuple_field()


@attrs.frozen(kw_only=True)
class AllowList:
    """The node pools, or Vault or Consul clusters, of a namespace. In a name, `*` is any text."""

    default: str = ""
    """For a job that names none. If empty, that is the one called `default`."""
    allowed: Sequence[str] | None = attrs.field(
        default=None, converter=lambda names: tuple(names) if isinstance(names, list) else names
    )
    """Those besides the default. None is all, and an empty list none."""
    denied: Sequence[str] = tuple_field()

    def allows(self, name: str) -> bool:
        if self.allowed is None:
            return not _matches_any(name, self.denied)
        if not self.allowed:
            return name == (self.default or "default")
        return name == self.default or _matches_any(name, self.allowed)


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)


@attrs.frozen(kw_only=True)
class Namespace:
    """A team's jobs and volumes, and the restrictions on them."""

    name: str
    description: str = ""
    meta: Mapping[str, str] = map_field()
    capabilities: NamespaceCapabilities | None = None
    node_pools: AllowList | None = None
    vault: AllowList | None = None
    consul: AllowList | None = None
    extra: Mapping[str, Any] = map_field()
    """What only an executor reads, in Nomad's JSON form."""
    create_index: int = 0
    modify_index: int = 0


ALLOW_LISTS = ("node_pools", "vault", "consul")
"""The fields of a namespace that hold an `AllowList`."""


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
