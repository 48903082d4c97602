"""The faults of the blocks that say how a job behaves over time."""

from datetime import timedelta

from .. import limits
from ..job import (
    DisconnectStrategy,
    JobType,
    MigrateStrategy,
    Parameterized,
    Periodic,
    ReschedulePolicy,
    RestartPolicy,
    UpdateStrategy,
)
from ..syntax.cron import parse_cron, zone_of
from ..syntax.duration import format_duration
from .faults import Faults, brief

_ZERO = timedelta(0)


def at_least(at: Faults, field: str, span: timedelta, least: timedelta = _ZERO) -> None:
    if span < least:
        at.add(field, f"must be at least {format_duration(least)}, got {format_duration(span)}")


def check_task_restart(at: Faults, policy: RestartPolicy) -> None:
    """A task overrides single fields, so Nomad does not ask that they suit each other."""
    at.one_of("mode", policy.mode, ("fail", "delay"))
    at.between("attempts", policy.attempts, 0)
    at_least(at, "delay", policy.delay)


def check_restart(at: Faults, policy: RestartPolicy) -> None:
    check_task_restart(at, policy)
    at_least(at, "interval", policy.interval, timedelta(seconds=5))
    if policy.attempts * policy.delay.total_seconds() > policy.interval.total_seconds():
        at.add("interval", f"is too short for {policy.attempts} attempts with this delay")


def check_reschedule(at: Faults, policy: ReschedulePolicy) -> None:
    at.between("attempts", policy.attempts, 0)
    if not policy.enabled:
        return
    at_least(at, "delay", policy.delay, timedelta(seconds=1))
    at.one_of("delay_function", policy.delay_function, ("constant", "exponential", "fibonacci"))
    if policy.delay_function != "constant":
        at_least(at, "max_delay", policy.max_delay, policy.delay)
    if policy.unlimited:
        at.refuse(policy.attempts > 0, "attempts", "needs unlimited = false")
        return
    at_least(at, "interval", policy.interval, timedelta(seconds=15))
    if _seconds_needed(policy) > policy.interval.total_seconds() > 0:
        at.add("interval", f"is too short for {policy.attempts} attempts with these delays")


def _seconds_needed(policy: ReschedulePolicy) -> float:
    """As in Nomad, growing delays need room only for the longest, or for all that are capped."""
    delay, most = policy.delay.total_seconds(), policy.max_delay.total_seconds()
    if policy.delay_function == "constant":
        return policy.attempts * delay
    longest, left = 0.0, policy.attempts
    while left > 0 and 0 < delay <= most:
        step = longest if policy.delay_function == "fibonacci" else delay
        longest, delay, left = delay, delay + step, left - 1
    return max(longest, left * most)


def check_update(at: Faults, update: UpdateStrategy) -> None:
    at.between("max_parallel", update.max_parallel, 0)
    at.between("canary", update.canary, 0)
    at.refuse(update.auto_promote and not update.canary, "auto_promote", "needs a canary")
    at.one_of("health_check", update.health_check, ("checks", "task_states", "manual"))
    at.refuse(update.stagger <= _ZERO, "stagger", "must be more than 0s")
    at_least(at, "min_healthy_time", update.min_healthy_time)
    if update.healthy_deadline <= update.min_healthy_time:
        least = format_duration(update.min_healthy_time)
        at.add("healthy_deadline", f"must be more than min_healthy_time ({least})")
    if update.progress_deadline and update.progress_deadline <= update.healthy_deadline:
        deadline = format_duration(update.healthy_deadline)
        at.add("progress_deadline", f"must be 0s, or more than healthy_deadline ({deadline})")


def check_kill_timeout(at: Faults, timeout: timedelta, update: UpdateStrategy) -> None:
    if _ZERO < update.progress_deadline < timeout:
        deadline = format_duration(update.progress_deadline)
        at.add("kill_timeout", f"must be at most the update's progress_deadline ({deadline})")


def check_migrate(at: Faults, migrate: MigrateStrategy) -> None:
    at.between("max_parallel", migrate.max_parallel, 0)
    at.one_of("health_check", migrate.health_check, ("checks", "task_states"))
    at_least(at, "min_healthy_time", migrate.min_healthy_time)
    at_least(at, "healthy_deadline", migrate.healthy_deadline, migrate.min_healthy_time)


def check_disconnect(at: Faults, block: DisconnectStrategy, kind: JobType) -> None:
    at_least(at, "lost_after", block.lost_after)
    choices = ("best_score", "keep_original", "keep_replacement", "longest_running")
    at.one_of("reconcile", block.reconcile, choices)
    if block.stop_on_client_after:
        field = "stop_on_client_after"
        at_least(at, field, block.stop_on_client_after)
        at.refuse(block.lost_after, field, "cannot be used together with lost_after")
        at.refuse(kind.on_every_node, field, "is only for service and batch jobs")


def check_periodic(at: Faults, periodic: Periodic) -> None:
    at.refuse(periodic.enabled and not periodic.crons, "crons", "is required")
    at.refuse(len(periodic.crons) > limits.CRONS, "crons", f"must be at most {limits.CRONS}")
    for here, cron in at.each("crons", periodic.crons[: limits.CRONS]):
        here.parses("", parse_cron, cron)
    try:
        zone_of(periodic.time_zone)
    except (KeyError, ValueError, OSError):
        at.add("time_zone", f'"{brief(periodic.time_zone)}" is not a zone such as Europe/Paris')


def check_parameterized(at: Faults, block: Parameterized) -> None:
    at.one_of("payload", block.payload, ("optional", "required", "forbidden"))
    for key in sorted(set(block.meta_required) & set(block.meta_optional)):
        at.add("meta_optional", f'"{key}" is also in meta_required')
