"""Words for what keeps a group below its count, or on an old version, though no node refuses."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from ..state.tables.rows import DRAINED, INTERRUPTED, REPLACED, RESCHEDULE, AllocRow
from ..structs import Deployment, DeploymentStatus, Job, TaskGroup
from ..structs.syntax.duration import format_duration
from .reconcile.changes import is_outdated
from .reconcile.reschedule import failure_time, next_retry
from .reconcile.rollout import is_given_up, standings


def ended_notes(
    deployment: Deployment | None,
    job: Job,
    group: TaskGroup,
    rows: Sequence[AllocRow],
    now: datetime,
) -> Iterator[str]:
    """Describe a group's allocations that have ended, and when they will be tried again."""
    own = [] if job.stop else [r for r in rows if r.group == group.name and _still_counts(r, job)]
    # Only an operator's stop leaves a stopped one holding its slot.
    halted = [row for row in own if row.desired_status != "run"]
    others = [row for row in own if row.desired_status == "run"]
    complete = sum(row.client_status == "complete" for row in others)
    failed = [row for row in others if row.client_status == "failed"]
    if complete and job.type.finishes:
        yield f"{complete:,} finished"
    if job.type.on_every_node:
        if failed:
            yield f"{len(failed):,} failed"
        return
    retried = [row for row in failed if not is_given_up(row, deployment)]
    yield from _retry_notes(retried, "failed", group, now)
    yield from _retry_notes(halted, "stopped", group, now)
    if given_up := len(failed) - len(retried):
        yield f"{given_up:,} failed in a failed deployment, and will not be rescheduled"


def _retry_notes(
    rows: Sequence[AllocRow], ending: str, group: TaskGroup, now: datetime
) -> Iterator[str]:
    retries = [next_retry(r.full, group.reschedule, failure_time(r.full, now)) for r in rows]
    if waits := [each.due - now for each in retries if each and each.due > now]:
        soonest = format_duration(timedelta(seconds=round(min(waits).total_seconds())))
        yield f"{len(waits):,} {ending} and will be rescheduled, the next in {soonest}"
    if spent := retries.count(None):
        yield f"{spent:,} {ending} with no reschedule attempt left"


def _still_counts(row: AllocRow, job: Job) -> bool:
    """A new version of a batch job runs afresh; so does a job that was purged."""
    rerun = job.type == "batch" and is_outdated(row, job)
    superseded = rerun or row.job.create_index != job.create_index
    halted = bool(row.flags & RESCHEDULE and row.flags & INTERRUPTED)
    holds_slot = row.desired_status == "run" or halted
    return holds_slot and not row.flags & REPLACED and not superseded


def drain_notes(job: Job, group: TaskGroup, rows: Sequence[AllocRow]) -> Iterator[str]:
    """Describe the allocations that a drain's deadline stopped for good."""
    own = (row for row in rows if row.group == group.name and not is_outdated(row, job))
    if drained := sum(bool(row.flags & DRAINED) and row.terminal for row in own):
        yield f"{drained:,} stopped at a drain's deadline, and will not run again in this version"


def deployment_notes(
    deployment: Deployment | None, job: Job, group: TaskGroup, rows: Sequence[AllocRow]
) -> Iterator[str]:
    """Describe what the deployment of the job's present version waits for."""
    if deployment is None or deployment.job_version != job.version:
        return
    progress, label = deployment.groups.get(group.name), f"deployment {deployment.id[:8]}"
    if progress is None or deployment.status is DeploymentStatus.SUCCESSFUL:
        return
    standing = standings(rows, job)[group.name]
    behind = any(r.group == group.name and is_outdated(r, job) and not r.terminal for r in rows)
    if deployment.status is not DeploymentStatus.RUNNING:
        yield f"{label} holds back updates and placements ({deployment.status_description})"
        if deployment.status is DeploymentStatus.FAILED:
            yield "a new version starts afresh: change, revert or scale it, or stop and start it"
    elif progress.awaits_promotion:
        healthy = f"{standing.healthy_canaries:,} of {progress.desired_canaries:,}"
        yield f"{label} waits for promotion, with {healthy} canaries healthy"
    elif standing.unhealthy:
        yield f"{label} is held up by {standing.unhealthy:,} unhealthy"
    elif standing.undecided and behind:
        yield f"{label} waits for {standing.undecided:,} to be reported healthy"
