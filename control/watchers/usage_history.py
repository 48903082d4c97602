"""Time-based fair share: a timer adds what the queues have held to their history."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from ...scheduler.interface import NewId
from ...scheduler.queues.usage import QueueUsage
from ...state.tables.holdings import Span, Use, clear_history, save_history, spans_of, take_use
from ...state.tables.queued import note_outside_event
from ...state.tables.timers import Timer, cancel_timers, set_timers
from ...state.transaction import Transaction
from ...structs import SchedulerConfig, UsagePolicy

TIMER = "usage"
_SPANS_IN_WINDOW = 100
_SHORTEST_TICK, _LONGEST_TICK = timedelta(seconds=1), timedelta(minutes=1)


def follow_config(tx: Transaction, before: SchedulerConfig) -> None:
    """Start the history when it is turned on, and drop it when it is turned off."""
    policy = tx.scheduler_config().usage
    if (policy is None) != (before.usage is None):
        clear_history(tx)
        cancel_timers(tx, TIMER, [""])
        take_use(tx)
    if policy and policy != before.usage:
        tick(tx, (), None)


def tick(tx: Transaction, _: Sequence[Timer], __: NewId | None) -> None:
    """Add what each queue has held since the last tick, and set the next."""
    if (policy := tx.scheduler_config().usage) is None:
        return
    used, tree = take_use(tx), tx.queue_tree()
    for pool in tree.tops:
        _record(tx, pool, {q: own for q, own in used.items() if tree.pools.get(q) == pool}, policy)
    step = min(max(policy.window / _SPANS_IN_WINDOW, _SHORTEST_TICK), _LONGEST_TICK)
    set_timers(tx, TIMER, {"": tx.now + step})


def _record(tx: Transaction, pool: str, used: Use, policy: UsagePolicy) -> None:
    now, window = tx.now.timestamp(), policy.window.total_seconds()
    spans = _ending_by(spans_of(tx, pool), now)
    start = min(spans[-1].end, now) if spans else now
    latest = Span(start, now, [has * (now - start) for has in QueueUsage(tx, pool).measure()], used)
    if spans and now - spans[-1].start <= window / _SPANS_IN_WINDOW:
        latest = _joined(spans.pop(), latest)
    spans = [each for each in (*spans, latest) if each.end > now - window]
    recent = _faded_use(spans, now, policy)
    if recent != tx.recent_use(pool):
        tx.log("usage", {pool: None})
        note_outside_event(tx)
    save_history(tx, pool, spans, recent)


def _ending_by(spans: list[Span], now: float) -> list[Span]:
    """Move the history back with the clock, if that was set back."""
    if not spans or (ahead := spans[-1].end - now) <= 0:
        return spans
    return [each._replace(start=each.start - ahead, end=each.end - ahead) for each in spans]


def _joined(first: Span, second: Span) -> Span:
    used = {
        queue: np.add(first.used.get(queue, 0), second.used.get(queue, 0)).tolist()
        for queue in {**first.used, **second.used}
    }
    return Span(first.start, second.end, np.add(first.capacity, second.capacity).tolist(), used)


def _faded_use(spans: Sequence[Span], now: float, policy: UsagePolicy) -> Use:
    """Return each leaf's resource-seconds in the window, over the pool's.

    It moves in steps of 1%, so that not every tick starts a scheduling cycle.
    """
    capacity, used = np.zeros(3), defaultdict[str, np.ndarray](lambda: np.zeros(3))
    for span in spans:
        weight = _weight(span, now, policy)
        capacity += weight * np.array(span.capacity)
        for queue, own in span.used.items():
            used[queue] += weight * np.array(own)
    whole = np.where(capacity > 0, capacity, np.inf)
    parts = {queue: np.minimum(own / whole, 1).round(2).tolist() for queue, own in used.items()}
    return {queue: own for queue, own in parts.items() if any(own)}


def _weight(span: Span, now: float, policy: UsagePolicy) -> float:
    """Return the mean, over a span, of what a second of that age counts for."""
    young, old = max(0, now - span.end), min(now - span.start, policy.window.total_seconds())
    if old <= young:
        return 0.0
    if policy.half_life is None:
        return (old - young) / (span.end - span.start)
    rate = math.log(2) / policy.half_life.total_seconds()
    return (math.exp(-rate * young) - math.exp(-rate * old)) / rate / (span.end - span.start)
