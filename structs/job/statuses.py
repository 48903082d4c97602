"""A job's type, and how it and its groups stand."""

from enum import StrEnum

import attrs

from .. import names
from ..fields import declare
from ..names import MYPY

if MYPY:
    JobType = names.JobTypeName


class JobType(StrEnum):
    """Whether a job's work ends, and whether it runs on every node."""

    SERVICE = "service"
    BATCH = "batch"
    SYSTEM = "system"
    SYSBATCH = "sysbatch"

    @property
    def on_every_node(self) -> bool:
        return self in ("system", "sysbatch")  # a member is slow to look up

    @property
    def finishes(self) -> bool:
        return self in ("batch", "sysbatch")


if MYPY:
    JobStatus = names.JobStatusName


class JobStatus(StrEnum):
    """Whether a job has started, and whether all of it has ended."""

    PENDING = "pending"
    RUNNING = "running"
    DEAD = "dead"


if MYPY:
    Outcome = names.OutcomeName


class Outcome(StrEnum):
    """How a batch job, or one allocation, has ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@attrs.frozen(kw_only=True)
class GroupSummary:
    """A group's allocations by client status, and how many still wait for a node."""

    queued: int = 0
    """Those that wait for a node."""
    starting: int = 0
    """Those that are placed, and still `pending`."""
    running: int = 0
    """Those that run."""
    unknown: int = 0
    """Those whose node is out of contact."""
    lost: int = 0
    """Those that were given up with their node."""
    complete: int = 0
    """Those that ended without failing, as Nomad counts them: with the two kinds below."""
    failed: int = 0
    """Those that failed."""
    interrupted: int = attrs.field(default=0, eq=False, metadata=declare(shown=False))
    """Those of `complete` that were stopped or evicted first. `==` compares only Nomad's counts."""
    timed_out: int = attrs.field(default=0, eq=False, metadata=declare(shown=False))
    """Those of `complete` that reached their `max_run_duration`."""

    def as_shown(self) -> dict[str, int]:
        """Give the counts by name, with only what has done its work as `complete`."""
        return attrs.asdict(self) | {"complete": self.complete - self.interrupted - self.timed_out}
