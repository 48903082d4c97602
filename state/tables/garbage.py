"""Finding what is old, and deleting it. `control/watchers/garbage.py` decides what may go."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ...structs import Deployment, Node
from ..db import schema as s
from ..db.link import among, matching
from ..view import LATEST_KEYS, View, WritableView
from .alloc_reads import JobKey
from .capacity import volume_nodes
from .deployments import LATEST_DEPLOYMENTS
from .evals import IS_OPEN
from .queries import values
from .rows import BASE_REF, SHARES_METRICS

_IS_ENDED = s.deployments.c.status.not_in(["running", "paused"])
_HELD_NODES = sa.select(s.allocs.c.node_id).where(among(s.allocs.c.node_key), s.IS_HOLDING)
_EVALS_IN_USE = sa.select(s.allocs.c.eval_id).distinct()
"""PostgreSQL hashes the list of a NOT IN only if it is short, so each such list is distinct."""


def _older(table: sa.Table, time: datetime) -> sa.ColumnElement[bool]:
    return table.c.modify_time <= s.to_column(time)


def _same_job(one: Any, other: Any) -> sa.ColumnElement[bool]:
    return (one.c.namespace == other.c.namespace) & (one.c.job_id == other.c.job_id)


def _eval_is_old(before: datetime, batch_before: datetime) -> sa.ColumnElement[bool]:
    aged = sa.case((s.evals.c.batch, _older(s.evals, batch_before)), else_=_older(s.evals, before))
    return ~IS_OPEN & aged


def _alloc_may_go(before: datetime, batch_before: datetime) -> sa.ColumnElement[bool]:
    """Select old allocations. Batch work stays for as long as its version is the present one."""
    is_batch = sa.exists().where(s.evals.c.id == s.allocs.c.eval_id, s.evals.c.batch)
    is_present = sa.exists().where(s.of_job(s.allocs), s.jobs.c.spec == s.allocs.c.spec)
    aged = sa.case((is_batch, _older(s.allocs, batch_before) & ~is_present), else_=sa.true())
    return ~s.IS_BOOKED & _older(s.allocs, before) & aged


def _deployment_may_go(before: datetime) -> sa.ColumnElement[bool]:
    """Select old deployments. A running job's latest waits until something else of it is old."""
    own, later = s.deployments, s.deployments.alias()
    is_superseded = sa.exists().where(_same_job(later, own), later.c.seq > own.c.seq)
    is_running = sa.exists().where(_same_job(s.allocs, own), s.IS_BOOKED)
    return _IS_ENDED & _older(own, before) & (is_superseded | ~is_running)


