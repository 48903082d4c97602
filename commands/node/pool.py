"""`steppe node pool`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import click

from ... import control
from ...control.values import maybe
from ...structs.nomad.api_settings import node_pool_json
from ...structs.settings import ALL_POOLS, NodePool
from ..common import inputs, options, store, terminal, words
from ..common.outcome import Done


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

    def act(cluster: control.Cluster) -> Iterator[Done]:
        known = maybe(cluster.node_pool, pool.name)
        cluster.apply_node_pool(pool)
        yield Done(f'Node pool "{pool.name}" {"updated" if known else "created"}')

    store.change(act, detach=detach, create=True)


@command.command("list")
@options.as_json
@store.reading
def list_pools(cluster: control.Reader, as_json: bool) -> None:
    """List the pools."""
    pools = cluster.node_pools()
    if as_json:
        terminal.show_json([node_pool_json(each) for each in pools])
    else:
        terminal.table(pools, _columns(cluster))


@command.command()
@click.argument("name")
@options.as_json
@store.reading
def info(cluster: control.Reader, name: str, as_json: bool) -> None:
    """Show a pool."""
    pool = cluster.node_pool(name)
    if as_json:
        terminal.show_json(node_pool_json(pool))
    else:
        facts = {label: read(pool) for label, read in _columns(cluster).items()}
        terminal.pairs(facts | {"Meta": words.settings(pool.meta)})


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a pool that no node or live job uses."""
    cluster.delete_node_pool(name)
    yield Done(f'Node pool "{name}" deleted')


def _columns(cluster: control.Reader) -> terminal.Columns[NodePool]:
    sizes = Counter(each.pool for each in cluster.nodes())
    sizes[ALL_POOLS] = sizes.total()
    return {
        "Name": lambda pool: pool.name,
        "Nodes": lambda pool: sizes[pool.name],
        "Algorithm": lambda pool: pool.algorithm,
        "Memory oversubscription": lambda pool: pool.memory_oversubscription,
        "Description": lambda pool: pool.description,
    }
