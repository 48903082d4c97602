"""`steppe topology`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from .. import control
from ..structs import Topology
from ..structs.codec.nomad_json import write
from ..structs.nomad.api_queues import lacking_keys, topology_status_json
from ..structs.topology import Domain
from .common import options, store, terminal, words
from .common.outcome import Done
from .common.terminal import Output
from .queue.verbs import apply


@click.group("topology", commands=[apply])
def command() -> None:
    """A topology groups nodes by their meta, such as in blocks of racks, to keep a job together."""


@command.command()
@click.argument("name", required=False)
@options.output
def status(name: str | None, out: Output) -> None:
    """List the topologies, or show one's domains with their ready nodes and free GPUs."""
    with store.opened() as cluster, store.viewing(cluster) as view:
        if name is None:
            nothing = "No topologies; `steppe topology apply FILE` adds some."
            out.show_list(view.topologies(), write, _show_table, nothing)
            return
        found, domains = view.topology(name), view.topology_status(name)
        ready = sum(each.ready for each in view.nodes())
    if out.as_json:
        terminal.show_json(topology_status_json(found, domains, ready))
    else:
        _show_detail(found, domains, ready, out.limit)


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a topology that no live job uses."""
    cluster.delete_topology(name)
    yield Done(f'Topology "{name}" deleted')


def _show_table(topologies: Sequence[Topology], limit: int | None) -> None:
    terminal.table(topologies, {"Name": lambda each: each.name, "Levels": _levels}, limit)


def _levels(topology: Topology) -> str:
    return " > ".join(f"{each.name} (meta {each.meta})" for each in topology.levels)


def _show_detail(
    topology: Topology, domains: Sequence[Domain], ready: int, limit: int | None
) -> None:
    terminal.pairs({"Name": topology.name, "Levels": _levels(topology)})
    columns: terminal.Columns[Domain] = {
        "Domain": lambda each: "  " * (len(each.path) - 1) + each.path[-1],
        "Level": lambda each: each.level,
        "Nodes": lambda each: each.nodes,
        "GPUs": lambda each: each.gpus,
        "Free GPUs": lambda each: each.free_gpus,
    }
    if domains:
        terminal.say()
        terminal.table(domains, columns, limit)
    if lacking := lacking_keys(topology, domains, ready):
        verb = "lacks" if lacking == 1 else "lack"
        terminal.say(f"\n{lacking:,} of {words.count(ready, 'ready node')} {verb} a level's key.")
    elif not ready:
        terminal.say("\nNo node is ready.")
