"""The mask by which Level Zero shows a task its tiles of Intel cards."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf

import attrs

from ..structs.node import DeviceInstance

KIND = "intel/gpu/"
_INTEGRATED = "0000:00:02."
"""Where an integrated GPU and its virtual functions are, on every Intel processor."""
_NO_DEVICE = "9999"
"""An empty mask hides nothing, and an entry past the last device is passed over."""


@attrs.define
class Seen:
    """A card whose device files the task can open."""

    card: DeviceInstance
    tile_count: int
    tiles: set[int] = attrs.Factory(set)
    """Those that the task holds, if it asked for tiles."""
    watched: bool = False
    """The task sees it through a monitoring resource, and holds none of it."""


def environment(cards: Sequence[Seen], own_env: Mapping[str, str]) -> dict[str, str]:
    """The mask, unless the task may use all of every card that it sees."""
    if not cards:
        return {"ZE_AFFINITY_MASK": _NO_DEVICE}
    if not any(each.tiles and each.tile_count > 1 for each in cards):
        return {}
    by_address_alone = own_env.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") == "1"
    cards = sorted(cards, key=lambda each: _rank(each.card, by_address_alone))
    composite = own_env.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    return {"ZE_AFFINITY_MASK": ",".join((_composite_mask if composite else _flat_mask)(cards))}


def _rank(card: DeviceInstance, by_address_alone: bool) -> tuple[bool, list[int], float]:
    """Discrete cards come first, each kind by PCI address. With no address, the number tells."""
    is_last = card.pci_address.startswith(_INTEGRATED) and not by_address_alone
    address = [int(each, 16) for each in re.findall("[0-9a-f]+", card.pci_address)]
    number = re.search("[0-9]{1,9}$", card.id)
    return is_last, address, int(number[0]) if number else inf


def _flat_mask(cards: Sequence[Seen]) -> Iterable[str]:
    """A mask hides what it does not name, so it names all of a card that is not held by tiles."""
    first = 0
    for each in cards:
        if not each.watched:
            yield from (str(first + tile) for tile in sorted(each.tiles or range(each.tile_count)))
        first += each.tile_count


def _composite_mask(cards: Sequence[Seen]) -> Iterable[str]:
    for number, each in enumerate(cards):
        if each.tiles and each.tile_count > 1:
            yield from (f"{number}.{tile}" for tile in sorted(each.tiles))
        elif not each.watched:
            yield str(number)
