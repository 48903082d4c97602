"""`steppe node device`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ... import control
from ...structs import Node
from ...structs.maintenance.cards import card_id, cards_in, cards_of, find_card
from ..common import store, words
from ..common.outcome import Done


@click.group("device")
def command() -> None:
    """Take one card out of service. CARD is its ID, the start of that, or its PCI address."""


@command.command()
@click.argument("node")
@click.argument("card")
@click.option("-m", "--message", metavar="TEXT", default="", help="Record why.")
@click.option("--evict", is_flag=True, help="Stop the allocations that hold it, and replace them.")
@store.changing
def disable(
    cluster: control.Cluster, node: str, card: str, message: str, evict: bool
) -> Iterator[Done]:
    """Hand out a card no more. Registering its node again does not undo that."""
    key = find_card(found := cluster.lookup_node(node), card)
    is_held = key in cards_in(cluster.usage_by_node([found.id])[found.id].booked)
    cluster.disable_device(found.id, key, message=message, evict=evict)
    text = f"{_name(found, key)} {'was already' if key in found.disabled else 'is now'} disabled"
    if is_held and not evict:
        again = words.command("node", "device", "disable", found.name, card, "--evict")
        text += f". The work that holds it runs on; {again} moves that"
    yield Done(text)


@command.command()
@click.argument("node")
@click.argument("card")
@store.changing
def enable(cluster: control.Cluster, node: str, card: str) -> Iterator[Done]:
    """Hand out a disabled card again."""
    key = find_card(found := cluster.lookup_node(node), card)
    after = cards_of(cluster.enable_device(found.id, key)).get(key)
    text = (
        f"{_name(found, key)} {'is now enabled' if key in found.disabled else 'was not disabled'}"
    )
    if after is None:
        text += ", but is missing from the node"
    elif not after.healthy:
        text += f", but its node calls it unhealthy ({after.reason or 'no reason is given'})"
    yield Done(text)


def _name(node: Node, key: str) -> str:
    return f'Card "{card_id(key)}" of node "{node.name}"'
