"""What an operator sets up: namespaces, node pools and the scheduler's configuration."""

from collections.abc import Mapping
from enum import StrEnum

import attrs

from .frozen import map_field
from .job import JobType

ALL_POOLS = "all"
"""The pool of a job that may use every node. No node is in it."""


class Algorithm(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"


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
    create_index: int = 0
    modify_index: int = 0

    def preempts(self, job_type: JobType) -> bool:
        return getattr(self, f"preempt_{job_type}")

    def for_pool(self, pool: NodePool | None) -> "SchedulerConfig":
        overrides = {
            name: value
            for name in ("algorithm", "memory_oversubscription")
            if (value := getattr(pool, name, None)) is not None
        }
        return attrs.evolve(self, **overrides) if overrides else self
