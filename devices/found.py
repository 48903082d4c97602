"""What a source finds, and the device groups of a node file that it makes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

log = logging.getLogger("steppe.devices")

Entry = dict[str, Any]
"""A node, or one of its device groups, as a node file has it."""


class Amount(NamedTuple):
    number: Decimal | int
    unit: str = ""

    def __str__(self) -> str:
        return f"{Decimal(self.number).normalize():f} {self.unit}".rstrip()


class Card(NamedTuple):
    vendor: str
    model: str
    id: str
    pci_address: str
    attributes: Mapping[str, Amount | str]
    files: Sequence[str] = ()
    mounts: Sequence[str] = ()
    fault: str = ""


def gpu_groups(cards: Iterable[Card]) -> list[Entry]:
    """A group for each model, in the order of their first cards."""
    models: dict[tuple[str, str], list[Card]] = {}
    for card in cards:
        models.setdefault((card.vendor, card.model), []).append(card)
    return [_group(each) for each in models.values()]


def _group(cards: Sequence[Card]) -> Entry:
    optional = {
        "attributes": _common_attributes(cards),
        "files": {each.id: list(each.files) for each in cards if each.files},
        "mounts": {each.id: list(each.mounts) for each in cards if each.mounts},
        "unhealthy": {each.id: each.fault for each in cards if each.fault},
    }
    return {
        "vendor": cards[0].vendor,
        "type": "gpu",
        "name": cards[0].model,
        "ids": [each.id for each in cards],
        **{key: value for key, value in optional.items() if value},
    }


def _common_attributes(cards: Sequence[Card]) -> dict[str, str]:
    """A job may get any of the cards, so the group promises only what the least of them has."""
    keys = [key for key in cards[0].attributes if all(key in each.attributes for each in cards)]
    return {key: str(min(each.attributes[key] for each in cards)) for key in keys}
