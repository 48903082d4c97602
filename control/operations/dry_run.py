"""Running a scheduler without committing anything, to plan or to explain."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs

from ...scheduler.explain import schedule_and_explain
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables.evals import save_evals
from ...state.tables.jobs import next_version
from ...structs import Allocation, Explanation, GroupChanges, Job, PlacementMetrics, Plan, Trigger
from ...structs.evaluation import evaluation_for
from ...structs.ids import Ids
from ..broker.worker import Worker
from ..registration.admission import admit, received
from .diff import JobDiff, diff_jobs


@attrs.frozen(kw_only=True, slots=False)
class JobPlan:
    """What submitting a job would do."""

    job: Job
    current: Job | None
    """The stored version. Its `job_modify_index` is the `check_index` for this plan."""
    changes: Mapping[str, GroupChanges]
    placed: Sequence[Allocation]
    """The new allocations. Their IDs and dynamic ports will differ when the job is submitted."""
    stopped: Sequence[Allocation]
    preempted: Sequence[Allocation]
    failed: Mapping[str, PlacementMetrics]
    explanation: Explanation

    @cached_property
    def diff(self) -> JobDiff:
        """What differs from the stored version, and what that does to running work."""
        return diff_jobs(self.current, self.job, self.changes)


def dry_run(
    worker: Worker, snapshot: Snapshot, job: Job, node_id: str | None = None
) -> tuple[Plan, Explanation]:
    """Run a job's scheduler on a snapshot, and return its plan with the explanation."""
    new_id = Ids("dry run", snapshot.index)
    evaluation = attrs.evolve(evaluation_for(job, new_id(), Trigger.JOB_REGISTER), annotate=True)
    context = worker.context(snapshot, evaluation, worker.engine.clock.now())
    context = attrs.evolve(context, job=job, new_id=new_id)
    plan, explanation = schedule_and_explain(worker.scheduler_for(context), context, node_id)
    return Plan(evaluation=evaluation, job=job) if job.is_parent else plan, explanation


def plan_job(worker: Worker, snapshot: Snapshot, job: Job) -> JobPlan:
    """Work out `Cluster.plan` for a prepared job."""
    job = received(snapshot, job)
    current, now = admit(snapshot, job), worker.engine.clock.now()
    unchanged = current is not None and current.spec() == job.spec()
    job = current if current and unchanged else next_version(current, job, snapshot.index + 1, now)
    plan, explanation = dry_run(worker, snapshot, job)
    placed = (each for each in plan.placed if not each.create_index and each.job.key == job.key)
    return JobPlan(
        job=job,
        current=current,
        changes=plan.annotations or {},
        placed=sorted(placed, key=lambda each: (each.group, each.index)),
        stopped=plan.stopped,
        preempted=plan.preempted,
        failed=plan.evaluation.failed,
        explanation=explanation,
    )


def end_grace_periods(engine: Engine, since: int) -> bool:
    """In a throwaway copy, end the grace of the gangs that broke after an index, if any did."""
    with engine.operation("evaluate") as tx:
        pending = tx.evaluations(namespace="*", status="pending")
        graces = [e for e in pending if e.triggered_by == "gang-grace" and e.create_index > since]
        running = [each for each in graces if each.wait_until and each.wait_until > tx.now]
        return bool(save_evals(tx, [attrs.evolve(each, wait_until=tx.now) for each in running]))
