"""`steppe node`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import click

from ... import control
from ...structs import Conflict, Node
from ...structs.names import NodeStatusName
from ...structs.node import NodeStatus
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_nodes import booked_json, node_json
from ...structs.nomad.api_queues import reservation_json
from ...structs.settings import ALL_POOLS
from ...structs.syntax.duration import format_duration
from ..common import inputs, options, store, words
from ..common.outcome import Done
from ..common.terminal import Output
from . import device, discover, drain, views
from . import pool as node_pool


@click.group("node", commands=[device.command, discover.command, drain.command, node_pool.command])
def command() -> None:
    """A node is a machine that offers resources. NODE is its name, or the start of its ID."""


@command.command()
@inputs.files
@options.detach
def register(files: Sequence[str], detach: bool) -> None:
    """Add nodes from files, or update those that are known.

    A FILE is JSON or HCL, and "-" is standard input. What `steppe node status --json` or
    `nomad node status -json ID` prints gives simulated copies. The smallest is:

    \b
      [{"name": "n-{i}", "count": 3, "simulated": true,
        "cpu": 4000, "memory": 8192, "disk": 100000}]
    """
    from ...jobspec.nodes import read_node_file

    read = inputs.load_all(files, read_node_file)
    nodes = [node for each in read for node in each.nodes]
    copies = [node for each in read if each.are_copies for node in each.nodes]

    def act(cluster: control.Cluster) -> Iterator[Done]:
        _spare_originals(cluster, copies)
        since, stored = cluster.index, cluster.register_nodes(nodes)
        kinds = Counter(words.change(each, since, "new") for each in stored)
        counts = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
        names = words.some(each.name for each in stored)
        note = ". The copies are simulated, and hold none of their originals' work" * bool(copies)
        yield Done(f"Registered {words.count(len(stored), 'node')} ({counts}): {names}{note}")

    store.change(act, detach=detach, create=True)


def _spare_originals(cluster: control.Reader, copies: Sequence[Node]) -> None:
    """Refuse to put a copy in the place of a real node, whose work would then only seem to run."""
    names = {name for each in copies for name in (each.id, each.name)}
    for node in cluster.nodes() if copies else ():
        if not (node.simulated or names.isdisjoint([node.id, node.name])):
            advice = "register copies in a store of their own, with --db"
            raise Conflict(f'node "{node.name}" is a real node here; {advice}', "node", node.id)


@command.command()
@click.argument("node", required=False)
@options.status_filter(NodeStatus)
@click.option("--pool", metavar="NAME", help="List only the nodes in this pool.")
@click.option("--datacenter", metavar="NAME", help="List only the nodes in this datacenter.")
@options.output
@store.reading
def status(
    cluster: control.Reader,
    node: str | None,
    status: str | None,
    pool: str | None,
    datacenter: str | None,
    out: Output,
) -> None:
    """List the nodes, or show one with all that is booked on it."""
    if node is not None and (status or pool or datacenter):
        raise click.UsageError("--status, --pool and --datacenter narrow the list; leave out NODE.")
    if node is not None:
        show = partial(views.show_detail, cluster)
        out.show(cluster.lookup_node(node), partial(_status_json, cluster), show)
        return
    within = ALL_POOLS if pool is None else cluster.node_pool(pool).name
    nodes = [
        each
        for each in cluster.nodes()
        if status in (None, each.status)
        and datacenter in (None, each.datacenter)
        and within in (ALL_POOLS, each.pool)
    ]
    out.show_list(nodes, node_json, partial(views.show_table, cluster), "No nodes.")


def _status_json(cluster: control.Reader, node: Node) -> Json:
    booked = cluster.usage_by_node([node.id])[node.id].booked
    plain = node_json(node) | {"Booked": booked_json(node, booked)}
    held = views.reservations(cluster).get(node.id)
    return plain | ({"Reservation": reservation_json(held)} if held else {})


@command.command("set-status")
@click.argument("node")
@click.argument("status", type=click.Choice(["ready", "down", "disconnected"]))
@store.changing
def set_status(cluster: control.Cluster, node: str, status: NodeStatusName) -> Iterator[Done]:
    """Say that a node is ready, down or out of contact.

    Saying "ready" is also the heartbeat of a node that has a heartbeat_ttl.
    """
    found = cluster.lookup_node(node)
    after = cluster.set_node_status(found.id, status)
    text = f'Node "{found.name}" {_now(found.status is after.status)} {after.status}'
    if after.status is NodeStatus.INITIALIZING:
        text += ", and is ready once `steppe alloc report` has told of its unknown allocations"
    if status == "ready" and after.heartbeat_ttl:
        text += f"; its next heartbeat is due within {format_duration(after.heartbeat_ttl)}"
    yield Done(text, node_id=after.id)


@command.command()
@click.argument("node")
@click.option("--enable", is_flag=True, help="It may be given new work.")
@click.option("--disable", is_flag=True, help="It keeps its work, and is given no more.")
@store.changing
def eligibility(cluster: control.Cluster, node: str, enable: bool, disable: bool) -> Iterator[Done]:
    """Open or close nodes to new work.

    NODE may be a pattern of names, such as 'gpu-*'.
    """
    if enable == disable:
        raise click.UsageError("Give either --enable or --disable.")
    nodes = cluster.match_nodes([node])
    store.together([partial(cluster.set_node_eligibility, each.id, enable) for each in nodes])
    state = "eligible" if enable else "ineligible"
    for found in nodes:
        text = f'Node "{found.name}" {_now(found.eligible == enable)} {state} for new work'
        if found.window:
            text += ", which ends its window" if enable else ", and now stays so after its window"
        yield Done(text)


@command.command()
@click.argument("node")
@store.changing
def purge(cluster: control.Cluster, node: str) -> Iterator[Done]:
    """Forget a node. Its allocations are lost, and replaced."""
    found = cluster.lookup_node(node)
    cluster.purge_node(found.id)
    yield Done(f'Node "{found.name}" purged')


def _now(already: bool) -> str:
    return "was already" if already else "is now"
