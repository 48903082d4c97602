"""Running one job's scheduler at once: to plan it, to explain it, or to place or refuse it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextvars import Context

import attrs

from ...capacity.booting import BootingNodes
from ...scheduler.explain import schedule_and_explain
from ...scheduler.reconcile.changes import is_outdated
from ...scheduler.reconcile.roles import is_done
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.evals import save_evals
from ...state.tables.gates.linking import gate_of
from ...state.tables.jobs import look_for
from ...state.tables.rows import AllocRow
from ...state.tables.versions import next_version
from ...state.transaction import Transaction
from ...structs import Explanation, Job, TaskGroup
from ...structs.errors import Conflict, collecting_warnings
from ...structs.evaluation import EvalStatus, Evaluation, Trigger, evaluation_for
from ...structs.ids import Ids
from ...structs.plan import Plan
from ...structs.waiting import JobGate
from ..broker.cycle import plan_in_turn
from ..broker.worker import Worker
from ..plans import JobPlan, Placement
from ..registration import job_events
from ..registration.admission import admit, received
from ..values import Submission


def dry_run(
    worker: Worker, snapshot: Snapshot, job: Job, node_id: str | None = None
) -> tuple[Plan, Explanation]:
    """Run a job's scheduler on a snapshot, and return its plan with the explanation."""
    new_id = Ids("dry run", snapshot.index)
    evaluation = attrs.evolve(evaluation_for(job, new_id(), Trigger.JOB_REGISTER), annotate=True)
    context = worker.context(snapshot, evaluation, worker.engine.clock.now())
    context = attrs.evolve(context, job=job, new_id=new_id)
    plan, explanation = schedule_and_explain(worker.scheduler_for(context), context, node_id)
    if not (gate := gate_of(snapshot, job)).is_open:
        return Plan(evaluation=evaluation, job=job), _held_back(explanation, gate)
    explanation = BootingNodes(context).explained(job, explanation)
    return Plan(evaluation=evaluation, job=job) if job.is_parent else plan, explanation


def _held_back(explanation: Explanation, gate: JobGate) -> Explanation:
    """Say that a job is not placed because of its gate, and keep what the nodes would say."""
    groups = [
        attrs.evolve(each, placeable=0, unplaced=each.placeable + each.unplaced, best=())
        for each in explanation.groups
    ]
    return attrs.evolve(explanation, groups=groups, waiting=gate.waiting, victims=())


def plan_job(worker: Worker, snapshot: Snapshot, job: Job) -> JobPlan:
    """Work out `Cluster.plan` for a prepared job."""
    job = received(snapshot, job)
    current, now = admit(snapshot, job), worker.engine.clock.now()
    if rerun := job_events.rerun_on_submitting(snapshot, job, current, now):
        job = next_version(current, job, snapshot.index + 1, now, rerun)
    elif current:
        job = current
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


class _FallsShort(Exception):
    """Takes the attempt back. Its text, if it has any, says why."""


def place_now(worker: Worker, job: Job, check_index: int | None) -> Placement:
    """Do `Cluster.place`, all under the write lock, so a refusal explains what caused it."""
    if job.is_parent:
        raise Conflict(
            f'job "{job.id}" is periodic or parameterized, so it is never placed itself',
            "job",
            job.id,
            job.namespace,
        )
    with worker.engine.transaction() as tx:
        look_for(tx, [job.key])
        job = received(tx, job)
        job_events.require_index(job, tx.find_job(job.key), check_index)
        try:
            with worker.engine.attempt():
                return _placed(worker, tx, job)
        except _FallsShort as short:
            refusal = _planned_again(worker, tx, job).explanation
            note = refusal.note or str(short)
            return Placement(job=None, refusal=attrs.evolve(refusal, note=note))


def _placed(worker: Worker, tx: Transaction, job: Job) -> Placement:
    with worker.engine.operation("register"):
        evaluation = job_events.register(tx, job, worker.ids(tx.index)).evaluation
    assert evaluation is not None
    return _outcome(worker, tx, evaluation)


class SomeFallShort(Exception):
    """Takes an attempt at several jobs back, so that the others can be placed without these."""

    def __init__(self, jobs: Collection[JobKey]) -> None:
        self.jobs = jobs


