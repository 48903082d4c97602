"""The operations on allocations: an executor's reports, facts from outside, and a stop."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext

from ...scheduler.placement.adoption import plan_adoption, sighting
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.gates.links import stored_gate
from ...structs import Allocation, Conflict, Evaluation, Job, Report, Resources
from ...structs.alloc import ClientStatus
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.frozen import EMPTY, amended
from ...structs.job import JobType
from ...structs.validation.job import prepare_job
from ...structs.validation.typecheck import require_type
from ..registration import job_events
from ..registration.admission import received
from ..task_states import running_states
from ..watchers import node_events
from .core import CoreOperations
from .resizing import resize


class AllocationOperations(CoreOperations):
    """Reporting on allocations, and adopting, resizing and stopping them."""

    def report(self, updates: Iterable[Report], *, refill: bool = False) -> list[Evaluation]:
        """Take an executor's word on its allocations, and return the evaluations that follow.

        With `refill`, a cluster that schedules by itself and has nothing else to do places the
        work that waited for these reports in their own commit. That starts sooner.
        """
        require_type(listed := list(updates), Sequence[Report], "the report")
        with (
            self._broker.refilling() if refill else nullcontext(),
            self._writing("report") as (tx, new_id),
        ):
            return node_events.hear_reports(tx, listed, new_id)

    def stop_allocation(self, alloc_id: str, *, reschedule: bool = False) -> Evaluation:
        """Have one stopped and replaced: at once, or for batch work, by its reschedule policy."""
        with self._writing("stop") as (tx, new_id):
            alloc = _live(tx.allocation(alloc_id))
            by_policy = bool(reschedule) and alloc.job.type is JobType.BATCH
            marked = amended(alloc, migrate=True, reschedule=by_policy)
            save_allocs(tx, [marked], tx.rows_by_id([alloc_id]))
            job = tx.find_job(alloc.job.key) or alloc.job
            return save_evals(tx, [evaluation_for(job, new_id(), Trigger.ALLOC_STOP)])[0]

    def adopt(
        self,
        job: Job,
        *,
        node: str,
        devices: Sequence[str] = (),
        ports: Mapping[str, int] = EMPTY,
        group: str | None = None,
    ) -> Allocation:
        """Record one allocation of a job that already runs on a node, even on an ineligible one.

        `devices` are the IDs of its cards, in the order in which its tasks ask for them. `ports`
        are the numbers of its dynamic ports, by label. A job with several groups needs a `group`.
        A new job is registered too. It raises Conflict rather than overbook the node or the queue.
        """
        job, worker = prepare_job(job), self._worker
        require_type(devices, Sequence[str], "the list of devices")
        require_type(ports, Mapping[str, int], "the map of ports")
        require_type(group, str | None, "the group")
        with self._engine.attempt() as tx:
            self._guard.require(tx)
            job = received(tx, job)
            seen = sighting(job, group, tx.node(node), devices, ports)
            if job.is_parent or job.stop:
                raise seen.refusal(job, "it is stopped, periodic or parameterized")
            if (stored := tx.find_job(job.key)) and stored.spec() != job.spec():
                raise seen.refusal(job, "it differs from the stored job; submit it first")
            with self._writing("adopt") as (_, new_id):
                evaluation = job_events.register(tx, job, new_id).evaluation
            if not (gate := stored_gate(tx, job.key)).is_open:
                raise seen.refusal(job, str(gate))
            assert evaluation is not None
            context = worker.context(tx, evaluation, now := self.now())
            states = running_states(seen.group, now)
            running = {"client_status": ClientStatus.RUNNING, "task_states": states}
            plan = plan_adoption(context, seen, running)
            if rejections := worker.apply(tx, plan).rejections:
                raise seen.refusal(job, rejections[seen.node.id])
            return tx.allocation(plan.placed[0].id)

    def resize(self, alloc_id: str, tasks: Mapping[str, Resources]) -> Allocation:
        """Give some tasks of a live allocation other `cpu`, `memory` and `memory_max`, in place.

        Its job does not change. It raises Conflict if the node or the queue has no room to grow.
        """
        require_type(tasks, Mapping[str, Resources], "the new size")
        with self._engine.transaction() as tx:
            self._guard.require(tx)
            with self._writing("resize"):
                resize(tx, _live(tx.allocation(alloc_id)), tasks)
            return tx.allocation(alloc_id)


def _live(alloc: Allocation) -> Allocation:
    if alloc.terminal:
        state = f"desired {alloc.desired_status}, client {alloc.client_status}"
        raise Conflict(
            f'allocation "{alloc.id}" has already stopped ({state})',
            "allocation",
            alloc.id,
            alloc.namespace,
        )
    return alloc
