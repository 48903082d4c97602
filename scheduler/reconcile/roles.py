"""What an allocation does for its slot, as far as that follows from its state and its job.

On a node that is up, a reconciler would do the same with all that have one role. So it counts
them, and reads only those that are `UNSETTLED`.
"""

from collections.abc import Mapping
from datetime import datetime
from enum import IntEnum, auto

from ...state.tables.alloc_states import Stored
from ...state.tables.rows import (
    CANARY,
    CANCELLED,
    DRAINED,
    INTERRUPTED,
    MIGRATE,
    OUT_OF_CONTACT,
    REPLACED,
    RESCHEDULE,
    TIMED_OUT,
    AllocRow,
    is_final,
)
from ...structs import Job
from ...structs.alloc import ClientStatus, DesiredStatus, Phase
from .changes import is_left_behind, is_outdated
from .recovery import failure_time, next_retry
from .updates import UpdateKinds


class Role(IntEnum):
    """The role of an allocation, and of the slot that it has to itself."""

    FREE = 0
    """It has left its slot, and is the predecessor of whatever fills that."""
    OWED = auto()
    """Likewise, and the slot is filled before any that is only free."""
    KEPT = auto()
    OUTDATED = auto()
    """It runs, and only a new allocation can bring it up to date."""
    FINISHED = auto()
    DELAYED = auto()
    """It has failed, and an evaluation waits for the time of its next attempt."""
    DUE = auto()
    """It has failed, and that time has come."""
    SPENT = auto()
    """It has failed, and has no attempt left; or it has ended, and its job runs once."""
    IDLE = auto()
    """It has no say in its slot under this version of the job."""
    PAST = auto()
    """It holds no room, and will have no say under any version."""
    UNSETTLED = auto()


FREE, OWED, KEPT, OUTDATED, FINISHED, DELAYED, DUE, SPENT, IDLE, PAST, UNSETTLED = Role
FAILURES = DELAYED, DUE, SPENT
HOLDERS = KEPT, OUTDATED, FINISHED, *FAILURES
_ENDED_FOR_GOOD = CANCELLED | TIMED_OUT
_MARKS = MIGRATE | OUT_OF_CONTACT | DRAINED | RESCHEDULE | _ENDED_FOR_GOOD


def has_failed(alloc: Stored) -> bool:
    """Say whether an allocation failed, and no plan has stopped it since."""
    return alloc.client_status is ClientStatus.FAILED and alloc.desired_status is DesiredStatus.RUN


def has_finished(alloc: Stored) -> bool:
    """Say whether batch work is done for its version: complete, drained, cancelled or too slow."""
    flags = alloc.flags
    if flags & _ENDED_FOR_GOOD and not (flags & REPLACED or alloc.job.gang):
        return True
    completed = alloc.client_status is ClientStatus.COMPLETE and not flags & INTERRUPTED
    return completed or bool(flags & DRAINED)


def is_done(alloc: Stored, job: Job) -> bool:
    """Say whether an allocation, of whichever version, leaves a job nothing to run in its slot."""
    if not is_left_behind(alloc, job):
        return job.type.finishes and has_finished(alloc)
    return job.inherits(alloc.job, alloc.group) and is_final(alloc.client_status, alloc.flags)


def role_of(alloc: Stored, job: Job, kinds: UpdateKinds) -> Role:
    """Give an allocation's role. To tell which of the `FAILURES` it has takes `failed_role`."""
    if not alloc.terminal:
        return _live_role(alloc, job, kinds)
    if not job.type.on_every_node and _may_need_a_step(alloc, job):
        return UNSETTLED
    role = ended_role(alloc, job, kinds)
    is_over = role is IDLE and alloc.phase == Phase.GONE and alloc.flags & REPLACED
    # A later version that is a gang may count one that has finished.
    return PAST if is_over and not (job.type == "batch" and has_finished(alloc)) else role


