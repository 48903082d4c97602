"""The operations on allocations: an executor's reports, and an operator's stop."""

from collections.abc import Iterable, Sequence

from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...structs import Conflict, Evaluation, Report
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.frozen import amended
from ...structs.job import JobType
from ...structs.validation.typecheck import require_type
from ..watchers import node_events
from .core import CoreOperations


class AllocationOperations(CoreOperations):
    """Reporting on allocations, and stopping them."""

    def report(self, updates: Iterable[Report]) -> list[Evaluation]:
        """Take an executor's word on its allocations, and return the evaluations that follow."""
        require_type(listed := list(updates), Sequence[Report], "the report")
        with self._writing("report") as (tx, new_id):
            return node_events.hear_reports(tx, listed, new_id)

    def stop_allocation(self, alloc_id: str, *, reschedule: bool = False) -> Evaluation:
        """Have one stopped and replaced: at once, or for batch work, by its reschedule policy."""
        with self._writing("stop") as (tx, new_id):
            if (alloc := tx.allocation(alloc_id)).terminal:
                state = f"desired {alloc.desired_status}, client {alloc.client_status}"
                raise Conflict(f'allocation "{alloc_id}" has already stopped ({state})')
            by_policy = bool(reschedule) and alloc.job.type is JobType.BATCH
            marked = amended(alloc, migrate=True, reschedule=by_policy)
            save_allocs(tx, [marked], tx.rows_by_id([alloc_id]))
            job = tx.find_job(alloc.job.key) or alloc.job
            return save_evals(tx, [evaluation_for(job, new_id(), Trigger.ALLOC_STOP)])[0]
