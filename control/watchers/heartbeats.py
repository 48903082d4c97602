"""Liveness. A heartbeat moves a timer and leaves the node's row alone, so it wakes nobody."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import attrs

from ...scheduler.reconcile.changes import unknown_since
from ...state.tables.rows import AllocRow
from ...state.tables.timers import HEARTBEAT, cancel_timers, postpone_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Job, Node
from ...structs.alloc import ClientStatus
from ...structs.node import NodeStatus

TIMER = HEARTBEAT
GRACE = timedelta(minutes=5)


def restart(tx: Transaction, nodes: Iterable[Node]) -> None:
    """Give each node its whole time to live again. One that is down has nothing left to miss."""
    due, never = {}, []
    for node in nodes:
        if node.heartbeat_ttl and node.status is not NodeStatus.DOWN:
            due[node.id] = tx.now + node.heartbeat_ttl
        elif node.create_index < tx.index:
            never.append(node.id)
    set_timers(tx, TIMER, due)
    cancel_timers(tx, TIMER, never)


def grant_grace(tx: Transaction) -> None:
    """Put off every heartbeat's timer, as nodes could not be heard while no server ran."""
    postpone_timers(tx, TIMER, tx.now + GRACE)


def status_when_heard(tx: Transaction, node: Node) -> NodeStatus:
    """Say `ready`, unless a node that went silent has yet to say what became of its work."""
    returning = node.status in (NodeStatus.DISCONNECTED, NodeStatus.INITIALIZING)
    if returning and node.heartbeat_ttl and not node.simulated:
        live = (row for row in tx.holders([node.id]) if not row.terminal)
        if any(row.client_status is ClientStatus.UNKNOWN for row in live):
            return NodeStatus.INITIALIZING
    return NodeStatus.READY


def expired(tx: Transaction, nodes: Sequence[Node], held: Sequence[Job]) -> list[Node]:
    """Return the nodes whose status changes, to be saved. `held` are the versions on them."""
    may_wait = any(group.disconnect for job in held for group in job.groups)
    rows = tx.holders([node.id for node in nodes]) if may_wait else ()
    awaited = {row.node_id for row in rows if _is_awaited(tx, row)}
    after = [
        attrs.evolve(node, status="disconnected" if node.id in awaited else "down")
        for node in nodes
    ]
    restart(tx, after)
    return [new for old, new in zip(nodes, after, strict=True) if new.status is not old.status]


def _is_awaited(tx: Transaction, row: AllocRow) -> bool:
    """Whether an allocation's `lost_after` has yet to run out."""
    group = row.job.group(row.group)
    if row.terminal or not (group and group.disconnect):
        return False
    since = unknown_since(row, tx.now) if row.client_status is ClientStatus.UNKNOWN else tx.now
    return since + group.disconnect.lost_after > tx.now
