"""Nodes, as text."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from ... import control
from ...structs import Node
from ...structs.node import DrainWindow
from ...structs.nomad.api_nodes import devices_booked
from ...structs.queues import Reservation
from ...structs.resources import Footprint, Usage
from ...structs.syntax.duration import format_duration
from ..alloc import views as alloc_views
from ..common import terminal, words
from . import device_views


def reservations(cluster: control.Reader) -> dict[str, Reservation]:
    """Return the reservations by node ID."""
    return {node_id: each for each in cluster.reservations() for node_id in each.node_ids}


def show_table(cluster: control.Reader, nodes: Sequence[Node], limit: int | None) -> None:
    """Print a row for each node, and their totals. Amounts read `booked/usable`."""
    usage = cluster.usage_by_node([each.id for each in nodes])
    booked = {node_id: each.booked for node_id, each in usage.items()}
    holders = {node_id: each.job_id for node_id, each in reservations(cluster).items()}
    columns: terminal.Columns[Node] = {
        "ID": lambda node: words.short(node.id),
        "Name": lambda node: node.name,
        "DC": lambda node: node.datacenter,
        "Pool": lambda node: node.pool,
        "Class": lambda node: node.node_class,
        "Status": _status,
        "Maintenance": _next_window,
        "Reserved for": lambda node: holders.get(node.id),
        "Simulated": lambda node: node.simulated,
        "Allocs": lambda node: booked[node.id].allocs,
        "CPU MHz": lambda node: f"{booked[node.id].cpu}/{node.usable[0]}",
        "Memory MB": lambda node: f"{booked[node.id].memory}/{node.usable[1]}",
        "Devices": lambda node: ", ".join(
            device_views.summary(each, booked[node.id]) for each in node.devices
        ),
        "Named": lambda node: ", ".join(
            f"{booked[node.id].amount(('resource', name, ''))}/{has} {name}"
            for name, has in node.named.items()
        ),
    }
    more = "narrow with --status, --pool or --datacenter, or show all with --all"
    terminal.table(nodes, columns, limit, more=more)
    terminal.say(_totals([(node, booked[node.id]) for node in nodes]))


def _totals(nodes: Sequence[tuple[Node, Footprint]]) -> str:
    groups = [(group, booked) for node, booked in nodes for group in node.devices]
    amounts = {
        "MHz": [(booked.cpu, node.usable[0]) for node, booked in nodes],
        "MB": [(booked.memory, node.usable[1]) for node, booked in nodes],
        "devices": [
            (devices_booked(g, booked), device_views.allocatable(g)) for g, booked in groups
        ],
    }
    parts = [
        f"{words.amount(sum(used for used, _ in pairs))} of {sum(has for _, has in pairs):,} {unit}"
        for unit, pairs in amounts.items()
        if pairs
    ]
    ready = sum(node.ready for node, _ in nodes)
    return f"{words.count(len(nodes), 'node')}, {ready:,} ready. Booked: {', '.join(parts)}."


def _status(node: Node) -> str:
    closed = "draining" if node.drain else node.trouble if node.eligible else "ineligible"
    closed = "in maintenance" if node.window and not node.drain else closed
    return f"{node.status}, {closed}" if closed else node.status


def _next_window(node: Node) -> str:
    if node.window:
        return f"ends {words.relative(node.window.end)}"
    return words.relative(node.closes_at)


def window_text(window: DrainWindow) -> str:
    """Say when a window is, and whether its node opens after it."""
    if window.end is None:
        return f"from {words.when(window.start)}, with no end"
    length = format_duration(timedelta(seconds=round((window.end - window.start).total_seconds())))
    if not window.begun:
        return f"from {words.when(window.start)}, for {length}"
    return f"until {words.when(window.end)}{'' if window.reopens else ', and closed after that'}"


def _window_facts(node: Node) -> dict[str, object]:
    return {
        f"Maintenance {number}" if number > 1 else "Maintenance": "; ".join(
            filter(None, (window_text(each), words.settings(each.meta)))
        )
        for number, each in enumerate(node.windows, 1)
    }


def _drain_facts(node: Node) -> dict[str, object]:
    drain, last = node.drain, node.last_drain
    facts: dict[str, object] = {}
    if drain:
        spared = ", leaving system jobs" if drain.ignore_system_jobs else ""
        facts["Draining"] = f"since {words.when(drain.started_at)}{spared}"
        facts["Drain deadline"] = words.when(drain.force_at) or "none"
    elif last:
        facts["Last drain"] = f"{last.status} at {words.when(last.updated_at)}"
    return facts | {"Drain meta": last and words.settings(last.meta)}


def show_detail(cluster: control.Reader, node: Node, limit: int | None) -> None:
    """Print one node, with all that is booked on it."""
    terminal.pairs(_facts(node, reservations(cluster).get(node.id)))
    usage = cluster.usage_by_node([node.id])[node.id]
    _show_resources(node, usage)
    _show_named(node, usage)
    device_views.show_node(node, usage, limit)
    for title, values in [("Attributes", node.attributes), ("Meta", node.meta)]:
        if values:
            terminal.heading(title)
            terminal.pairs({key: value or '""' for key, value in sorted(values.items())})
    alloc_views.show_table(cluster.allocation_overview(limit, node_id=node.id), "Allocations")


def _holder(held: Reservation) -> str:
    start = held.expected_start
    when = f", which should start {words.relative(start)}" if start else ""
    return f"job {words.scoped(*held.job_key)}{when}"


def _facts(node: Node, held: Reservation | None) -> dict[str, object]:
    def marked(name: str, note: str, applies: bool) -> str:
        return f"{name} ({note})" if applies else name

    return {
        "ID": node.id,
        "Name": node.name,
        "Datacenter": node.datacenter,
        "Pool": node.pool,
        "Class": node.node_class,
        "Status": node.status,
        "Trouble": node.trouble,
        "Eligibility": "eligible" if node.eligible else "ineligible",
        **_window_facts(node),
        **_drain_facts(node),
        "Reserved for": held and _holder(held),
        "Simulated": node.simulated or "no; its allocations wait for an executor's reports",
        "Heartbeat TTL": node.heartbeat_ttl and format_duration(node.heartbeat_ttl),
        "Drivers": ", ".join(
            marked(name, "unhealthy", not (each.detected and each.healthy))
            for name, each in node.drivers.items()
        ),
        "Networks": words.settings({each.name: each.address for each in node.networks}),
        "Reserved ports": node.reserved.ports,
        "Host volumes": ", ".join(
            marked(name, "read-only", each.read_only) for name, each in node.host_volumes.items()
        ),
        "CSI plugins": ", ".join(
            marked(name, "unhealthy", not each.healthy) for name, each in node.csi_plugins.items()
        ),
    }


def _show_resources(node: Node, usage: Usage) -> None:
    cpu, memory, disk = node.usable
    rows = {
        "cpu": ("CPU MHz", cpu),
        "memory": ("Memory MB", memory),
        "disk": ("Disk MB", disk),
        "core": ("Whole cores", node.cores),
        "bandwidth": ("Mbit/s", sum({each.device: each.mbits for each in node.networks}.values())),
        "port": ("Ports", None),
        "allocs": ("Allocations", node.max_allocs or None),
    }
    columns: terminal.Columns[str] = {
        "Resource": lambda kind: rows[kind][0],
        "Booked": lambda kind: _amount(usage.booked, kind),
        "Releasing": lambda kind: _amount(usage.releasing, kind) or None,
        "Usable": lambda kind: rows[kind][1],
    }
    terminal.table(list(rows), columns, title="Resources")


def _amount(footprint: Footprint, kind: str) -> int:
    if kind in Footprint._fields:
        return footprint.amount(kind)
    return sum(amount for item, amount in footprint.items.items() if item[0] == kind)


def _show_named(node: Node, usage: Usage) -> None:
    columns: terminal.Columns[str] = {
        "Name": str,
        "Booked": lambda name: usage.booked.amount(("resource", name, "")),
        "Releasing": lambda name: usage.releasing.amount(("resource", name, "")) or None,
        "Capacity": lambda name: node.named[name],
    }
    terminal.table(list(node.named), columns, title="Named resources")
