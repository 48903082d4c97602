"""Maintenance windows: drains that begin, and end, at set times. The caller saves the nodes."""

from collections.abc import Sequence
from datetime import timedelta

import attrs

from ...state.tables.timers import cancel_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Node
from ...structs.node import DrainWindow
from . import drains

TIMER = "window"
"""A node's ID, for the next start or end of its windows."""


def watch(tx: Transaction, nodes: Sequence[Node]) -> None:
    """Make the timers match these nodes' windows."""
    cancel_timers(tx, TIMER, [node.id for node in nodes])
    due = {node.id: min(each.next_time for each in node.windows) for node in nodes if node.windows}
    set_timers(tx, TIMER, due)


def booked(tx: Transaction, node: Node, window: DrainWindow) -> Node:
    """Give a node a window in place of any that it overlaps. One under way leaves no gap."""
    if node.window and node.window.overlaps(window):
        window = attrs.evolve(window, start=tx.now)
    for each in node.windows:
        node = without(tx, node, each) if each.overlaps(window) else node
    windows = sorted([*node.windows, window], key=lambda each: each.start)
    return advanced(tx, attrs.evolve(node, windows=windows))


def advanced(tx: Transaction, node: Node) -> Node:
    """End and begin what is due. A window that has passed unseen stops nothing."""
    for each in node.windows:
        if each.end and each.end <= tx.now:
            node = without(tx, node, each)
        elif each.start <= tx.now and not each.begun:
            node = _begun(tx, node, each)
    return node


def _begun(tx: Transaction, node: Node, window: DrainWindow) -> Node:
    """A window with no end becomes a plain drain. A drain that ends sooner keeps its terms."""
    own = [attrs.evolve(window, begun=True, reopens=node.eligible)] if window.end else []
    node = attrs.evolve(node, windows=[*own, *(w for w in node.windows if w is not window)])
    left = None if window.deadline is None else window.start + window.deadline - tx.now
    force_at = node.drain and node.drain.force_at
    if force_at and (left is None or force_at <= tx.now + left):
        return node
    deadline = left and max(left, timedelta(0))
    return drains.start(tx, node, deadline, window.ignore_system_jobs, window.meta)


def without(tx: Transaction, node: Node, window: DrainWindow) -> Node:
    """Take a window away, and open the node if only that has closed it."""
    node = attrs.evolve(node, windows=[each for each in node.windows if each != window])
    if not window.reopens:
        return node
    return attrs.evolve(drains.ended(tx, node, "canceled") if node.drain else node, eligible=True)


def kept_closed(node: Node) -> Node:
    """Have a node stay closed after the window that is under way, if one is."""
    return attrs.evolve(node, windows=[attrs.evolve(w, reopens=False) for w in node.windows])
