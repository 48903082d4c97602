"""What executors and operators say about allocations."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import attrs

from ...scheduler.interface import NewId
from ...scheduler.reconcile.changes import TIMED_OUT, is_outdated
from ...scheduler.reconcile.recovery import failure_time, next_retry
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.rows import REPLACED, AllocRow
from ...state.transaction import Transaction
from ...structs.alloc import ENDED, Allocation, ClientStatus, Report
from ...structs.errors import Conflict, NotFound, brief
from ...structs.evaluation import Evaluation, Trigger, evaluation_for
from ...structs.faults import Faults
from ...structs.frozen import amended
from ...structs.job import Job
from ...structs.node import NodeStatus
from ..task_states import derive_states
from . import deployments, drains

_REPORTABLE = ("pending", "running", "complete", "failed")
_LEAST_LIFE = timedelta(seconds=30)
"""A replacement that exits too is replaced no sooner after its placement, so that none spins."""


def apply_reports(tx: Transaction, reports: Sequence[Report], new_id: NewId) -> list[Evaluation]:
    """Store reports, and return the evaluations that follow. One that ended stays as it is."""
    before = tx.rows_by_id({each.alloc_id for each in reports})
    _check(tx, reports, before)
    after: dict[str, Allocation] = {}
    for report in reports:
        alloc = after.get(report.alloc_id) or before[report.alloc_id].full
        if alloc.client_status not in ENDED and (new := _reported(tx, alloc, report)) != alloc:
            after[alloc.id] = new
    jobs = {key: tx.find_job(key) for key in {each.job.key for each in after.values()}}
    triggers: dict[JobKey, Trigger] = {}
    for alloc in after.values():
        trigger = (job := jobs[alloc.job.key]) and _trigger(tx, job, before[alloc.id], alloc)
        if trigger and triggers.get(alloc.job.key) is not Trigger.RECONNECT:
            triggers[alloc.job.key] = trigger
    save_allocs(tx, list(after.values()), before)
    due = [evaluation_for(job, new_id(), t) for key, t in triggers.items() if (job := jobs[key])]
    exited = (each for each in after.values() if _has_exited(before[each.id], each))
    restarts = _restarts(tx, (each for each in exited if each.job.key not in triggers), new_id)
    created = save_evals(tx, [*due, *restarts])
    drains.note_allocs(tx, after.values())
    updates = deployments.note_allocs(tx, after.values(), before, new_id)
    return created + [each.evaluation for each in updates if each.evaluation]


def _has_exited(old: AllocRow, alloc: Allocation) -> bool:
    """Whether it was meant to run for ever, and has ended in a way that no policy covers."""
    if old.terminal or not alloc.ended or alloc.job.type.finishes:
        return False
    return alloc.job.type.on_every_node or alloc.client_status is ClientStatus.COMPLETE


def _restarts(tx: Transaction, exited: Iterable[Allocation], new_id: NewId) -> Iterator[Evaluation]:
    """Yield an evaluation for each of their jobs, delayed if it has only just been placed."""
    due: dict[JobKey, datetime] = {}
    for alloc in exited:
        placed = min(alloc.create_time or tx.now, tx.now)
        time = placed + _LEAST_LIFE if alloc.previous_allocation else tx.now
        due[alloc.job.key] = min(time, due.get(alloc.job.key, time))
    for key, time in due.items():
        if (job := tx.find_job(key)) is None or job.stop:
            continue
        alarms = (e.wait_until for e in tx.open_evaluations(key) if e.triggered_by == "alloc-stop")
        if not any(each and tx.now < each <= time for each in alarms):
            evaluation = evaluation_for(job, new_id(), Trigger.ALLOC_STOP)
            yield amended(evaluation, wait_until=time) if time > tx.now else evaluation


def _check(tx: Transaction, reports: Sequence[Report], before: dict[str, AllocRow]) -> None:
    faults = Faults()
    for at, report in faults.each("", reports):
        at.one_of("status", report.status, _REPORTABLE)
        if report.alloc_id not in before:
            raise NotFound(
                f'there is no allocation "{brief(report.alloc_id)}"', "allocation", report.alloc_id
            )
    faults.raise_any("the report")
    for node in filter(None, map(tx.fleet.get, dict.fromkeys(r.node_id for r in before.values()))):
        if node.status in (NodeStatus.DOWN, NodeStatus.DISCONNECTED):
            raise Conflict(
                f'node "{node.name}" is {node.status}; set it ready before it reports',
                "node",
                node.id,
            )


def _reported(tx: Transaction, alloc: Allocation, report: Report) -> Allocation:
    if alloc.overran and report.status is ClientStatus.COMPLETE:
        report = attrs.evolve(report, status=ClientStatus.FAILED)
    if _ended_at_its_limit(alloc, report):
        alloc = amended(alloc, timed_out=True)
    return amended(
        alloc,
        client_status=report.status,
        client_description=TIMED_OUT if alloc.timed_out else "",
        task_states=report.task_states or derive_states(alloc, report.status, tx.now),
        healthy=_verdict(tx, alloc, report),
    )


def _ended_at_its_limit(alloc: Allocation, report: Report) -> bool:
    """Whether the executor has enforced `max_run_duration` itself, before the cluster could."""
    if report.timed_out and not alloc.terminal:
        return True
    group = alloc.task_group if report.status is ClientStatus.COMPLETE else None
    if not (group and group.max_run_duration) or alloc.terminal:
        return False
    starts = [each.started_at for each in report.task_states.values() if each.started_at]
    ends = [each.finished_at for each in report.task_states.values() if each.finished_at]
    return bool(starts and ends) and max(ends) - min(starts) >= group.max_run_duration


def _verdict(tx: Transaction, alloc: Allocation, report: Report) -> bool | None:
    """Return its health. To a deployment a failure is a verdict; a stopped one gets none."""
    if alloc.terminal:
        return alloc.healthy
    if report.status is ClientStatus.FAILED and alloc.deployment_id:
        return bool(alloc.healthy) and not deployments.active_deployment(tx, alloc)
    return alloc.healthy if report.healthy is None else report.healthy


def _trigger(tx: Transaction, job: Job, old: AllocRow, alloc: Allocation) -> Trigger | None:
    if old.client_status is ClientStatus.UNKNOWN:
        return Trigger.RECONNECT
    if job.gang and alloc.ended and not old.terminal:
        return None if alloc.client_status is ClientStatus.COMPLETE else Trigger.ALLOC_FAILURE
    group = job.group(alloc.group)
    has_just_failed = alloc.client_status is ClientStatus.FAILED and not old.terminal
    may_retry = has_just_failed and not (job.type.on_every_node or _is_last(alloc, job))
    if may_retry and group and next_retry(alloc, group.reschedule, failure_time(alloc, tx.now)):
        return Trigger.ALLOC_FAILURE
    if may_retry and not job.type.finishes and is_outdated(old, job):
        return Trigger.ALLOC_FAILURE  # Its update takes no attempt.
    # Outside the queues, its end is an event that the job's blocked evaluation waits for.
    frees_place = alloc.ended and job.queue and group and group.max_concurrent
    return Trigger.QUEUED_ALLOCS if frees_place and tx.open_evaluations(job.key) else None


def _is_last(alloc: Allocation, job: Job) -> bool:
    return job.run_once and job.resumes(alloc.job, alloc.group)


def force_reschedule(tx: Transaction, job: Job) -> None:
    """Mark the failed allocations that still hold a slot."""
    rows = {
        row.id: row
        for row in tx.job_rows(job.key)
        if row.client_status is ClientStatus.FAILED
        and row.desired_status == "run"
        and not row.flags & REPLACED
    }
    save_allocs(tx, [amended(row.full, force_reschedule=True) for row in rows.values()], rows)