def _live_role(alloc: Stored, job: Job, kinds: UpdateKinds) -> Role:
    if alloc.flags & _MARKS or alloc.client_status is ClientStatus.UNKNOWN:
        return UNSETTLED
    if not is_outdated(alloc, job):
        return KEPT
    stands_apart = job.stop or job.gang or (alloc.flags & CANARY and not job.type.on_every_node)
    return OUTDATED if not stands_apart and kinds.destructive(alloc.job, alloc.group) else UNSETTLED


def _may_need_a_step(alloc: Stored, job: Job) -> bool:
    """Say whether an ended allocation may have to be stopped, waited for or updated."""
    if has_failed(alloc) and (not job.type.finishes or alloc.flags & OUT_OF_CONTACT):
        return True
    if alloc.client_status is ClientStatus.LOST and not alloc.flags & REPLACED:
        group = job.group(alloc.group)
        if group and group.disconnect and group.disconnect.stop_on_client_after:
            return True
    may_carry_over = bool(job.gang) and is_outdated(alloc, job) and not is_done(alloc, job)
    return may_carry_over and has_finished(alloc)


def ended_role(alloc: Stored, job: Job, kinds: UpdateKinds) -> Role:
    """Give the role of a terminal allocation.

    It is `UNSETTLED` if it may be tried again, or for a sysbatch job, if it must run anew.
    """
    outdated = is_left_behind(alloc, job)
    if job.type.on_every_node:
        return IDLE if alloc.flags & REPLACED else _role_on_its_node(alloc, job, kinds)
    if is_done(alloc, job):
        return FINISHED
    if job.type.finishes and outdated:
        return IDLE
    if alloc.flags & REPLACED or alloc.job.create_index != job.create_index:
        return IDLE
    if job.run_once:
        return FREE if outdated else SPENT
    if has_failed(alloc) or alloc.flags & RESCHEDULE:
        return UNSETTLED
    # What ended under an earlier version may have been surplus.
    return FREE if outdated else OWED


def _role_on_its_node(alloc: Stored, job: Job, kinds: UpdateKinds) -> Role:
    """A sysbatch job is done with a node, whatever the outcome, until its tasks change."""
    if not job.type.finishes or alloc.job.create_index != job.create_index:
        return FREE
    if not is_outdated(alloc, job):
        return FINISHED
    if alloc.flags & INTERRUPTED:
        return FREE
    if not kinds.destructive(alloc.job, alloc.group):
        return FINISHED
    # Only once: if its successor has to wait, the node is simply not covered.
    return UNSETTLED if alloc.desired_status is DesiredStatus.RUN else FREE


def failed_role(row: AllocRow, job: Job, now: datetime, alarms: Mapping[str, datetime]) -> Role:
    """Give the role of an allocation that `has_failed`. `alarms` are evaluations' times, by ID."""
    group = None if job.type.on_every_node else job.group(row.group)
    if group is None or row.flags & (_MARKS | REPLACED) or is_left_behind(row, job):
        return UNSETTLED
    retry = next_retry(row.full, group.reschedule, failure_time(row.full, now))
    if retry is None or job.run_once:
        return SPENT
    if retry.due <= now:
        return DUE
    alarm = alarms.get(row.full.follow_up_eval_id)
    return DELAYED if alarm and alarm <= retry.due else UNSETTLED


def runs_again(alloc: Stored, job: Job) -> bool | None:
    """Say whether an element's last allocation gets a successor; None if it `has_attempts_left`."""
    role, group = ended_role(alloc, job, UpdateKinds(job)), job.group(alloc.group)
    if role is not UNSETTLED:
        return role not in (FINISHED, SPENT)
    return None if group and group.reschedule and group.reschedule.enabled else False


def has_attempts_left(row: AllocRow, job: Job, now: datetime) -> bool:
    """Say whether its group's policy reschedules a failed allocation."""
    policy = group.reschedule if (group := job.group(row.group)) else None
    return next_retry(row.full, policy, failure_time(row.full, now)) is not None
