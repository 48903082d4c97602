"""What an operator sets up: namespaces, node pools and the scheduler's configuration."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

import attrs

from .caches import cached
from .fields import SERVER, UnknownKeys, declare, field, json_form
from .fields.bounds import (
    DESCRIPTION,
    NETWORK_MODE,
    SHORT_NAME,
    at_least,
    between,
    matching,
    optional,
)
from .frozen import EMPTY, map_field
from .job import DeviceRequest, JobType
from .queues import UsagePolicy

ALL_POOLS = "all"
"""The pool of a job that may use every node. No node is in it."""
GPU = "gpu"
"""The type of device that the `fragmentation` algorithm looks after."""
MOST_SHAPES = 512
"""How many kinds of task it weighs, which bounds the time that a ranking takes."""
_PATTERN = matching(r"[A-Za-z0-9_*-]{1,128}", 'a name, in which "*" is any text')


class Algorithm(StrEnum):
    """How the nodes that fit are ranked."""

    BINPACK = "binpack"
    SPREAD = "spread"
    FRAGMENTATION = "fragmentation"
    """Keeps as much GPU room as it can usable by typical tasks."""


@cached(1024)
def is_for_gpus(device_name: str) -> bool:
    """Say whether a device request of this name is for GPUs."""
    return device_name.split("/", 2)[:2][-1] == GPU


@attrs.frozen(kw_only=True)
class TypicalTask:
    """A kind of GPU task for which the `fragmentation` algorithm keeps room."""

    device: DeviceRequest
    """The cards, or the part of one, that it asks for."""
    cpu: int = field(0, at_least(0))
    """In MHz."""
    cores: int = field(0, at_least(0))
    """In whole cores."""
    memory: int = field(0, at_least(0))
    """In MB."""
    weight: int = field(1, at_least(1))
    """How common it is, relative to the others."""


@json_form(unknown=UnknownKeys.REFUSED)
@attrs.frozen(kw_only=True)
class NamespaceCapabilities:
    """What a namespace's jobs may use: what is not disabled, and is enabled if anything is."""

    enabled_task_drivers: Sequence[str] = field((), SHORT_NAME)
    """If there are any, the only drivers allowed."""
    disabled_task_drivers: Sequence[str] = field((), SHORT_NAME)
    """The drivers that are refused."""
    enabled_network_modes: Sequence[str] = field((), NETWORK_MODE)
    """If there are any, the only network modes allowed."""
    disabled_network_modes: Sequence[str] = field((), NETWORK_MODE)
    """The network modes that are refused."""


@json_form(unknown=UnknownKeys.REFUSED)
@attrs.frozen(kw_only=True)
class AllowList:
    """The node pools, or Vault or Consul clusters, of a namespace. In a name, `*` is any text."""

    default: str = field("", optional(SHORT_NAME))
    """For a job that names none. If empty, that is the one called `default`."""
    allowed: Sequence[str] | None = attrs.field(
        default=None,
        converter=lambda names: tuple(names) if isinstance(names, list) else names,
        metadata=declare(_PATTERN),
    )
    """Those besides the default. None is all, and an empty list none."""
    denied: Sequence[str] = field((), _PATTERN)
    """Those that may not be used, if `allowed` is None."""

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

    name: str = attrs.field(metadata=declare(SHORT_NAME))
    """Unique in the cluster."""
    description: str = field("", DESCRIPTION)
    """Words for people to read."""
    meta: Mapping[str, str] = map_field()
    """Your own keys and values."""
    capabilities: NamespaceCapabilities | None = None
    """The drivers and network modes that its jobs may use."""
    node_pools: AllowList | None = field(None, json="NodePoolConfiguration", hcl="node_pool_config")
    """The pools that its jobs may use, and their default."""
    vault: AllowList | None = field(None, json="VaultConfiguration")
    """The Vault clusters that its jobs may use."""
    consul: AllowList | None = field(None, json="ConsulConfiguration")
    """The Consul clusters that its jobs may use."""
    queues: Sequence[str] = field((), SHORT_NAME)
    """If there are any, the only queues that its jobs may use. The first is their default."""
    max_priority: int | None = field(None, between(1, 100))
    """The highest priority that its jobs may have."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""


ALLOW_LISTS = ("node_pools", "vault", "consul")
"""The fields of a namespace that hold an `AllowList`."""


@attrs.frozen(kw_only=True)
class NodePool:
    """A partition of the nodes. Settings that are not None override the cluster's for its jobs."""

    name: str = attrs.field(metadata=declare(SHORT_NAME, label=True))
    """Unique in the cluster."""
    description: str = field("", DESCRIPTION)
    """Words for people to read."""
    meta: Mapping[str, str] = map_field()
    """Your own keys and values."""
    algorithm: Algorithm | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(Algorithm),
        metadata=declare(json="SchedulerAlgorithm", hcl=None),
    )
    """How nodes are ranked for its jobs."""
    memory_oversubscription: bool | None = field(
        None, json="MemoryOversubscriptionEnabled", hcl=None
    )
    """Whether its jobs' `memory_max` counts."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""


def _retention(span: timedelta) -> str | None:
    is_sound = timedelta(days=1) <= span <= timedelta(days=36_500)
    return None if is_sound else "must be from 1 to 36,500 days"


@attrs.frozen(kw_only=True)
class SchedulerConfig:
    """The cluster's settings for ranking, preemption and queues."""

    algorithm: Algorithm = attrs.field(default=Algorithm.BINPACK, converter=Algorithm)
    """How the nodes that fit are ranked."""
    memory_oversubscription: bool = False
    """Whether a task's `memory_max` counts."""
    preempt_system: bool = True
    """Whether system jobs may evict work of lower priority."""
    preempt_sysbatch: bool = False
    """Whether sysbatch jobs may."""
    preempt_service: bool = False
    """Whether service jobs outside the queues may."""
    preempt_batch: bool = False
    """Whether batch jobs outside the queues may."""
    typical_tasks: Sequence[TypicalTask] = field((), most=MOST_SHAPES)
    """If there are none, the live and waiting allocations of the job's pool stand for them."""
    default_queue: str = ""
    """For the jobs of its pool that are submitted with none."""
    reclaim_margin: float = field(1.0, at_least(1.0))
    """In a reclaim, how many times further above its share the giver must be than the taker."""
    max_moves: int = field(16, at_least(0))
    """The most allocations that one plan may move to make room. 0 turns consolidation off."""
    search_budget: int = field(50_000, at_least(1))
    """The most trial fits in one search for victims."""
    usage: UsagePolicy | None = None
    """If set, queues that have used more of late get less of the spare capacity."""
    ledger_retention: timedelta = field(timedelta(days=400), _retention)
    """How long the ledger keeps what has ended."""
    create_index: int = 0
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = 0
    """The index of the write that last changed it. The store sets it."""

    def preempts(self, job_type: JobType) -> bool:
        return getattr(self, "preempt_" + job_type)

    def for_pool(self, pool: NodePool | None) -> "SchedulerConfig":
        if pool is None or (pool.algorithm is None and pool.memory_oversubscription is None):
            return self
        own = {"algorithm": pool.algorithm, "memory_oversubscription": pool.memory_oversubscription}
        return attrs.evolve(self, **{name: each for name, each in own.items() if each is not None})
