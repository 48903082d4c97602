"""When a failed allocation is placed again, and who survives when a lost one comes back."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ...structs import Allocation, ReschedulePolicy
from ...structs.alloc import ClientStatus, RescheduleEvent

_KEPT_WHEN_UNLIMITED = 5
DUE_WINDOW = timedelta(seconds=1)
"""A retry may be taken this much before its time."""


class Retry(NamedTuple):
    """When a failed allocation is next placed, and how long it waits for that."""

    due: datetime
    delay: timedelta


def failure_time(alloc: Allocation, now: datetime) -> datetime:
    """Say when an allocation's last task ended."""
    finishes = [each.finished_at for each in alloc.task_states.values() if each.finished_at]
    return max(finishes, default=alloc.modify_time or now)


def next_retry(
    alloc: Allocation, policy: ReschedulePolicy | None, failed_at: datetime
) -> Retry | None:
    """Work out the next attempt, or None if the policy allows no more."""
    if policy is None or not policy.enabled:
        return None
    if alloc.force_reschedule:
        return Retry(failed_at, timedelta(0))
    delay = _next_delay(alloc, policy, failed_at)
    if not policy.unlimited:
        recent = sum(failed_at - each.time < policy.interval for each in alloc.reschedule_events)
        if recent >= policy.attempts or delay >= policy.interval:
            return None
    return Retry(failed_at + delay, delay)


def _next_delay(alloc: Allocation, policy: ReschedulePolicy, failed_at: datetime) -> timedelta:
    events = list(alloc.reschedule_events)
    if not events or policy.delay_function == "constant":
        return policy.delay
    last = events[-1].delay
    # A shorter delay after a longer one was a reset, and the series starts again from it.
    before = events[-2].delay if len(events) > 1 and events[-2].delay <= last else timedelta(0)
    delay = max(policy.delay, last + (last if policy.delay_function == "exponential" else before))
    if policy.max_delay and delay > policy.max_delay:
        ran_long = failed_at - events[-1].time > policy.max_delay
        return policy.delay if ran_long else policy.max_delay
    return delay


def events_after(
    previous: Allocation, policy: ReschedulePolicy | None, delay: timedelta, now: datetime
) -> tuple[RescheduleEvent, ...]:
    """The history that the successor of a rescheduled allocation carries."""
    event = RescheduleEvent(
        time=now, previous_allocation=previous.id, previous_node_id=previous.node_id, delay=delay
    )
    events = (*previous.reschedule_events, event)
    if policy is None or policy.unlimited:
        return events[-_KEPT_WHEN_UNLIMITED:]
    return tuple(each for each in events if now - each.time <= policy.interval)


_NEVER = datetime.max.replace(tzinfo=UTC)


def original_survives(original: Allocation, replacement: Allocation, rule: str) -> bool:
    """Decide between an allocation and its replacement, by the group's `reconcile` rule."""
    versions = [(each.job.create_index, each.job.version) for each in (original, replacement)]
    if versions[1] > versions[0] or rule == "keep_replacement":
        return False
    if rule == "keep_original":
        return True
    if rule == "longest_running" and _start(original) != _start(replacement):
        return _start(original) < _start(replacement)
    running = ClientStatus.RUNNING
    able = replacement.client_status is running or original.client_status is not running
    return not (able and _score(replacement) > _score(original))


def _score(alloc: Allocation) -> float:
    return alloc.scores.get("normalized-score", float("-inf"))


def _start(alloc: Allocation) -> datetime:
    """When its leader task started, or else its oldest."""
    tasks = alloc.task_group.tasks if alloc.task_group else ()
    names = [task.name for task in tasks if task.leader] or list(alloc.task_states)
    states = (alloc.task_states[name] for name in names if name in alloc.task_states)
    return min((each.started_at for each in states if each.started_at), default=_NEVER)
