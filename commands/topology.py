"""`steppe topology`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from ..structs import Domain, Topology
from ..structs.codec.nomad.api_queues import lacking_keys, topology_status_json
from ..structs.codec.nomad.nomad_json import write
from .common import lookup, options, store, terminal, words
from .common.outcome import Done
from .queue import files as queue_files

if TYPE_CHECKING:
    from ..control import Cluster
    from ..state.snapshot import Snapshot


@click.group("topology", commands=[queue_files.apply])
def command() -> None:
    """A topology groups nodes by their meta, such as in blocks of racks, to keep a job together."""


@command.command()
@click.argument("name", required=False)
@options.show_all
@options.as_json
def status(name: str | None, show_all: bool, as_json: bool) -> None:
    """List the topologies, or show one's domains with their ready nodes and free GPUs."""
    from ..control.operations.queue_status import topology_status

    with store.reading() as snapshot:
        if name is None:
            _list(snapshot.topologies(), terminal.limit(show_all), as_json)
            return
        found = lookup.topology(snapshot, name)
        domains, ready = topology_status(snapshot, found.name), int(snapshot.fleet.ready.sum())
    if as_json:
        terminal.show_json(topology_status_json(found, domains, ready))
    else:
        _show_detail(found, domains, ready, terminal.limit(show_all))


@command.command()
@click.argument("name")
@options.detach
def delete(name: str, detach: bool) -> None:
    """Delete a topology that no live job uses."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        cluster.delete_topology(lookup.topology(snapshot, name).name)
        yield Done(f'Topology "{name}" deleted')

    store.change(act, detach=detach)


def _list(topologies: Sequence[Topology], limit: int | None, as_json: bool) -> None:
    if as_json:
        terminal.show_json([write(each) for each in topologies])
    elif topologies:
        columns = {"Name": lambda each: each.name, "Levels": _levels}
        terminal.table(topologies, columns, limit=limit, more="--all shows them")
    else:
        terminal.say("No topologies; `steppe topology apply FILE` adds some.")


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
        terminal.table(domains, columns, limit=limit, more="--all shows them")
    if lacking := lacking_keys(topology, domains, ready):
        verb = "lacks" if lacking == 1 else "lack"
        terminal.say(f"\n{lacking:,} of {words.count(ready, 'ready node')} {verb} a level's key.")
    elif not ready:
        terminal.say("\nNo node is ready.")
