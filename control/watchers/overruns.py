"""Jobs that reach their `max_runtime`."""

from collections.abc import Sequence

from ...scheduler.interface import NewId
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.outcomes import decide_outcome
from ...state.tables.timers import Timer
from ...state.transaction import Transaction
from ...structs.evaluation import EvalStatus, Trigger, evaluation_for
from ...structs.frozen import amended
from ...structs.job import Outcome
from ...structs.syntax.duration import format_duration
from ..registration import job_events


def stop_overrunning(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Stop each such job whole, and have its live allocations end as failed."""
    expired = tx.rows_by_id([timer.key for timer in timers]).values()
    for key, version in {row.job.key: row.job for row in expired if not row.terminal}.items():
        job = tx.find_job(key)
        if job is None or job.stop or job.create_index != version.create_index:
            continue  # it is being stopped already
        live = {row.id: row for row in tx.job_rows(key) if not row.terminal}
        save_allocs(tx, [amended(row.full, overran=True) for row in live.values()], live)
        job_events.stop(tx, job, new_id, purge=False)
        decide_outcome(tx, key, Outcome.FAILED)
        assert version.max_runtime is not None
        reason = f"the job reached its max_runtime of {format_duration(version.max_runtime)}"
        record = evaluation_for(job, new_id(), Trigger.MAX_RUNTIME)
        save_evals(tx, [amended(record, status=EvalStatus.FAILED, status_description=reason)])
