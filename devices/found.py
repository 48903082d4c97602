"""What a source finds, and the device groups of a node file that it makes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from ..structs import SteppeError
from ..structs.node import PCI_ADDRESS

log = logging.getLogger("steppe.devices")

Entry = dict[str, Any]
"""A node, or one of its device groups, as a node file has it."""


class DiscoveryError(SteppeError):
    """The machine may have cards, but they cannot be listed."""


class Amount(NamedTuple):
    """A number with its unit."""

    number: Decimal | int
    unit: str = ""

    def __str__(self) -> str:
        return f"{Decimal(self.number).normalize():f} {self.unit}".rstrip()


class Card(NamedTuple):
    """One card, as its vendor's tools describe it."""

    vendor: str
    model: str
    id: str
    pci_address: str
    attributes: Mapping[str, Amount | str]
    files: Sequence[str] = ()
    mounts: Sequence[str] = ()
    fault: str = ""


def gpu_groups(cards: Iterable[Card], memory: int | None) -> list[Entry]:
    """Make a device group for each model, in the order of their first cards.

    `memory` is in MiB, for a model whose cards do not tell their own.
    """
    models: dict[tuple[str, str], list[Card]] = {}
    for card in cards:
        models.setdefault((card.vendor, card.model), []).append(card)
    return [_group(_with_known_memory(each), memory) for each in models.values()]


def _with_known_memory(cards: Sequence[Card]) -> Sequence[Card]:
    """Fail each card that does not tell its memory, if a sound one of its model does."""
    if not any("memory" in each.attributes for each in cards if not each.fault):
        return cards
    why = "it does not tell its memory, as the others of its model do"
    return [c if c.fault or "memory" in c.attributes else c._replace(fault=why) for c in cards]


def _group(cards: Sequence[Card], memory: int | None) -> Entry:
    stated = {"memory": f"{memory} MiB"} if memory else {}
    addressed = (each for each in cards if PCI_ADDRESS.fullmatch(each.pci_address))
    optional = {
        "attributes": stated | _least_attributes(cards),
        "pci_addresses": {each.id: each.pci_address for each in addressed},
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


def _least_attributes(cards: Sequence[Card]) -> dict[str, str]:
    """A job may get any sound card, so the group promises only the least of those."""
    told = [each.attributes for each in cards if not each.fault] or [c.attributes for c in cards]
    keys = dict.fromkeys(key for each in told for key in each)
    return {key: str(min(each[key] for each in told if key in each)) for key in keys}
