"""Writing namespaces, pools, queues, topologies, reservations and the configuration."""

import attrs
import sqlalchemy as sa

from ...structs import Namespace, NodePool, Queue, Reservation, Topology
from ...structs.codec.packing import pack
from ...structs.queue_tree import QueueTree
from ..db import schema as s
from ..db.link import matching
from ..snapshot import SETTING_KINDS, S
from ..transaction import Transaction
from .queued import note_outside_event
from .waiting import EVERYWHERE, note_openings

_SAVE = s.upsert(s.settings)


def save_setting(tx: Transaction, value: S) -> S:
    kind, name = SETTING_KINDS[type(value)], getattr(value, "name", "")
    current = tx.find_setting(type(value), name)
    created = (current and current.create_index) or tx.index
    value = attrs.evolve(value, create_index=created, modify_index=tx.index)
    tx.log(kind, {name: pack(value)})
    _note_changed(tx, type(value), name)
    tx.link.write(_SAVE, [{"kind": kind, "name": name, "body": pack(value)}])
    if kind in ("scheduler_config", "topology", "queue"):
        note_openings(tx, [EVERYWHERE], node_changed=True)
    return value


def _note_changed(tx: Transaction, kind: type, name: str) -> None:
    tx.memo.pop((kind, name), None)
    tx.memo.pop(kind, None)
    if kind is Queue:
        tx.memo.pop(QueueTree, None)
    if kind is Reservation:
        tx.head["queue_index"] = tx.index
    else:
        note_outside_event(tx)


def delete_setting(
    tx: Transaction, value: Namespace | NodePool | Queue | Topology | Reservation
) -> None:
    kind = SETTING_KINDS[type(value)]
    tx.log(kind, {value.name: pack(value)}, deleted=True)
    _note_changed(tx, type(value), value.name)
    tx.link.run(
        sa.delete(s.settings).where(matching(s.settings, "kind", "name")),
        kind=kind,
        name=value.name,
    )
