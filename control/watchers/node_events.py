"""Nodes that register, change status or leave, and the evaluations that follow."""

import re
from collections.abc import Sequence

import attrs

from ...scheduler.feasibility.checks import location
from ...scheduler.interface import NewId, passing
from ...state.columns.fleet import Fleet
from ...state.tables.evals import save_evals
from ...state.tables.nodes import delete_nodes, save_nodes
from ...state.tables.timers import Timer
from ...state.transaction import Transaction
from ...structs import Conflict, Evaluation, Job, Node, Report
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.maintenance.cards import marked, registered_again, unmarked
from ...structs.node import NodeStatus, derived_id
from ...structs.resources import Item, Overage, Usage, overages
from .. import simulated
from ..news import tell_of_nodes
from . import drains, heartbeats, windows
from .reports import apply_reports


def register_nodes(tx: Transaction, nodes: Sequence[Node], new_id: NewId) -> list[Node]:
    """Store nodes. One that is known keeps its allocations, its status and what operators set."""
    by_id = {each.id: each for each in tx.find_nodes("id", [node.id for node in nodes])}
    by_name = {
        each.name: each
        for each in tx.find_nodes("name", [n.name for n in nodes if n.id not in by_id])
    }
    result, changed = {}, []
    for node in nodes:
        known = by_id.get(node.id) or _namesake(node, by_name.get(node.name))
        if known:
            node = registered_again(known, node)
        elif node.create_index or node.disabled:
            node = marked(attrs.evolve(unmarked(node), create_index=0), node.disabled)
        result[node.id] = node
        if node != known:
            changed.append(node)
    _check_room(tx, changed)
    result.update((node.id, node) for node in save(tx, changed, new_id))
    # One that is cut off must say that it is ready, and its timer runs on until it does.
    heard = (n for n in result.values() if n.status != "disconnected" or n.modify_index == tx.index)
    heartbeats.restart(tx, heard)
    return list(result.values())


def _namesake(node: Node, known: Node | None) -> Node | None:
    """Return the known node that a name means. Two share one only if both chose their IDs."""
    if known is None or node.id == derived_id(node.name):
        return known
    if known.id == derived_id(known.name):
        raise Conflict(
            f'node "{node.name}" has the ID {known.id}; purge it before giving it another',
            "node",
            known.id,
        )
    return None


def _check_room(tx: Transaction, nodes: Sequence[Node]) -> None:
    usage = tx.usage_of([node.id for node in nodes])
    for node in (each for each in nodes if each.id in usage):
        old = tx.fleet.get(node.id)
        if problem := _renamed(old, node, usage[node.id]):
            raise Conflict(
                f'node "{node.name}" {problem}; stop the allocations that hold it first',
                "node",
                node.id,
            )
        if over := _lost_room(old, node, usage[node.id]):
            amounts = f"{over[0].used:,} in use, {over[0].capacity:,} offered"
            raise Conflict(
                f'node "{node.name}" would have too little ({over[0].what}: {amounts}); '
                "stop some of its allocations first",
                "node",
                node.id,
            )


def _renamed(old: Node | None, new: Node, usage: Usage) -> str:
    """Say what is held that would look free under another name. A device may only vanish."""
    before, after = _device_items(old), _device_items(new)
    arrived = {item: kind for item, kind in after.items() if item not in before}
    for item in usage.held.items:
        kind, where, which = item
        if kind == "port" and all(each.address != where for each in new.networks):
            return f"would lose the address {where}, on which port {which} is in use"
        if kind == "device" and item not in after:
            alike = [other for other, start in arrived.items() if where.startswith(start)]
            alike = [other for other in alike if not _are_two_cards(item, other)]
            # While one stays away, others may come and go, but none in its place.
            if any(item in before or _place(new, other) == _place(new, item) for other in alike):
                return f"would replace the device {which} of {where}, which is in use"
    return ""


def _are_two_cards(one: Item, other: Item) -> bool:
    """Whether they have different UUIDs, which no renaming would give to one NVIDIA card."""
    ids = one[2], other[2]
    return ids[0] != ids[1] and all(re.fullmatch("GPU-[0-9a-f-]+", each) for each in ids)


def _place(node: Node, device: Item) -> str:
    """Return a device's ID, without the model that a node file puts into those it makes up."""
    _, key, card = device
    return card.removeprefix(f"{node.name}-{key.split('/', 2)[2]}-")


def _device_items(node: Node | None) -> dict[Item, str]:
    groups = node.devices if node else ()
    return {("device", g.key, each.id): g.kind for g in groups for each in g.instances}


def _lost_room(old: Node | None, new: Node, usage: Usage) -> list[Overage]:
    """List what would not fit. Releasing room may overlap booked room by as much as it did."""
    if (over := overages(new, usage.booked)) or old is None:
        return over
    before = {each.of: each.capacity for each in overages(old, usage.held) if not each.mixed}
    after = (each for each in overages(new, usage.held) if not each.mixed)
    return [each for each in after if each.capacity < before.get(each.of, each.used)]


def set_status(tx: Transaction, node: Node, status: NodeStatus, new_id: NewId) -> Node:
    """Store a node's status, and restart its heartbeat's timer."""
    if status is NodeStatus.READY:
        status = heartbeats.status_when_heard(tx, node)
    if node.status is not status:
        (node,) = save(tx, [attrs.evolve(node, status=status)], new_id)
        tell_of_nodes(tx, [node])
    heartbeats.restart(tx, [node])
    return node


