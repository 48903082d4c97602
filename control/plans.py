"""What `plan` and `place` return. It imports no scheduler, so that a `Client` can have them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs

from ..structs import Allocation, Explanation, Job, PlacementMetrics
from ..structs.plan import GroupChanges
from .diff import JobDiff, diff_jobs


@attrs.frozen(kw_only=True, slots=False)
class JobPlan:
    """What submitting a job would do."""

    job: Job
    current: Job | None
    """The stored version. Its `job_modify_index` is the `check_index` for this plan."""
    changes: Mapping[str, GroupChanges]
    placed: Sequence[Allocation]
    """The new allocations. Their IDs and dynamic ports will differ when the job is submitted."""
    stopped: Sequence[Allocation]
    """Its own allocations that would be stopped."""
    preempted: Sequence[Allocation]
    """Other jobs' allocations that would be evicted."""
    failed: Mapping[str, PlacementMetrics]
    explanation: Explanation
    """Why it would be placed so, or would wait."""

    @cached_property
    def diff(self) -> JobDiff:
        """What differs from the stored version, and what that does to running work."""
        return diff_jobs(self.current, self.job, self.changes)


@attrs.frozen(kw_only=True)
class Placement:
    """What `place` did: true if something of the job runs. If not, nothing was written."""

    job: Job | None
    """As stored, or None if it was refused."""
    allocations: Sequence[Allocation] = ()
    """All of the job's that are not terminal."""
    preempted: Sequence[Allocation] = ()
    """Other jobs' allocations that were evicted for it."""
    refusal: Explanation | None = None
    """Why it was not placed, or None if it was."""

    def __bool__(self) -> bool:
        """Say whether the job was placed."""
        return self.refusal is None
