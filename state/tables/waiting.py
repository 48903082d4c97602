"""Blocked evaluations by what they wait for, and the openings that may end the wait.

An opening is a node that gained room or changed. Writers only record them. The broker tries the
waiting work against those after `woken_index`, and then moves that index on.
"""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import attrs
import sqlalchemy as sa

from ...structs import EvalStatus, Evaluation
from ...structs.evaluation import Wait
from ..db import schema as s
from ..db.link import among
from ..snapshot import Snapshot
from ..transaction import Transaction

EVERYWHERE = ""
"""An opening that is no one node's: a new volume, or another configuration."""

_NO_SHAPE, _MOST_LEFT_OUT = "-", 255
"""The list must not be empty, nor so long that `rows_among` would split it."""
_FOR_NODE = "+"
_NODE_CHANGED = s.upsert(s.openings)
_ROOM_FREED = s.upsert(s.openings, room_index="excluded.room_index")
_SINCE = sa.bindparam("the_since")
_OPENINGS = sa.select(s.openings).where(s.openings.c.room_index > _SINCE)
_DROP_WAITS = sa.delete(s.waits).where(among(s.waits.c.eval_id))
_ADD_WAIT = sa.insert(s.waits)
_BEHIND = s.waits.c.seen_index < sa.bindparam("the_index")
_ANY_BEHIND = sa.select(sa.exists().where(_BEHIND))
_ARRIVAL = sa.select(s.evals.c.seq).where(s.evals.c.id == s.waits.c.eval_id).scalar_subquery()
"""The evaluations of one round share their index."""
_KIND = s.waits.c.shape + sa.case((s.waits.c.needs_node, _FOR_NODE), else_="")
_WAITERS = (
    sa.select(*(s.waits.c[name] for name in ("eval_id", "priority", "create_index")))
    .add_columns(*(s.waits.c[each.name] for each in attrs.fields(Wait)))
    .where(_BEHIND, *(s.waits.c[n] <= sa.bindparam(f"the_{n}") for n in ("cpu", "memory", "disk")))
    .where(~s.waits.c.needs_node | sa.bindparam("the_node_changed", type_=sa.Boolean))
    .where(~among(_KIND))
    .order_by(s.waits.c.priority.desc(), s.waits.c.create_index, _ARRIVAL)
    .limit(sa.bindparam("the_limit"))
)


class Openings(NamedTuple):
    node_ids: Collection[str]
    node_changed: bool


class Waiter(NamedTuple):
    """One `Wait` of a blocked evaluation."""

    eval_id: str
    priority: int
    create_index: int
    wait: tuple[int, int, int, bool, str]


def note_openings(tx: Transaction, node_ids: Collection[str], *, node_changed: bool) -> None:
    if node_ids:
        marks = {"room_index": tx.index, "node_index": tx.index if node_changed else 0}
        rows = [marks | {"node_id": each} for each in node_ids]
        tx.link.write(_NODE_CHANGED if node_changed else _ROOM_FREED, rows)
        tx.head["opening_index"] = tx.index


def save_waits(tx: Transaction, evaluations: Sequence[Evaluation], old: Collection[str]) -> None:
    """`old` has the IDs of those that may have waits already."""
    tx.link.rows_among(_DROP_WAITS, old)
    if not (blocked := [each for each in evaluations if each.status is EvalStatus.BLOCKED]):
        return
    rows = [
        attrs.asdict(wait, recurse=False)
        | {"eval_id": each.id, "number": number, "priority": each.priority}
        | {"create_index": each.create_index, "seen_index": each.snapshot_index}
        for each in blocked
        for number, wait in enumerate(each.waits or ([] if each.wait_until else [Wait()]))
    ]
    tx.link.write(_ADD_WAIT, rows)
    if rows:
        _repeat_missed_openings(tx, min(each.snapshot_index for each in blocked))


def _repeat_missed_openings(tx: Transaction, seen_index: int) -> None:
    """Some broker may have dealt with an opening between this evaluation's snapshot and now."""
    if seen_index < tx.head["opening_index"]:
        missed = tx.link.records(_OPENINGS, since=seen_index)
        note_openings(
            tx, [r.node_id for r in missed if r.node_index > seen_index], node_changed=True
        )
        note_openings(tx, [r.node_id for r in missed], node_changed=False)


def anyone_to_wake(snapshot: Snapshot) -> bool:
    latest = snapshot.head["opening_index"]
    return latest > snapshot.head["woken_index"] and bool(
        snapshot.link.value(_ANY_BEHIND, index=latest)
    )


def new_openings(snapshot: Snapshot) -> Openings:
    since = snapshot.head["woken_index"]
    rows = snapshot.link.records(_OPENINGS, since=since)
    return Openings({row.node_id for row in rows}, any(row.node_index > since for row in rows))


def kind_of(wait: Wait) -> str:
    """One that waits for a node must be tried again if its shape now lacks only room."""
    return wait.shape + _FOR_NODE * wait.needs_node


def waiters(
    snapshot: Snapshot, free: Sequence[int], node_changed: bool, failed: Collection[str], limit: int
) -> list[Waiter]:
    """The best of those that ask for no more cpu, memory and disk than is free, best first.

    It leaves out some or all of the kinds that have `failed`.
    """
    amounts = dict(zip(("cpu", "memory", "disk"), free, strict=True))
    terms = {"index": snapshot.head["opening_index"], "node_changed": node_changed, "limit": limit}
    kinds = [_NO_SHAPE, *islice(failed, _MOST_LEFT_OUT)]
    rows = snapshot.link.rows_among(_WAITERS, kinds, **amounts, **terms)
    return [Waiter(row[0], row[1], row[2], row[3:]) for row in rows]


def mark_woken(tx: Transaction, index: int) -> None:
    """Record that every waiting evaluation has been tried against the openings up to an index."""
    tx.head["woken_index"] = max(tx.head["woken_index"], index)
