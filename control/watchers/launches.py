"""The children of periodic and parameterized jobs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count

import attrs

from ...scheduler.interface import NewId
from ...state.tables import schedules
from ...state.tables.jobs import save_job
from ...state.tables.timers import Timer
from ...state.transaction import Transaction
from ...structs import Conflict, InvalidJob, Job, Parameterized, Trigger, limits
from ...structs.syntax.cron import next_launch
from ...structs.validation.faults import Faults, brief
from ...structs.validation.job import prepare_job
from ...structs.warning import warn
from ..registration.admission import admit, completed
from ..registration.job_events import Submission, evaluate


def launch_due(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    for timer in timers:
        parent = tx.find_job(schedules.job_of(timer))
        if parent is None or parent.periodic is None:
            continue
        following = next_launch(parent.periodic, timer.due)
        # Launches that were missed collapse into one, which is named for the present.
        time = tx.now if following and following <= tx.now else timer.due
        children = tx.children(parent)
        if not (parent.periodic.prohibit_overlap and (children.pending or children.running)):
            try:
                _launch(tx, parent, time, new_id)
            except InvalidJob as error:
                warn(f'job "{parent.id}" skipped a launch', error.faults)
        schedules.schedule(tx, parent)


def restart_schedules(tx: Transaction, timers: Sequence[Timer]) -> None:
    for parent in filter(None, (tx.find_job(schedules.job_of(timer)) for timer in timers)):
        schedules.schedule(tx, parent)


def force(tx: Transaction, parent: Job, new_id: NewId) -> Submission:
    """Launch now, even beside a child that `prohibit_overlap` would wait for."""
    if parent.periodic is None:
        raise Conflict(f'job "{parent.id}" is not periodic')
    if parent.parameterized:
        raise Conflict(f'job "{parent.id}" is parameterized; dispatch it, and force the child')
    if parent.stop or not parent.periodic.enabled:
        raise Conflict(f'job "{parent.id}" is {"stopped" if parent.stop else "disabled"}')
    return _launch(tx, parent, tx.now, new_id)


def _launch(tx: Transaction, parent: Job, time: datetime, new_id: NewId) -> Submission:
    # Two launches can fall in one second, and neither may overwrite the other.
    names = (f"{parent.id}/periodic-{second}" for second in count(int(time.timestamp())))
    name = next(each for each in names if tx.find_job((parent.namespace, each)) is None)
    child = attrs.evolve(
        parent.spec(),
        id=name,
        name=name,
        periodic=None,
        parent_id=parent.id,
        payload=parent.payload,
    )
    admit(tx, child := completed(tx, child))
    # A sysbatch child waits for the nodes that it has missed only until this one takes over.
    is_sysbatch = parent.type.on_every_node
    for earlier in tx.live_jobs(parent.namespace, parent_id=parent.id) if is_sysbatch else ():
        if any(each.status == "blocked" for each in tx.open_evaluations(earlier.key)):
            evaluate(tx, earlier, Trigger.QUEUED_ALLOCS, new_id)
    stored = save_job(tx, child)
    return Submission(job=stored, evaluation=evaluate(tx, stored, Trigger.PERIODIC_JOB, new_id))


@attrs.frozen(kw_only=True)
class Order:
    """What one dispatch asks for."""

    meta: Mapping[str, str]
    payload: bytes
    idempotency_token: str
    priority: int | None
    id_prefix: str


def dispatch(tx: Transaction, parent: Job, order: Order, new_id: NewId) -> Submission:
    if parent.parameterized is None:
        raise Conflict(f'job "{parent.id}" is not parameterized')
    if parent.stop:
        raise Conflict(f'job "{parent.id}" is stopped')
    _check(order, parent.parameterized).raise_any(f'the dispatch of job "{parent.id}"')
    if order.idempotency_token and (earlier := tx.dispatched_with(parent, order.idempotency_token)):
        return Submission(job=earlier, evaluation=None)
    stem = "-".join(filter(None, ["dispatch", order.id_prefix, str(int(tx.now.timestamp()))]))
    names = (f"{parent.id}/{stem}-{each[:8]}" for each in iter(new_id, None))
    name = next(each for each in names if tx.find_job((parent.namespace, each)) is None)
    child = completed(tx, _child(parent, name, order))
    admit(tx, child)
    stored = save_job(tx, child)
    if stored.is_parent:
        schedules.schedule(tx, stored)
        return Submission(job=stored, evaluation=None)
    return Submission(job=stored, evaluation=evaluate(tx, stored, Trigger.JOB_REGISTER, new_id))


def _child(parent: Job, name: str, order: Order) -> Job:
    priority = parent.priority if order.priority is None else order.priority
    own = {"id": name, "name": name, "meta": {**parent.meta, **order.meta}, "priority": priority}
    return attrs.evolve(
        prepare_job(attrs.evolve(parent, parameterized=None, **own)),
        parent_id=parent.id,
        dispatched=True,
        payload=order.payload,
        idempotency_token=order.idempotency_token,
    )


def _check(order: Order, terms: Parameterized) -> Faults:
    at, size = Faults(), len(order.payload)
    at.refuse(terms.payload == "required" and not size, "payload", "is required")
    at.refuse(terms.payload == "forbidden" and size, "payload", "is forbidden by the job")
    if size > limits.PAYLOAD_BYTES:
        at.add("payload", f"must be at most {limits.PAYLOAD_BYTES:,} bytes, got {size:,}")
    if missing := [key for key in terms.meta_required if key not in order.meta]:
        at.add("meta", f"lacks the required {brief(', '.join(missing))}")
    allowed = dict.fromkeys([*terms.meta_required, *terms.meta_optional])
    if extra := [key for key in order.meta if key not in allowed]:
        known = brief(", ".join(allowed)) or "none"
        at.add(
            "meta", f"has {brief(', '.join(extra))}, but the keys that the job takes are: {known}"
        )
    if order.idempotency_token:
        at.name("idempotency_token", order.idempotency_token)
    return at
