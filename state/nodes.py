"""Writing nodes."""

from collections.abc import Sequence

import attrs
import sqlalchemy as sa

from ..structs import Node, NodePool
from ..structs.packing import pack
from . import schema as s
from .settings import save_setting
from .transaction import Transaction
from .view import matching
from .waiting import note_openings

_SAVE = s.upsert(s.nodes)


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
    stamps = {"modify_index": tx.index, "modify_time": s.to_column(tx.now)}
    rows = [
        {"id": n.id, "name": n.name, "pool": n.pool, "status": n.status.value, "body": pack(n)}
        | stamps
        for n in stored
    ]
    tx.log("node", {row["id"]: row["body"] for row in rows})
    tx.write(_SAVE, rows)
    tx.head["nodes_index"] = tx.index
    for pool in dict.fromkeys(node.pool for node in stored):
        if tx.find_setting(NodePool, pool) is None:
            save_setting(tx, NodePool(name=pool))
    note_openings(tx, [node.id for node in stored], node_changed=True)
    return stored


def delete_node(tx: Transaction, node: Node) -> None:
    tx.log("node", {node.id: pack(node)}, deleted=True)
    tx.run(sa.delete(s.nodes).where(matching(s.nodes, "id")), id=node.id)
    tx.head["nodes_index"] = tx.index
