"""Jobs and their allocations, counted or in brief."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import attrs

from ...structs import Allocation, Evaluation, Job, Outcome, Waiting
from ...structs.history import Children
from ...structs.job import GroupSummary, JobStatus, JobType

JobKey = tuple[str, str]
"""A job's namespace and ID."""


@attrs.frozen(kw_only=True)
class JobListing:
    """A job, with its allocations counted by group and its children by status."""

    job: Job
    summary: Mapping[str, GroupSummary]
    children: Children


@attrs.frozen(kw_only=True)
class ElementCounts:
    """The elements of one group of a batch job, by how they stand. They add up to its count."""

    waiting: int = 0
    """Those that have yet to be placed, or will be placed again."""
    running: int = 0
    """Those that have a live allocation."""
    succeeded: int = 0
    """Those that have completed without being stopped."""
    failed: int = 0
    """Those that have failed, and will not be placed again."""
    cancelled: int = 0
    """Those that were ended for good, or had not ended when the job was stopped."""
    failed_indexes: str = ""
    """As ranges, such as `3-5,9`."""


def lacking(job: Job, summary: Mapping[str, GroupSummary]) -> int:
    """Count the allocations that a job is short of.

    Those are the queued ones, and what a service misses though nothing is being placed, as after
    its deployment has failed.
    """
    queued = sum([each.queued for each in summary.values()])
    if job.type != "service" or job.stop or job.is_parent or job.run_once:
        return queued
    own = ((group.count, summary.get(group.name, GroupSummary())) for group in job.groups)
    return max(queued, sum([max(0, n - e.starting - e.running - e.unknown) for n, e in own]))


class JobBrief(NamedTuple):
    """A job in a few fields. The first twelve are the job's own."""

    namespace: str
    id: str
    name: str = ""
    type: JobType = JobType.BATCH
    user: str = ""
    queue: str = ""
    priority: int = 50
    status: JobStatus = JobStatus.PENDING
    outcome: Outcome | None = None
    stop: bool = False
    is_parent: bool = False
    submit_time: datetime | None = None
    placed: int = 0
    """How many of its allocations have yet to end."""
    lacking: int = 0
    """How many it is short of."""
    waiting: Waiting | None = None
    """The reason on record, if it has a blocked evaluation."""
    obstacles: Sequence[str] = ()
    """What nodes were short of when it was last tried, or else the rules that refused them."""
    since: datetime | None = None
    """When it began to wait. To have a part placed does not change that."""
    is_due: bool = False
    """Whether the scheduler has yet to look at a change to it."""

    @property
    def key(self) -> JobKey:
        """Its namespace and its ID."""
        return self.namespace, self.id


@attrs.frozen(kw_only=True)
class GroupHealth:
    """The live allocations of one group, counted by what their executors have said of them."""

    placed: int = 0
    running: int = 0
    healthy: int = 0
    unhealthy: int = 0
    healthy_canaries: int = 0
    undecided: Sequence[str] = ()
    """The IDs of those that have no verdict."""


@attrs.frozen(kw_only=True)
class AllocationOverview:
    """The first of some allocations, with those that hold room before those that have ended."""

    first: Sequence[Allocation]
    total: int
    unreported: int
    """How many of them all wait to be started or stopped by an executor that is not Steppe."""


@attrs.frozen(kw_only=True)
class JobProgress:
    """What has happened to a job after an index."""

    index: int
    """The index up to which it tells."""
    job: Job
    """As it is now."""
    allocations: Sequence[Allocation]
    """Those that have been placed or have changed, oldest first."""
    evaluations: Sequence[Evaluation]
    """All that are pending or blocked."""


@attrs.frozen(kw_only=True)
class JobOverview:
    """The first of some jobs, with the dead ones last, and how many have each status."""

    first: Sequence[JobListing]
    by_status: Mapping[str, int]
