"""Blocked evaluations by what they wait for, and the capacity events that may end the wait.

A capacity event is a node that gained room or changed. Writers only record them. The broker tries
the waiting work against those after `woken_index`, and then moves that index on.
"""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import attrs
import sqlalchemy as sa

from ...structs.evaluation import EvalStatus, Evaluation, Wait
from ..db import schema as s
from ..db.link import among
from ..view import View, WritableView

EVERYWHERE = ""
"""A capacity event that is no one node's: a new volume, or another configuration."""

_NO_SHAPE, _MOST_LEFT_OUT = "-", 255
"""The list must not be empty, nor so long that `rows_among` would split it."""
_FOR_NODE = "+"
_NODE_CHANGED = s.upsert(s.capacity_events)
_ROOM_FREED = s.upsert(s.capacity_events, room_index="excluded.room_index")
_SINCE = sa.bindparam("the_since")
_EVENTS = sa.select(*s.capacity_events.c["node_id", "node_index"]).where(
    s.capacity_events.c.room_index > _SINCE
)
_DROP_WAITS = sa.delete(s.waits).where(among(s.waits.c.eval_id))
_ADD_WAIT = sa.insert(s.waits)
_BEHIND = s.waits.c.seen_index < sa.bindparam("the_index")
_ANY_BEHIND = sa.select(sa.exists().where(_BEHIND))
_ARRIVAL = sa.select(s.evals.c.seq).where(s.evals.c.id == s.waits.c.eval_id).scalar_subquery()
"""The evaluations of one cycle share their index."""
_KIND = s.waits.c.shape + sa.case((s.waits.c.needs_node, _FOR_NODE), else_="")
_WAITERS = (
    sa.select(*s.waits.c["eval_id", "priority", "create_index"])
    .add_columns(*(s.waits.c[each.name] for each in attrs.fields(Wait)))
    .where(_BEHIND, *(s.waits.c[n] <= sa.bindparam(f"the_{n}") for n in ("cpu", "memory", "disk")))
    .where(~s.waits.c.needs_node | sa.bindparam("the_node_changed", type_=sa.Boolean))
    .where(~among(_KIND))
    .order_by(s.waits.c.priority.desc(), s.waits.c.create_index, _ARRIVAL)
    .limit(sa.bindparam("the_limit"))
)


class CapacityEvents(NamedTuple):
    """The nodes that have gained room, and whether any has changed in another way."""

    node_ids: Collection[str]
    node_changed: bool


class StoredWait(NamedTuple):
    """One `Wait` of a blocked evaluation."""

    eval_id: str
    priority: int
    create_index: int
    wait: tuple[int, int, int, bool, str]


def note_capacity_events(
    tx: WritableView, node_ids: Collection[str], *, node_changed: bool
) -> None:
    """Record that these nodes have gained room, or have changed."""
    if node_ids:
        marks = {"room_index": tx.index, "node_index": tx.index if node_changed else 0}
        rows = [marks | {"node_id": each} for each in node_ids]
        tx.link.write(_NODE_CHANGED if node_changed else _ROOM_FREED, rows)
        tx.head["capacity_event_index"] = tx.index


def save_waits(tx: WritableView, evaluations: Sequence[Evaluation], old: Collection[str]) -> None:
    """Store what the blocked ones wait for. `old` has the IDs of any that may have waits."""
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
        _repeat_missed_events(tx, min(each.snapshot_index for each in blocked))


def _repeat_missed_events(tx: WritableView, seen_index: int) -> None:
    """Record again the events since an evaluation's snapshot, which a broker may have handled."""
    if seen_index < tx.head["capacity_event_index"]:
        missed = tx.link.rows(_EVENTS, since=seen_index)
        changed = [node_id for node_id, node_index in missed if node_index > seen_index]
        note_capacity_events(tx, changed, node_changed=True)
        note_capacity_events(tx, [node_id for node_id, _ in missed], node_changed=False)


def anyone_to_wake(view: View) -> bool:
    """Whether a blocked evaluation has yet to be tried against the latest capacity event."""
    latest = view.head["capacity_event_index"]
    return latest > view.head["woken_index"] and bool(view.link.value(_ANY_BEHIND, index=latest))


def new_capacity_events(view: View) -> CapacityEvents:
    """Return the capacity events that the blocked evaluations have yet to be tried against."""
    since = view.head["woken_index"]
    changed_at = dict(view.link.rows(_EVENTS, since=since))
    return CapacityEvents(set(changed_at), any(index > since for index in changed_at.values()))


def kind_of(wait: Wait) -> str:
    """Name the waits that fail alike. Waiting for a node differs from lacking room."""
    return wait.shape + _FOR_NODE * wait.needs_node


def waiters(
    view: View, free: Sequence[int], node_changed: bool, failed: Collection[str], limit: int
) -> list[StoredWait]:
    """List the best waits that ask for no more cpu, memory and disk than is free, best first.

    It leaves out some or all of the kinds that have `failed`.
    """
    amounts = dict(zip(("cpu", "memory", "disk"), free, strict=True))
    terms = {"index": view.head["capacity_event_index"], "node_changed": node_changed}
    kinds = [_NO_SHAPE, *islice(failed, _MOST_LEFT_OUT)]
    rows = view.link.rows_among(_WAITERS, kinds, limit=limit, **amounts, **terms)
    return [StoredWait(row[0], row[1], row[2], row[3:]) for row in rows]


def mark_woken(tx: WritableView, index: int) -> None:
    """Record that every blocked evaluation has been tried against the events up to an index."""
    tx.head["woken_index"] = max(tx.head["woken_index"], index)