def place_together(
    worker: Worker, tx: Transaction, done: Sequence[Submission], variables: Sequence[Context]
) -> list[Placement]:
    """Place jobs that were just registered, in one cycle. It raises unless each is placed."""
    if len(evaluations := [each.evaluation for each in done if each.evaluation]) < len(done):
        raise _FallsShort
    turns = [*zip(evaluations, variables, strict=True)]
    batches, short = plan_in_turn(worker, tx, turns, worker.engine.clock.now())
    if short:
        raise SomeFallShort(short)
    for plans in batches:
        if worker.apply_all(tx, plans)[-1].evaluation is None:
            raise _FallsShort
    return [own.run(_outcome, worker, tx, each) for each, own in turns]


def refuse_if_too_large(worker: Worker, tx: Transaction, job: Job) -> Placement | None:
    """Refuse a new job for which no node has the room, without the cost of registering it."""
    cpu, memory, _ = tx.table.free

    def has_room(group: TaskGroup) -> bool:
        asked = [task.resources for task in group.tasks]
        has_cpu = cpu >= sum([each.cpu for each in asked])
        return bool((has_cpu & (memory >= sum([each.memory for each in asked]))).any())

    if job.is_parent or job.queue or all(map(has_room, job.groups)) or tx.find_job(job.key):
        return None
    plan = plan_job(worker, tx, job)
    return Placement(job=None, refusal=plan.explanation) if plan.failed else None


def require_no_room_freed(placements: Iterable[Placement]) -> None:
    """Raise if any has evicted or replaced work, as a job that was refused early might now fit."""
    if any(each.preempted or (each.job and each.job.version) for each in placements):
        raise _FallsShort


def refuse(worker: Worker, tx: Transaction, job: Job) -> Placement:
    """Say why a job fell short in its turn. It raises if later jobs have let it fit."""
    if not (plan := _planned_again(worker, tx, job)).failed:
        raise _FallsShort
    return Placement(job=None, refusal=plan.explanation)


def _planned_again(worker: Worker, tx: Transaction, job: Job) -> JobPlan:
    with collecting_warnings():  # they have been given
        return plan_job(worker, tx, job)


def _outcome(worker: Worker, tx: Transaction, evaluation: Evaluation) -> Placement:
    if tx.evaluation(evaluation.id).status is EvalStatus.PENDING:
        worker.process(evaluation.id)
    done = tx.evaluation(evaluation.id)
    job = tx.job(evaluation.job_id, namespace=evaluation.namespace)
    if done.status is not EvalStatus.COMPLETE or done.failed or any(done.queued.values()):
        raise _FallsShort
    if not gate_of(tx, job).is_open:
        raise _FallsShort
    rows = tx.job_rows(job.key)
    if done.deployment_id and any(is_outdated(row, job) and not row.terminal for row in rows):
        advice = "submit it, or set max_parallel to 0"
        raise Conflict(
            f'a deployment would update job "{job.id}" in several steps; {advice}',
            "job",
            job.id,
            job.namespace,
        )
    if not (job.stop or job.type.on_every_node or _is_at_count(job, rows)):
        raise _FallsShort
    if not (live := [row.full for row in rows if not row.terminal]):
        raise _FallsShort(_why_nothing_runs(job, rows))
    new = (each for each in live if each.create_index > evaluation.create_index)
    victims = tx.rows_by_id([key for each in new for key in each.preempted_allocations])
    return Placement(job=job, allocations=live, preempted=[row.full for row in victims.values()])


def _why_nothing_runs(job: Job, rows: Sequence[AllocRow]) -> str:
    if job.stop or not any(group.count for group in job.groups):
        return "the job asks for no allocations"
    if job.type.finishes and rows:
        return "this version of the job has run already; give it another ID, or purge it first"
    return "no node takes the job"


def _is_at_count(job: Job, rows: Sequence[AllocRow]) -> bool:
    """Whether each group is whole. A halted deployment or a retry leaves it short unqueued."""

    def serves(row: AllocRow) -> bool:
        return is_done(row, job) if row.terminal else not is_outdated(row, job)

    serving = {(row.group, row.name) for row in rows if serves(row)}
    counts = Counter(group for group, _ in serving)
    return all(counts[group.name] >= group.count for group in job.groups)
