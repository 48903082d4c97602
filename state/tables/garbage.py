"""Finding what is old, and deleting it. `control/watchers/garbage.py` decides what may go."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...structs import Deployment, Job, Node
from ...structs.codec.packing import pack
from ..db import schema as s
from ..db.link import among
from ..times import to_column
from ..view import LATEST_KEYS, View, WritableView
from .alloc_reads import JobKey
from .capacity import volume_nodes
from .deployments import LATEST_DEPLOYMENTS
from .evals import IS_OPEN, WRITTEN_EVALS
from .jobs import JOB_ROWS, find_job
from .queries import of_the_job, values
from .rows import BASE_REF, REPLACED, SHARES_METRICS, is_final

_IS_ENDED = s.deployments.c.status.not_in(["running", "paused"])
_HELD_NODES = sa.select(s.allocs.c.node_id).where(among(s.allocs.c.node_key), s.IS_HOLDING)
_EVALS_IN_USE = sa.select(s.allocs.c.eval_id).distinct()
"""PostgreSQL hashes the list of a NOT IN only if it is short, so each such list is distinct."""


class Ages(NamedTuple):
    """For how long what has ended is kept."""

    usual: timedelta = timedelta(hours=1)
    batch: timedelta = timedelta(hours=24)
    """The allocations and evaluations of batch work."""
    job: timedelta = timedelta(hours=4)
    succeeded: timedelta = timedelta(hours=4)
    """A batch job that has."""
    unfinished: timedelta = timedelta(days=3)
    """Any other batch job, which may be retried after a weekend."""
    node: timedelta = timedelta(hours=24)

    def of(self, job: Job) -> timedelta:
        if job.type != "batch" or not job.outcome:
            return self.job
        return self.succeeded if job.outcome == "succeeded" else self.unfinished


def _older(table: sa.Table, parameter: str = "before") -> sa.ColumnElement[bool]:
    return table.c.modify_time <= sa.bindparam(f"the_{parameter}")


def _same_job(one: Any, other: Any) -> sa.ColumnElement[bool]:
    return (one.c.namespace == other.c.namespace) & (one.c.job_id == other.c.job_id)


_IS_BATCH_WORK = sa.exists().where(s.evals.c.id == s.allocs.c.eval_id, s.evals.c.batch)
_ALLOC_IS_OLD = ~s.IS_BOOKED & _older(s.allocs)
_OLD_BATCH_WORK = (
    sa.select(*s.allocs.c["spec", "task_group", "client_status", "flags"])
    .where(
        _ALLOC_IS_OLD,
        _older(s.allocs, "batch_before"),
        ~sa.exists().where(s.of_job(s.allocs), s.jobs.c.spec == s.allocs.c.spec),
        _IS_BATCH_WORK,
    )
    .distinct()
)
"""Its states. It stays for as long as its version is the present one."""


def _deployment_may_go() -> sa.ColumnElement[bool]:
    """Select old deployments. A running job's latest waits until something else of it is old."""
    own, later = s.deployments, s.deployments.alias()
    is_superseded = sa.exists().where(_same_job(later, own), later.c.seq > own.c.seq)
    is_running = sa.exists().where(_same_job(s.allocs, own), s.IS_BOOKED)
    return _IS_ENDED & _older(own) & (is_superseded | ~is_running)


