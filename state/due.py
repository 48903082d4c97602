"""When the store next has work for a scheduler."""

from collections.abc import Callable
from datetime import datetime

from .tables.evals import next_eval_due
from .tables.queued import queues_due
from .tables.timers import first_overdue_deadline, next_timer_after, next_timer_due
from .tables.waiting import anyone_to_wake
from .view import View

NextLook = Callable[[View, datetime], datetime | None]
"""Says when the heartbeats' timers that are due by a time may be fired, if at all."""


def next_due(view: View, now: datetime, next_look: NextLook | None = None) -> datetime | None:
    """Return when `settle` next has work: `now`, if some is overdue."""
    times = [next_eval_due(view), next_timer(view, now, next_look), queues_due(view)]
    times.append(now if anyone_to_wake(view) else None)
    soonest = min(filter(None, times), default=None)
    return soonest and max(soonest, now)


def next_timer(view: View, now: datetime, next_look: NextLook | None = None) -> datetime | None:
    """Return when a timer may next be fired. With no `next_look`, no heartbeat is overdue."""
    first = next_timer_due(view)
    if first is None or first > now:
        return first
    if deadline := first_overdue_deadline(view, now):
        return deadline
    times = next_look and next_look(view, now), next_timer_after(view, now)
    return min(filter(None, times), default=None)
