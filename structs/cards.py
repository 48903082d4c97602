"""What an ask books on one card. Amounts are for each card, and never pool."""

from typing import NamedTuple

from .job import DeviceRequest
from .node import DeviceGroup

WHOLE_DEVICE = 1000
"""A card is booked in thousandths, called millicores."""


class Share(NamedTuple):
    millicores: int = WHOLE_DEVICE
    memory: int = 0
    """In MiB; 0 on a card that does not say how much it has."""
    tiles: int = 0


WHOLE = Share()


def card_share(group: DeviceGroup, request: DeviceRequest) -> Share | None:
    """None if the group's cards are too small for it."""
    memory, tiles = request.memory or 0, request.tiles or 0
    if memory > group.memory or tiles > group.tiles:
        return None
    millicores = request.millicores or WHOLE_DEVICE // (group.shares or 1)
    if (memory or tiles) and not request.millicores:
        parts = (WHOLE_DEVICE * memory // (group.memory or 1), WHOLE_DEVICE * tiles // group.tiles)
        millicores = max(1, *parts)
    if millicores == WHOLE_DEVICE and not (memory or tiles):
        return WHOLE
    return Share(millicores, memory or group.memory * millicores // WHOLE_DEVICE, tiles)
