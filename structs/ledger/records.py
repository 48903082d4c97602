"""The ledger's records: of allocations, and of the jobs that have been collected."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

import attrs

from ..fields import declare, field
from ..frozen import map_field
from ..job import GroupSummary, JobType, Outcome

Interruption = Literal["", "evicted", "lost", "moved", "stopped"]
"""What cut an allocation short. A drain's is `moved`, and a user's or an update's `stopped`."""


@attrs.frozen(kw_only=True)
class LedgerEntry:
    """What one allocation held for a time. A resize or a change of its job starts another entry."""

    alloc_id: str
    """The allocation's ID."""
    name: str
    """The allocation's name, such as `train.worker[2]`."""
    group: str
    """The name of its group."""
    node_id: str
    """The ID of its node."""
    namespace: str
    """Its job's namespace."""
    job_id: str
    """Its job's ID."""
    job_create_index: int
    """It tells apart the jobs that have had one ID."""
    user: str
    """Who submitted the version that it ran."""
    queue: str
    """The queue that was charged, or empty for none."""

    cpu: int
    """In MHz."""
    memory: int
    """In MB."""
    gpus: Mapping[str, int] = map_field()
    """By model, in thousandths of a card."""
    cards: int = 0
    """How many cards those are on."""

    submit_time: datetime
    """When that version of its job was submitted."""
    start_time: datetime
    """When it was placed, or when its last entry ended."""
    end_time: datetime | None
    """None while it is live."""
    outcome: Outcome | None = None
    """None unless the allocation ended with this entry."""
    interruption: Interruption = ""
    """`evicted`, `lost`, `moved` or `stopped`, if it did not end by itself."""

    type: JobType
    """Its job's type."""
    node_pool: str
    """Its job's pool."""
    priority: int
    """Its job's priority."""
    gang: bool
    """Whether its job was a gang."""
    preemptible: bool
    """Whether it could be evicted."""
    time_limit: timedelta | None = None
    """How long it was allowed to run."""
    max_concurrent: int | None = None
    """How many of its group could run at once."""
    any_model: bool = True
    """Whether it asked for GPUs without saying of which kind."""


@attrs.frozen(kw_only=True)
class PastJob:
    """What is kept of a job that garbage collection has removed."""

    id: str
    """The job's ID."""
    namespace: str
    """The namespace that it was in."""
    type: JobType
    """`service`, `batch`, `system` or `sysbatch`."""
    user: str = ""
    """Who submitted its last version."""
    queue: str = ""
    """Its queue, or empty for none."""
    priority: int = 50
    """Its last priority."""
    outcome: Outcome | None = None
    """None for a job of a type that has none."""
    summary: Mapping[str, GroupSummary] = map_field()
    """How its allocations ended, by group."""
    submit_time: datetime | None = field(None, unix=True)
    """When it was submitted, by the oldest of its versions that was still kept."""
    start_time: datetime | None = field(None, unix=True)
    """When the oldest of its remaining allocations was placed. None if it had none."""
    end_time: datetime = attrs.field(metadata=declare(unix=True))
    """When it ended."""
    create_index: int = 0
    """The index of the write that first stored it."""

    @property
    def key(self) -> tuple[str, str]:
        """Its namespace and its ID."""
        return self.namespace, self.id