def jobs_with_old_parts(
    view: View, before: datetime, batch_before: datetime, dead_before: datetime
) -> list[JobKey]:
    """List the jobs, purged ones included, of which anything may be old enough to go.

    Each is then read under the write lock, so those that are old but at rest must not be listed.
    """

    def owners(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Any:
        return sa.select(table.c.namespace, table.c.job_id).where(*conditions)

    dead = sa.select(s.jobs.c.namespace, s.jobs.c.id).where(s.jobs.c.status == "dead")
    query = sa.union(
        owners(s.allocs, _alloc_may_go(before, batch_before)),
        owners(s.evals, _eval_is_old(before, batch_before), s.evals.c.id.not_in(_EVALS_IN_USE)),
        owners(s.deployments, _deployment_may_go(before)),
        dead.where(_older(s.jobs, dead_before)),
    )
    return sorted((namespace, job_id) for namespace, job_id in view.link.rows(query))


def is_idle_since(view: View, key: JobKey, time: datetime) -> bool:
    """Whether a job and all its evaluations have stayed as they are since a time."""
    recent = sa.exists().where(matching(s.evals, "namespace", "job_id"), ~_older(s.evals, time))
    query = sa.select(s.jobs.c.id).where(
        matching(s.jobs, "namespace", "id"), _older(s.jobs, time), ~recent
    )
    return bool(view.link.rows(query, namespace=key[0], id=key[1], job_id=key[1]))


def delete_old_evals(
    tx: WritableView, key: JobKey, before: datetime, batch_before: datetime
) -> int:
    """Delete a job's old evaluations that have ended and have no allocation left; count them."""
    query = sa.select(s.evals.c.id, s.evals.c.body).where(
        matching(s.evals, "namespace", "job_id"),
        _eval_is_old(before, batch_before),
        s.evals.c.id.not_in(_EVALS_IN_USE.where(matching(s.allocs, "namespace", "job_id"))),
    )
    old = _delete(tx, s.evals, "evaluation", tx.link.rows(query, namespace=key[0], job_id=key[1]))
    if old:
        tx.tallies[key].evaluated = True
    return old


def old_deployments(view: View, key: JobKey, before: datetime) -> list[Deployment]:
    """List a job's deployments that ended by a time."""
    query = sa.select(s.deployments.c.body).where(
        matching(s.deployments, "namespace", "job_id"), _IS_ENDED, _older(s.deployments, before)
    )
    return values(view, query, Deployment, namespace=key[0], job_id=key[1])


def delete_deployments(tx: WritableView, ids: Sequence[str]) -> int:
    """Delete deployments, and count them."""
    query = sa.select(s.deployments.c.id, s.deployments.c.body).where(among(s.deployments.c.id))
    if ids:
        LATEST_DEPLOYMENTS.entries(tx).clear()
    return _delete(tx, s.deployments, "deployment", tx.link.rows_among(query, ids))


def _delete(tx: WritableView, table: sa.Table, kind: str, rows: Sequence[Any]) -> int:
    bodies = dict(rows)
    tx.log(kind, bodies, deleted=True)
    tx.link.rows_among(sa.delete(table).where(among(table.c.id)), bodies)
    return len(bodies)


def abandoned_nodes(view: View, before: datetime) -> list[Node]:
    """List the nodes down since a time that hold no room and have no volume with data."""
    query = sa.select(s.nodes.c.body).where(s.nodes.c.status == "down", _older(s.nodes, before))
    nodes = values(view, query, Node)
    with_data = volume_nodes(view) if nodes else {}
    nodes = [node for node in nodes if node.id not in with_data]
    held = set(view.link.rows_among(_HELD_NODES, s.node_keys(node.id for node in nodes)))
    return [node for node in nodes if (node.id,) not in held]


def trim_log(tx: WritableView, before: datetime, at_least: int = 0) -> None:
    """Drop the changes up to a time or an index, and all that only they still needed."""
    at, upto = s.changes.c.op_index, max(last_index_by(tx, before), at_least)
    if not tx.link.value(sa.select(sa.exists().where(at <= upto))):
        return
    tx.link.run(sa.delete(s.changes).where(at <= upto))
    tx.head["trimmed_index"] = upto
    LATEST_KEYS.entries(tx).clear()
    past = s.past_allocs.c
    tx.link.run(
        sa.delete(s.past_allocs).where(past.modify_index <= upto, past.replaced_index <= upto)
    )
    for table, refs in IN_USE.items():
        unused = table.c.unused_index
        newly = sa.update(table).where(unused.is_(None), table.c.ref.not_in(refs))
        tx.link.run(newly.values(unused_index=tx.index))
        tx.link.run(sa.delete(table).where(unused <= upto))


MOST_BYTES = 1 << 30
_ROW_BYTES = {s.changes: 100, s.past_allocs: 400, s.specs: 50, s.metrics: 50}
"""About what a row's other columns and its indexes take."""
_STEPS = 1000
IN_USE = {
    s.specs: sa.union(
        *(sa.select(each.c.spec) for each in (s.jobs, s.versions, s.allocs)), sa.select(BASE_REF)
    ),
    s.metrics: sa.select(s.allocs.c.metrics).where(SHARES_METRICS).distinct(),
}


def last_index_by(view: View, time: datetime) -> int:
    """Return the index up to which the log has only changes that were made by a time."""
    at = s.changes.c.op_index
    first_later = sa.select(at).where(s.changes.c.time > s.to_column(time)).order_by(at).limit(1)
    return (view.link.value(first_later) or view.index + 1) - 1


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
