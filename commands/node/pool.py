"""`steppe node pool`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ...structs import NodePool
from ...structs.codec.nomad.api_settings import node_pool_json
from ...structs.settings import ALL_POOLS
from ..common import inputs, lookup, options, store, terminal, words
from ..common.outcome import Done

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot


@click.group("pool")
def command() -> None:
    """Divide the nodes into pools, which jobs choose among."""


@command.command()
@click.argument("file", type=click.Path(readable=False))
@options.detach
def apply(file: str, detach: bool) -> None:
    """Create or replace a pool from a file."""
    from ...jobspec import load_node_pool

    (pool,) = inputs.load_all([file], load_node_pool)

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        known = snapshot.find_setting(NodePool, pool.name)
        cluster.apply_node_pool(pool)
        yield Done(f'Node pool "{pool.name}" {"updated" if known else "created"}')

    store.change(act, detach=detach, create=True)


@command.command("list")
@options.as_json
def list_pools(as_json: bool) -> None:
    """List the pools."""
    with store.reading() as snapshot:
        pools = snapshot.node_pools()
        if as_json:
            terminal.show_json([node_pool_json(each) for each in pools])
        else:
            terminal.table(pools, _columns(snapshot))


@command.command()
@click.argument("name")
@options.as_json
def info(name: str, as_json: bool) -> None:
    """Show a pool."""
    with store.reading() as snapshot:
        pool = lookup.node_pool(snapshot, name)
        if as_json:
            terminal.show_json(node_pool_json(pool))
        else:
            facts = {label: read(pool) for label, read in _columns(snapshot).items()}
            terminal.pairs(facts | {"Meta": words.settings(pool.meta)})


@command.command()
@click.argument("name")
@options.detach
def delete(name: str, detach: bool) -> None:
    """Delete a pool that no node or live job uses."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        cluster.delete_node_pool(lookup.node_pool(snapshot, name).name)
        yield Done(f'Node pool "{name}" deleted')

    store.change(act, detach=detach)


def _columns(snapshot: Snapshot) -> terminal.Columns[NodePool]:
    sizes = Counter(each.pool for each in snapshot.nodes())
    sizes[ALL_POOLS] = sizes.total()
    return {
        "Name": lambda pool: pool.name,
        "Nodes": lambda pool: sizes[pool.name],
        "Algorithm": lambda pool: pool.algorithm,
        "Memory oversubscription": lambda pool: pool.memory_oversubscription,
        "Description": lambda pool: pool.description,
    }
