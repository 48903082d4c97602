"""When the store next has work for a scheduler."""

from collections.abc import Callable
from datetime import datetime

from .snapshot import Snapshot
from .tables.evals import next_eval_due
from .tables.queued import queues_due
from .tables.timers import first_overdue_deadline, next_timer_after, next_timer_due
from .tables.waiting import anyone_to_wake

NextLook = Callable[[Snapshot, datetime], datetime | None]
"""Says when the heartbeats' timers that are due by a time may be fired, if at all."""


def next_due(
    snapshot: Snapshot, now: datetime, next_look: NextLook | None = None, *, schedules: bool = True
) -> datetime | None:
    """Return when `settle` next has work: `now`, if some is overdue. Timers always count."""
    times = [next_timer(snapshot, now, next_look)]
    if schedules:
        times += next_eval_due(snapshot), queues_due(snapshot)
        times.append(now if anyone_to_wake(snapshot) else None)
    soonest = min(filter(None, times), default=None)
    return soonest and max(soonest, now)


def is_anything_due(snapshot: Snapshot, now: datetime) -> bool:
    """Whether `settle` may have work by `now`. Every timer counts, even a heartbeat's."""
    times = (due(snapshot) for due in (next_eval_due, queues_due, next_timer_due))
    return any(each and each <= now for each in times) or anyone_to_wake(snapshot)


def next_timer(
    snapshot: Snapshot, now: datetime, next_look: NextLook | None = None
) -> datetime | None:
    """Return when a timer may next be fired. With no `next_look`, no heartbeat is overdue."""
    first = next_timer_due(snapshot)
    if first is None or first > now:
        return first
    if deadline := first_overdue_deadline(snapshot, now):
        return deadline
    times = next_look and next_look(snapshot, now), next_timer_after(snapshot, now)
    return min(filter(None, times), default=None)
