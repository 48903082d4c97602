"""Nodes. A view keeps them all in memory, as its `fleet`."""

from collections.abc import Collection, Iterable, Sequence

import attrs
import sqlalchemy as sa

from ...structs import Node, NodePool, NotFound
from ...structs.codec.packing import pack, unpack, unpack_plain
from ...structs.waits import NODE_CHANGED
from ..db import schema as s
from ..db.link import among
from ..view import View, WritableView
from .queries import found, text
from .settings import find_setting, save_setting
from .waiting import note_capacity_events

_ALL = sa.select(s.nodes.c.body).order_by(s.nodes.c.seq)
_BY = {name: _ALL.where(among(s.nodes.c[name])) for name in ("id", "name", "pool")}
_SAVE = s.upsert(s.nodes), tuple(s.nodes.c.keys()[1:])
_DELETE = sa.delete(s.nodes).where(among(s.nodes.c.id))


def find_nodes(view: View, column: str, values: Collection[str]) -> list[Node]:
    """List the nodes whose `id`, `name` or `pool` is among these values."""
    return [unpack(body, Node) for (body,) in view.link.rows_among(_BY[column], values)]


def get_node(view: View, id_or_name: str) -> Node:
    """Return the node with this ID, or the only one of this name."""
    nodes = find_nodes(view, "id", [text(id_or_name)]) or find_nodes(view, "name", [id_or_name])
    if len(nodes) > 1:
        raise NotFound(
            f'{len(nodes)} nodes are named "{id_or_name}"; give an ID', "node", id_or_name
        )
    return found(nodes[0] if nodes else None, "node", id_or_name)


def list_nodes(view: View) -> list[Node]:
    """List the nodes in the order in which they registered."""
    return list(view.fleet.nodes)


def simulated_among(view: View, node_ids: Collection[str]) -> dict[str, bool]:
    """Say of each of these nodes that exists whether it is simulated, without decoding it."""
    nodes = (unpack_plain(body) for (body,) in view.link.rows_among(_BY["id"], node_ids))
    return {each["id"]: each.get("simulated", False) for each in nodes}


def save_nodes(tx: WritableView, nodes: Sequence[Node]) -> list[Node]:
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
    bodies = {node.id: pack(node) for node in stored}
    tx.log("node", bodies)
    stamps = tx.index, tx.time
    rows = [(n.id, n.name, n.pool, str(n.status), *stamps, bodies[n.id]) for n in stored]
    tx.link.write_tuples(*_SAVE, rows)
    _outdate_fleet(tx)
    create_pools(tx, [node.pool for node in stored])
    keys = [NODE_CHANGED] if any(node.create_index < tx.index for node in stored) else []
    note_capacity_events(tx, changed=bodies, keys=keys)
    return stored


def create_pools(tx: WritableView, names: Iterable[str]) -> None:
    """Create those of these pools that do not exist yet."""
    for name in dict.fromkeys(names):
        if find_setting(tx, NodePool, name) is None:
            save_setting(tx, NodePool(name=name))


def delete_nodes(tx: WritableView, nodes: Sequence[Node]) -> None:
    """Delete nodes, whatever they hold."""
    if bodies := {node.id: pack(node) for node in nodes}:
        tx.log("node", bodies, deleted=True)
        tx.link.rows_among(_DELETE, bodies)
        _outdate_fleet(tx, bodies)
        # Its sticky volumes stop binding, and its plugins stop counting.
        note_capacity_events(tx, changed=bodies, keys=[NODE_CHANGED])


def _outdate_fleet(tx: WritableView, gone: Collection[str] = ()) -> None:
    """Put the cached fleet behind this write, even one that was read earlier in this operation.

    That cannot learn of a deletion from the log, which is written when the operation ends.
    """
    tx.head["nodes_index"], fleet = tx.index, tx.columns.fleet
    if gone or fleet.index == tx.index:
        behind = fleet.updated((), gone, min(fleet.index, tx.index - 1))
        tx.columns = tx.columns._replace(fleet=behind)
