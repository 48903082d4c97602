"""Who may start on reserved nodes, and who has to leave them again."""

from datetime import datetime
from enum import Enum

from ...state.tables.rows import BACKFILL
from ...structs import Job
from ...structs.queues import Reservation
from .victims.candidates import VictimCandidate, VictimCandidates


class Access(Enum):
    """A job's right to start on reserved nodes."""

    FREE = "free"
    BACKFILL = "backfill"
    """Only if it fits nowhere else, and only until the holder can start."""
    NONE = "none"


def access(reservation: Reservation, job: Job, within_quota: bool, now: datetime) -> Access:
    """Decide a job's right to them. `within_quota` is about its queue, with the unit added."""
    if job.queue == reservation.queue:
        exempt = job.key == reservation.job_key or job.priority > reservation.priority
    else:
        exempt = within_quota and not reservation.within_quota
    start = reservation.expected_start
    if exempt or (start and (limit := job.longest_time_limit) and now + limit <= start):
        return Access.FREE
    return Access.BACKFILL if job.evictable else Access.NONE


def backfill_of(candidates: VictimCandidates, reservation: Reservation) -> list[VictimCandidate]:
    """List the work that has to leave a reservation's nodes, in the order of eviction."""
    nodes, since = set(reservation.node_ids), reservation.create_index
    backfill = [
        each
        for each in candidates.backfill
        if any(
            r.flags & BACKFILL and r.node_id in nodes and r.create_index > since for r in each.rows
        )
    ]
    return sorted(backfill, key=lambda each: each.order)
