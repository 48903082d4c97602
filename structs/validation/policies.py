"""The rules for the blocks that say how a job behaves over time."""

from datetime import timedelta

from .. import limits
from ..errors import brief
from ..faults import Faults
from ..fields import bounds
from ..job import Job, JobType, TaskGroup
from ..policies import NO_TIME, Periodic, ReschedulePolicy, UpdateStrategy
from ..syntax.cron import parse_cron, zone_of
from ..syntax.duration import format_duration
from .defaults import reschedule_policy
from .typecheck import check_bounds


def at_least(at: Faults, field: str, span: timedelta, least: timedelta = NO_TIME) -> None:
    """Add a fault for a duration that is too short."""
    if span < least:
        at.check(field, span, bounds.at_least(least))


def check_policies(at: Faults, kind: JobType, group: TaskGroup) -> None:
    """Check that a group's policies suit its job's type, and that each is sound in itself."""
    restart, update, migrate = group.restart, group.update, group.migrate
    needed = restart.attempts * restart.delay.total_seconds() if restart else 0
    if restart and needed > restart.interval.total_seconds():
        at.add("restart.interval", f"is too short for {restart.attempts} attempts with this delay")
    if group.reschedule and kind.on_every_node:
        at.add("reschedule", f"a {kind} job is never rescheduled; remove the block")
    elif group.reschedule and group.reschedule is not reschedule_policy(kind):
        _check_reschedule(at.at("reschedule"), group.reschedule)
    if update and kind.finishes:
        at.add("update", f"a {kind} job takes no update block; remove it")
    elif update:
        _check_update(at, update)
    if migrate and kind is not JobType.SERVICE:
        at.add("migrate", "is only for service jobs; remove the block")
    elif migrate:
        at_least(at, "migrate.healthy_deadline", migrate.healthy_deadline, migrate.min_healthy_time)
    if group.disconnect and group.disconnect.stop_on_client_after:
        field = "disconnect.stop_on_client_after"
        at.refuse(group.disconnect.lost_after, field, "cannot be used together with lost_after")
        at.refuse(kind.on_every_node, field, "is only for service and batch jobs")


def _check_reschedule(at: Faults, policy: ReschedulePolicy) -> None:
    check_bounds(at, policy, but=[] if policy.enabled else ["delay", "delay_function"])
    if not policy.enabled:
        return
    if policy.delay_function != "constant":
        at_least(at, "max_delay", policy.max_delay, policy.delay)
    if policy.unlimited:
        at.refuse(policy.attempts > 0, "attempts", "needs unlimited = false")
        return
    at_least(at, "interval", policy.interval, timedelta(seconds=15))
    if _seconds_needed(policy) > policy.interval.total_seconds() > 0:
        at.add("interval", f"is too short for {policy.attempts} attempts with these delays")


def _seconds_needed(policy: ReschedulePolicy) -> float:
    """Add up the delays. As in Nomad, growing ones count as the longest, or all that are capped."""
    delay, most = policy.delay.total_seconds(), policy.max_delay.total_seconds()
    if policy.delay_function == "constant":
        return policy.attempts * delay
    longest, left = 0.0, policy.attempts
    while left > 0 and 0 < delay <= most:
        step = longest if policy.delay_function == "fibonacci" else delay
        longest, delay, left = delay, delay + step, left - 1
    return max(longest, left * most)


def _check_update(at: Faults, update: UpdateStrategy) -> None:
    at.refuse(update.auto_promote and not update.canary, "update.auto_promote", "needs a canary")
    if update.healthy_deadline <= update.min_healthy_time:
        least = format_duration(update.min_healthy_time)
        at.add("update.healthy_deadline", f"must be more than min_healthy_time ({least})")
    if update.progress_deadline and update.progress_deadline <= update.healthy_deadline:
        least = format_duration(update.healthy_deadline)
        at.add("update.progress_deadline", f"must be 0s, or more than healthy_deadline ({least})")


def check_launch(at: Faults, job: Job) -> None:
    """Check the blocks of a periodic or a parameterized job."""
    for field in ("periodic", "parameterized"):
        if getattr(job, field) and not job.type.finishes:
            at.add(field, f"is only for batch and sysbatch jobs, and this is a {job.type} job")
    if job.periodic:
        room = limits.NAME_BYTES - len("/periodic-0123456789")
        if len(job.id.encode()) > room:
            at.add("id", f"must be at most {room} bytes long, as its children's are longer")
        _check_periodic(at.at("periodic"), job.periodic)
    if terms := job.parameterized:
        for key in sorted(set(terms.meta_required) & set(terms.meta_optional)):
            at.add("parameterized.meta_optional", f'"{key}" is also in meta_required')


def _check_periodic(at: Faults, periodic: Periodic) -> None:
    at.refuse(periodic.enabled and not periodic.crons, "crons", "is required")
    for here, cron in at.each("crons", periodic.crons[: limits.CRONS]):
        here.parses("", parse_cron, cron)
    try:
        zone_of(periodic.time_zone)
    except (KeyError, ValueError, OSError):
        at.add("time_zone", f'"{brief(periodic.time_zone)}" is not a zone such as Europe/Paris')