def hear_reports(tx: Transaction, reports: Sequence[Report], new_id: NewId) -> list[Evaluation]:
    """Apply reports, and make ready a returned node that has reported all that was unknown."""
    created = apply_reports(tx, reports, new_id)
    back = any(each.triggered_by is Trigger.RECONNECT for each in created)
    rows = tx.rows_by_id([each.alloc_id for each in reports] if back else ())
    for node in tx.find_nodes("id", {row.node_id for row in rows.values()}):
        if node.status is NodeStatus.INITIALIZING and node.heartbeat_ttl:
            set_status(tx, node, NodeStatus.READY, new_id)
    return created


def simulate_all(tx: Transaction, new_id: NewId) -> None:
    """Play every node's executor from now on. No evaluation is needed: no node has changed."""
    real = (each for each in tx.nodes() if each.heartbeat_ttl or not each.simulated)
    nodes = save_nodes(tx, [attrs.evolve(n, simulated=True, heartbeat_ttl=None) for n in real])
    heartbeats.restart(tx, nodes)
    apply_reports(tx, simulated.catch_up(tx, nodes), new_id)


def set_eligibility(tx: Transaction, node: Node, eligible: bool, new_id: NewId) -> Node:
    """Open or close a node to new work, and evaluate the jobs that this concerns.

    Opening it ends the window that is under way, and closing it outlasts that.
    """
    if node.window and eligible and not node.drain:
        opened = attrs.evolve(windows.without(tx, node, node.window), eligible=True)
        return save_windows(tx, [opened], new_id)[0]
    if node.window and node.window.reopens and not eligible:
        return save_nodes(tx, [windows.kept_closed(node)])[0]
    if node.eligible == eligible:
        return node
    if node.drain:
        raise Conflict(
            f'node "{node.name}" is draining, so it cannot be made eligible', "node", node.id
        )
    changed = [attrs.evolve(node, eligible=eligible)]
    if eligible:
        return save(tx, changed, new_id)[0]
    note_closed(tx, [node], new_id)
    return save_nodes(tx, changed)[0]


def pass_windows(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Close the nodes whose windows begin, and open those whose windows end."""
    nodes = tx.find_nodes("id", [timer.key for timer in timers])
    save_windows(tx, [windows.advanced(tx, each) for each in nodes], new_id)


def save_windows(tx: Transaction, nodes: Sequence[Node], new_id: NewId) -> list[Node]:
    """Store nodes whose windows have changed, or gone."""
    windows.watch(tx, [each for each in nodes if not each.windows])
    return save(tx, nodes, new_id)


def note_closed(tx: Transaction, nodes: Sequence[Node], new_id: NewId) -> None:
    """Evaluate the system jobs whose unfinished deployments may have been waiting for these."""
    latest = ((job, tx.latest_deployment(job)) for job in _covering(tx, nodes))
    jobs = [job for job, each in latest if each and each.status != "successful"]
    save_evals(tx, [evaluation_for(job, new_id(), Trigger.NODE_UPDATE) for job in jobs])


def _covering(tx: Transaction, nodes: Sequence[Node]) -> list[Job]:
    """List the system and sysbatch jobs in whose pool and datacenters any of these is."""
    fleet, jobs = Fleet(nodes), tx.jobs_on_every_node()
    return [job for job in jobs if passing(fleet.everywhere, location(fleet, job)).any()]


def purge(tx: Transaction, node: Node, new_id: NewId) -> None:
    """Delete a node with its timers, and evaluate the jobs that were on it."""
    delete_nodes(tx, [node])
    drains.watch(tx, [attrs.evolve(node, drain=None)])
    windows.watch(tx, [attrs.evolve(node, windows=())])
    heartbeats.restart(tx, [attrs.evolve(node, status=NodeStatus.DOWN)])
    _evaluate(tx, [node], tx.versions_on([node.id]), new_id)


def expire(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Take down, or disconnect, the nodes that have missed their heartbeats."""
    nodes = tx.find_nodes("id", [timer.key for timer in timers])
    held = tx.versions_on([node.id for node in nodes])
    changed = heartbeats.expired(tx, nodes, held)
    save(tx, changed, new_id, held if len(changed) == len(nodes) else None)
    tell_of_nodes(tx, changed)


def save(
    tx: Transaction, nodes: Sequence[Node], new_id: NewId, held: Sequence[Job] | None = None
) -> list[Node]:
    """Store nodes, and evaluate their jobs. `held` are the versions on them, if already read."""
    stored = save_nodes(tx, nodes)
    if stored:
        held = tx.versions_on([node.id for node in nodes]) if held is None else held
        _evaluate(tx, stored, held, new_id)
        apply_reports(tx, simulated.catch_up(tx, stored), new_id)
    drains.watch(tx, [node for node in stored if node.drain])
    windows.watch(tx, [node for node in stored if node.windows])
    return stored


def _evaluate(
    tx: Transaction, nodes: Sequence[Node], versions: Sequence[Job], new_id: NewId
) -> None:
    """Evaluate each job with unfinished work on these nodes, and each that takes every node."""
    held = {job.key: job for job in versions}
    tx.read_ahead(held if len(held) > 1 else ())
    jobs: dict[tuple[str, str], Job] = {key: tx.find_job(key) or job for key, job in held.items()}
    jobs |= {job.key: job for job in _covering(tx, nodes)}
    node_id = nodes[0].id if len(nodes) == 1 else ""
    save_evals(
        tx, [evaluation_for(job, new_id(), Trigger.NODE_UPDATE, node_id) for job in jobs.values()]
    )
