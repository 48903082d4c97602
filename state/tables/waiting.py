"""What blocked evaluations wait for, and the capacity events that may end the wait.

Writers only log the events. The broker tries the waiting work against those after `woken_index`,
and then moves that index on.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ...structs.codec.packing import pack_plain
from ...structs.evaluation import EvalStatus, Evaluation
from ...structs.waits import EVERYTHING
from ..db import schema as s
from ..db.link import among
from ..view import View, WritableView

_EASED, _CHANGED, _KEYED, _WAIT = "eased_node", "changed_node", "wait_key", "wait"
"""Kinds in the change log: the three of `CapacityEvents`, and the evaluations that wait."""

_DROP = sa.delete(s.waits).where(among(s.waits.c.eval_id))
_SAVE = s.upsert(s.waits), tuple(s.waits.c.keys())
_ANY_BEHIND = sa.select(sa.exists().where(s.waits.c.seen_index < sa.bindparam("the_index")))
_ARRIVAL = sa.select(s.evals.c.seq).where(s.evals.c.id == s.waits.c.eval_id).scalar_subquery()
_ALL = sa.select(
    *s.waits.c["eval_id", "priority", "create_index", "seen_index", "body"],
    sa.case((s.waits.c.arrival > 0, s.waits.c.arrival), else_=_ARRIVAL),
)
_SOME = _ALL.where(among(s.waits.c.eval_id))


class CapacityEvents(NamedTuple):
    """What has happened since some index that could end a wait."""

    eased: Collection[str] = ()
    """The nodes on which an allocation has given up room, or become another version's."""
    changed: Collection[str] = ()
    """The nodes that have joined or changed."""
    keys: Collection[str] = ()
    """All else, by the names in `structs/waits.py`."""


class StoredWaits(NamedTuple):
    """A blocked evaluation in brief."""

    eval_id: str
    priority: int
    create_index: int
    seen_index: int
    body: bytes
    """Its waits, each as a list of its fields. With none, it waits for any change."""
    arrival: int
    """It orders the evaluations of one cycle, which share their index."""


def note_capacity_events(
    tx: WritableView,
    eased: Iterable[str] = (),
    changed: Iterable[str] = (),
    keys: Iterable[str] = (),
) -> None:
    """Log what could end a wait. The arguments are the fields of `CapacityEvents`."""
    for kind, names in ((_EASED, eased), (_CHANGED, changed), (_KEYED, keys)):
        if logged := dict.fromkeys(names):
            tx.log(kind, logged)
            if tx.head["woken_index"] >= tx.head["capacity_event_index"]:
                tx.head["woken_index"] = tx.index - 1  # so that trimming the log takes none
            tx.head["capacity_event_index"] = tx.index


def capacity_events(view: View, since: int) -> CapacityEvents:
    """Return the capacity events after an index."""
    if since < view.trimmed_index:
        return CapacityEvents(keys=[EVERYTHING])
    kinds = _EASED, _CHANGED, _KEYED
    return CapacityEvents(*({*view.logged_keys(kind, since)} for kind in kinds))


def new_capacity_events(view: View) -> CapacityEvents:
    """Return the capacity events that the blocked evaluations have yet to be tried against."""
    return capacity_events(view, view.head["woken_index"])


def unwoken_index(view: View) -> int:
    """Return the index of the latest capacity event, or 0 if all have been handled."""
    latest = view.head["capacity_event_index"]
    return latest if latest > view.head["woken_index"] else 0


def anyone_to_wake(view: View) -> bool:
    """Whether a blocked evaluation has yet to be tried against the latest capacity event."""
    return bool((latest := unwoken_index(view)) and view.link.value(_ANY_BEHIND, index=latest))


def mark_woken(tx: WritableView, index: int) -> None:
    """Record that every blocked evaluation has been tried against the events up to an index."""
    tx.head["woken_index"] = max(tx.head["woken_index"], index)


def save_waits(tx: WritableView, evaluations: Sequence[Evaluation], old: Collection[str]) -> None:
    """Store what the blocked ones wait for. `old` has the IDs of any that may have waits."""
    blocked = {
        each.id: each
        for each in evaluations
        if each.status is EvalStatus.BLOCKED
        and (each.waits or not (each.wait_until or each.is_parked))
    }
    if over := [eval_id for eval_id in old if eval_id not in blocked]:
        tx.log(_WAIT, dict.fromkeys(over))
        tx.link.rows_among(_DROP, over)
    if blocked:
        tx.log(_WAIT, dict.fromkeys(blocked))
        tx.link.write_tuples(*_SAVE, [*map(_row, blocked.values())])
        seen = min(each.snapshot_index for each in blocked.values())
        if seen < tx.head["capacity_event_index"]:
            # Another broker may handle those without knowing of this wait, so they happen again.
            note_capacity_events(tx, *capacity_events(tx, seen))


def _row(each: Evaluation) -> tuple[str, int, int, int, bytes, int]:
    body = pack_plain([wait.fields for wait in each.waits]) if each.waits else b""
    index, arrival = each.place_in_line or (each.create_index, 0)
    return each.id, each.priority, index, each.snapshot_index, body, arrival


def place_in_line(view: View, eval_id: str) -> tuple[int, ...]:
    """Return the index and the arrival by which a blocked evaluation waits, if it does."""
    own = next(iter(stored_waits(view, [eval_id])), None)
    return (own.create_index, own.arrival) if own else ()


def changed_waits(view: View, since: int) -> set[str]:
    """Return the IDs of the evaluations whose waits were stored or dropped after an index."""
    return {*view.logged_keys(_WAIT, since)}


def stored_waits(view: View, eval_ids: Collection[str] | None = None) -> Iterable[StoredWaits]:
    """Read the waits of these evaluations, or of all."""
    rows = view.link.rows(_ALL) if eval_ids is None else view.link.rows_among(_SOME, eval_ids)
    return map(StoredWaits._make, rows)
