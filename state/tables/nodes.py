"""Writing nodes."""

from collections.abc import Collection, Iterable, Sequence

import attrs
import sqlalchemy as sa

from ...structs import Node, NodePool
from ...structs.codec.packing import pack
from ..db import schema as s
from ..db.link import among
from ..transaction import Transaction
from .settings import save_setting
from .waiting import note_openings

_SAVE = s.upsert(s.nodes)
_DELETE = sa.delete(s.nodes).where(among(s.nodes.c.id))


def save_nodes(tx: Transaction, nodes: Sequence[Node]) -> list[Node]:
    """Store nodes as they are, creating any pool that they name."""
    if not nodes:
        return []
    stored = [
        attrs.evolve(
            node,
            eligible=node.eligible and node.drain is None,
            create_index=node.create_index or tx.index,
            modify_index=tx.index,
        )
        for node in nodes
    ]
    stamps = {"modify_index": tx.index, "modify_time": tx.time}
    rows = [
        {"id": n.id, "name": n.name, "pool": n.pool, "status": n.status.value, "body": pack(n)}
        | stamps
        for n in stored
    ]
    tx.log("node", {row["id"]: row["body"] for row in rows})
    tx.link.write(_SAVE, rows)
    _outdate_fleet(tx)
    create_pools(tx, [node.pool for node in stored])
    note_openings(tx, [node.id for node in stored], node_changed=True)
    return stored


def create_pools(tx: Transaction, names: Iterable[str]) -> None:
    """Those that do not exist yet."""
    for name in dict.fromkeys(names):
        if tx.find_setting(NodePool, name) is None:
            save_setting(tx, NodePool(name=name))


def delete_nodes(tx: Transaction, nodes: Sequence[Node]) -> None:
    if bodies := {node.id: pack(node) for node in nodes}:
        tx.log("node", bodies, deleted=True)
        tx.link.rows_among(_DELETE, bodies)
        _outdate_fleet(tx, bodies)
        # Its sticky volumes bind nobody any more, and its plugins count no longer.
        note_openings(tx, bodies, node_changed=True)


def _outdate_fleet(tx: Transaction, gone: Collection[str] = ()) -> None:
    """A fleet that was read earlier in this operation has its index, but not this write.

    Nor can it learn of a deletion from the log, which is written when the operation ends.
    """
    tx.head["nodes_index"], fleet = tx.index, tx.columns.fleet
    if gone or fleet.index == tx.index:
        behind = fleet.updated((), gone, min(fleet.index, tx.index - 1))
        tx.columns = tx.columns._replace(fleet=behind)