def _owners(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Any:
    return sa.select(table.c.namespace, table.c.job_id).where(*conditions)


_EVAL_IS_OLD = ~IS_OPEN & sa.case(
    (s.evals.c.batch, _older(s.evals, "batch_before")), else_=_older(s.evals)
)
_JOB_IS_OLD = sa.case(
    ((s.jobs.c.type != "batch") | (s.jobs.c.outcome == ""), _older(s.jobs, "job_before")),
    (s.jobs.c.outcome == "succeeded", _older(s.jobs, "succeeded_before")),
    else_=_older(s.jobs, "unfinished_before"),
)
_WITH_OLD_PARTS = sa.union(
    _owners(s.allocs, _ALLOC_IS_OLD, ~_IS_BATCH_WORK),
    _owners(s.evals, _EVAL_IS_OLD, s.evals.c.id.not_in(_EVALS_IN_USE)),
    _owners(s.deployments, _deployment_may_go()),
    sa.select(*s.jobs.c["namespace", "id"]).where(s.jobs.c.status == "dead", _JOB_IS_OLD),
)
_ANY_RECENT_EVAL = sa.select(sa.exists().where(of_the_job(s.evals), ~_older(s.evals)))
_OLD_EVALS = sa.select(*s.evals.c["id", "body"]).where(
    of_the_job(s.evals),
    _EVAL_IS_OLD,
    s.evals.c.id.not_in(_EVALS_IN_USE.where(of_the_job(s.allocs))),
)
_DELETE_EVALS = sa.delete(s.evals).where(among(s.evals.c.id))
_OLD_DEPLOYMENTS = sa.select(s.deployments.c.body).where(
    of_the_job(s.deployments), _IS_ENDED, _older(s.deployments)
)
_DELETE_DEPLOYMENTS = sa.delete(s.deployments).where(among(s.deployments.c.id))
_DOWN_NODES = sa.select(s.nodes.c.body).where(s.nodes.c.status == "down", _older(s.nodes))


def _times(**times: datetime) -> dict[str, Any]:
    return {name: to_column(each) for name, each in times.items()}


def jobs_with_old_parts(view: View, now: datetime, ages: Ages) -> list[JobKey]:
    """List the jobs, purged ones included, of which anything may be old enough to go.

    Each is then read under the write lock, so those that are old but at rest must not be listed.
    """
    times = _times(before=now - ages.usual, batch_before=now - ages.batch)
    dead = _times(
        job_before=now - ages.job,
        succeeded_before=now - ages.succeeded,
        unfinished_before=now - ages.unfinished,
    )
    keys = {*view.link.rows(_WITH_OLD_PARTS, **times, **dead)}
    states = view.link.rows(_OLD_BATCH_WORK, **times)
    versions = view.specs({spec for spec, *_ in states})
    for spec, *state in states:
        if (key := versions[spec].key) not in keys:
            job = find_job(view, key)
            keys.update([] if job and decides_element(job, versions[spec], *state) else [key])
    return sorted(keys)


def decides_element(job: Job, version: Job, group: str, client_status: str, flags: int) -> bool:
    """Whether a batch job, were it started, would run anything again without an allocation."""
    stands = version.version == job.version or not flags & REPLACED
    if stands and job.resumes(version, group) and not job.stop:
        return True
    return job.inherits(version, group) and is_final(client_status, flags)


def is_idle_since(view: View, key: JobKey, time: datetime) -> bool:
    """Whether a job and all its evaluations have stayed as they are since a time."""
    row, before = JOB_ROWS.get(view, key), to_column(time)
    if row is None or row.modify_time > before:
        return False
    return not view.link.value(_ANY_RECENT_EVAL, namespace=key[0], job_id=key[1], before=before)


def delete_old_evals(
    tx: WritableView, key: JobKey, before: datetime, batch_before: datetime
) -> int:
    """Delete a job's old evaluations that have ended and have no allocation left; count them."""
    times = _times(before=before, batch_before=batch_before)
    if bodies := dict(tx.link.rows(_OLD_EVALS, namespace=key[0], job_id=key[1], **times)):
        tx.log("evaluation", bodies, deleted=True)
        tx.link.rows_among(_DELETE_EVALS, bodies)
        tx.tallies[key].evaluated = True
        WRITTEN_EVALS.entries(tx).clear()
    return len(bodies)


def old_deployments(view: View, key: JobKey, before: datetime) -> list[Deployment]:
    """List a job's deployments that ended by a time."""
    the = {"namespace": key[0], "job_id": key[1], **_times(before=before)}
    return values(view, _OLD_DEPLOYMENTS, Deployment, **the)


def delete_deployments(tx: WritableView, deployments: Sequence[Deployment]) -> None:
    """Delete stored deployments."""
    if bodies := {each.id: pack(each) for each in deployments}:
        tx.log("deployment", bodies, deleted=True)
        tx.link.rows_among(_DELETE_DEPLOYMENTS, bodies)
        LATEST_DEPLOYMENTS.entries(tx).clear()


def abandoned_nodes(view: View, before: datetime) -> list[Node]:
    """List the nodes down since a time that hold no room and have no volume with data."""
    nodes = values(view, _DOWN_NODES, Node, **_times(before=before))
    with_data = volume_nodes(view) if nodes else {}
    nodes = [node for node in nodes if node.id not in with_data]
    held = set(view.link.rows_among(_HELD_NODES, s.node_keys(node.id for node in nodes)))
    return [node for node in nodes if (node.id,) not in held]


IN_USE = {
    s.specs: sa.union(
        *(sa.select(each.c.spec) for each in (s.jobs, s.versions, s.allocs)), sa.select(BASE_REF)
    ),
    s.metrics: sa.select(s.allocs.c.metrics).where(SHARES_METRICS).distinct(),
}
_AT, _UPTO, _PAST = s.changes.c.op_index, sa.bindparam("the_upto"), s.past_allocs.c
_ANY_TO_TRIM = sa.select(sa.exists().where(_AT <= _UPTO))
_TRIM = [
    sa.delete(s.changes).where(_AT <= _UPTO),
    sa.delete(s.past_allocs).where(_PAST.modify_index <= _UPTO, _PAST.replaced_index <= _UPTO),
    *(
        sa.update(table)
        .where(table.c.unused_index.is_(None), table.c.ref.not_in(refs))
        .values(unused_index=sa.bindparam("the_index"))
        for table, refs in IN_USE.items()
    ),
    *(sa.delete(table).where(table.c.unused_index <= _UPTO) for table in IN_USE),
]
_FIRST_LATER = (
    sa.select(_AT).where(s.changes.c.time > sa.bindparam("the_time")).order_by(_AT).limit(1)
)


def trim_log(tx: WritableView, before: datetime, at_least: int = 0) -> None:
    """Drop the changes up to a time or an index, and all that only they still needed."""
    upto = max(last_index_by(tx, before), at_least)
    if tx.link.value(_ANY_TO_TRIM, upto=upto):
        for statement in _TRIM:
            tx.link.run(statement, upto=upto, index=tx.index)
        tx.head["trimmed_index"] = upto
        LATEST_KEYS.entries(tx).clear()


MOST_BYTES = 1 << 30
_ROW_BYTES = {s.changes: 100, s.past_allocs: 400, s.specs: 50, s.metrics: 50}
"""About what a row's other columns and its indexes take."""
_STEPS = 1000


def last_index_by(view: View, time: datetime) -> int:
    """Return the index up to which the log has only changes that were made by a time."""
    return (view.link.value(_FIRST_LATER, **_times(time=time)) or view.index + 1) - 1


def log_excess(view: View, before: datetime) -> int:
    """Return the index up to which the log must go for the rest to fit, or 0. Later ones stay."""
    if view.link.stored_bytes() <= MOST_BYTES:
        return 0
    step = max(1, (view.index - view.trimmed_index) // _STEPS)
    sizes, kept = _sizes(view, step), 0
    for number in sorted(sizes, reverse=True):
        if (kept := kept + sizes[number]) > MOST_BYTES:
            return min((number + 1) * step - 1, last_index_by(view, before))
    return 0


def _sizes(view: View, step: int) -> Counter[int]:
    """Count, for each run of `step` indexes, the bytes that go when the log is trimmed past it."""
    sizes = Counter[int]()

    def add(table: sa.Table, index: Any, *conditions: Any) -> None:
        blobs = [each for each in table.c if isinstance(each.type, sa.LargeBinary)]
        size = sum(map(sa.func.length, blobs), sa.literal(_ROW_BYTES[table]))
        number = index // sa.literal_column(str(step), sa.BigInteger)
        query = sa.select(number, sa.func.sum(size)).where(*conditions).group_by(number)
        for at, total in view.link.rows(query):
            sizes[view.index // step if at is None else at] += int(total)

    add(s.changes, s.changes.c.op_index)
    add(s.past_allocs, s.past_allocs.c.replaced_index)
    for table, refs in IN_USE.items():
        add(table, table.c.unused_index, table.c.ref.not_in(refs))
    return sizes
