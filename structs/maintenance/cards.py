"""Cards that an operator has disabled. A card's *key* is `vendor/type/ID`, unique on its node."""

from collections.abc import Mapping

import attrs

from ..errors import NotFound, brief
from ..node import DISABLED, CardMark, DeviceInstance, Node
from ..resources import Footprint

_KEPT = (
    *("id", "status", "eligible", "drain", "last_drain", "windows"),
    *("create_index", "modify_index"),
)


def cards_of(node: Node) -> dict[str, DeviceInstance]:
    """List a node's cards by key."""
    return {group.kind + card.id: card for group in node.devices for card in group.instances}


def cards_in(footprint: Footprint) -> list[str]:
    """List the keys of the cards that a footprint holds."""
    held = ((key, card) for kind, key, card in footprint.items if kind == "device")
    return ["/".join([*key.split("/")[:2], card]) for key, card in held]


def card_id(key: str) -> str:
    """Take a card's ID from its key."""
    return key.split("/", 2)[-1]


def find_card(node: Node, typed: str) -> str:
    """Give the key of the card that has some key, ID or PCI address, or whose ID starts so.

    One that is disabled is found even while it is missing from the node.
    """
    cards = cards_of(node)
    keys = [*{**cards, **node.disabled}]
    found = (
        [key for key in keys if typed in (key, card_id(key))]
        or [key for key, card in cards.items() if card.pci_address == typed.lower()]
        or [key for key in keys if card_id(key).startswith(typed)]
    )
    if typed and len(found) == 1:
        return found[0]
    if typed and found:
        problem = f'has {len(found)} cards that "{brief(typed)}" may mean: {", ".join(found[:16])}'
    else:
        listed = ", ".join(map(card_id, keys[:16])) + ", ..." * bool(keys[16:])
        problem = f'has no card "{brief(typed)}"; it has {listed or "none"}'
    raise NotFound(f'node "{node.name}" {problem}', "device", typed)


def marked(node: Node, marks: Mapping[str, CardMark]) -> Node:
    """Disable some cards of an `unmarked` node. Each mark keeps what the node said of its card."""
    marks, changed = dict(marks), {}
    for key, card in cards_of(node).items() if marks else ():
        if mark := marks.get(key):
            marks[key] = attrs.evolve(mark, fault=None if card.healthy else card.reason)
            reason = f"{DISABLED}: {mark.message}" if mark.message else DISABLED
            changed[key] = attrs.evolve(card, healthy=False, reason=reason)
    return _with_cards(node, changed, marks) if marks else node


def unmarked(node: Node) -> Node:
    """Give a node as it describes itself, with no card disabled."""
    changed = {
        key: attrs.evolve(card, healthy=mark.fault is None, reason=mark.fault or "")
        for key, card in (cards_of(node).items() if node.disabled else ())
        if (mark := node.disabled.get(key)) and card.disabled
    }
    return _with_cards(node, changed, {}) if node.disabled else node


def _with_cards(
    node: Node, cards: Mapping[str, DeviceInstance], marks: Mapping[str, CardMark]
) -> Node:
    devices = [
        attrs.evolve(group, instances=[cards.get(group.kind + c.id, c) for c in group.instances])
        for group in node.devices
    ]
    return attrs.evolve(node, devices=devices, disabled=marks)


def registered_again(known: Node, node: Node) -> Node:
    """Give what is stored when a known node is registered anew. What operators have set stays."""
    kept = {name: getattr(known, name) for name in _KEPT}
    return marked(attrs.evolve(unmarked(node), **kept), known.disabled)
