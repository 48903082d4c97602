"""When the store next has work for a scheduler."""

from datetime import datetime

from .evals import next_eval_due
from .passes import pass_due
from .snapshot import Snapshot
from .timers import next_timer_due
from .waiting import anyone_to_wake


def next_due(snapshot: Snapshot, now: datetime) -> datetime | None:
    """The present, if some is overdue."""
    times = [next_eval_due(snapshot), next_timer_due(snapshot), pass_due(snapshot)]
    times.append(now if anyone_to_wake(snapshot) else None)
    soonest = min(filter(None, times), default=None)
    return soonest and max(soonest, now)
