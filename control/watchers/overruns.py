"""Allocations that reach their time limits."""

from collections.abc import Sequence

from ...scheduler.interface import NewId
from ...scheduler.reconcile.changes import TIMED_OUT
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.outcomes import decide_outcome
from ...state.tables.rows import AllocRow
from ...state.tables.timers import Timer
from ...state.transaction import Transaction
from ...structs.evaluation import EvalStatus, Trigger, evaluation_for
from ...structs.frozen import amended
from ...structs.job import Outcome
from ...structs.syntax.duration import format_duration
from ..registration import job_events


def stop_overrunning(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Stop each one at its `max_run_duration`. At `max_runtime`, or in a gang, stop its job."""
    expired = [r for r in tx.rows_by_id([each.key for each in timers]).values() if not r.terminal]
    _time_out(tx, [row for row in expired if _stops_alone(row)], new_id)
    for row in {row.job.key: row for row in expired if not _stops_alone(row)}.values():
        _stop_job(tx, row, new_id)


def _limit_reached(row: AllocRow) -> str:
    group = row.job.group(row.group)
    is_groups = group and group.max_run_duration == row.job.time_limit(row.group)
    return "max_run_duration" if is_groups else "max_runtime"


def _stops_alone(row: AllocRow) -> bool:
    return _limit_reached(row) == "max_run_duration" and not row.job.gang


def _time_out(tx: Transaction, rows: Sequence[AllocRow], new_id: NewId) -> None:
    marks = {"migrate": True, "timed_out": True, "client_description": TIMED_OUT}
    save_allocs(tx, [amended(row.full, **marks) for row in rows], {row.id: row for row in rows})
    for job in filter(None, map(tx.find_job, dict.fromkeys(row.job.key for row in rows))):
        job_events.look_again(tx, job, new_id, Trigger.ALLOC_STOP)


def _stop_job(tx: Transaction, expired: AllocRow, new_id: NewId) -> None:
    """Stop a job whole, and have its live allocations end as failed."""
    job, limit = tx.find_job(key := expired.job.key), expired.job.time_limit(expired.group)
    if job is None or job.stop or job.create_index != expired.job.create_index:
        return  # it is being stopped already
    live = {row.id: row for row in tx.job_rows(key) if not row.terminal}
    save_allocs(tx, [amended(row.full, overran=True) for row in live.values()], live)
    job_events.stop(tx, job, new_id, purge=False)
    decide_outcome(tx, key, Outcome.FAILED)
    assert limit is not None
    reason = f"the job reached its {_limit_reached(expired)} of {format_duration(limit)}"
    record = evaluation_for(job, new_id(), Trigger.MAX_RUNTIME)
    save_evals(tx, [amended(record, status=EvalStatus.FAILED, status_description=reason)])
