"""Which cards suit an ask and have room for it, for the whole fleet at once."""

from typing import NamedTuple

import numpy as np

from ..state.fleet import Column, Fleet, Floats, Ints, Mask
from ..state.table import Load
from ..structs import DeviceRequest
from ..structs.cards import WHOLE, WHOLE_DEVICE
from .devices import NEARLY, reads_ids, suits


class Terms(NamedTuple):
    """By position among the fleet's cards."""

    suited: Mask
    """Healthy, matching and large enough."""
    millicores: Ints
    """What the ask would book, like `memory`."""
    memory: Ints


def is_simple(request: DeviceRequest) -> bool:
    """Whether the count of cards with room says all: no card is named, and none preferred."""
    return request.count > 0 and not (request.affinities or reads_ids(request))


def terms_of(fleet: Fleet, request: DeviceRequest) -> Terms:
    """For a request that does not read the cards' IDs."""

    def judge() -> Terms:
        groups = fleet.cards.groups
        shares = [suits(group, request) for group in groups.values]
        amounts = np.array([(each or WHOLE)[:2] for each in shares], np.int64).reshape(-1, 2)
        matching = np.array([each is not None for each in shares], bool)[groups.codes]
        return Terms(matching & fleet.cards.healthy, *amounts[groups.codes].T.copy())

    return fleet.remember(("card terms", request), judge)


def _sizes(fleet: Fleet) -> Ints:
    """Each card's memory, most holders and tiles."""

    def measure() -> Ints:
        groups = fleet.cards.groups
        sizes = [(g.memory, g.shares or WHOLE_DEVICE, g.tiles) for g in groups.values]
        return np.array(sizes, np.int64).reshape(-1, 3)[groups.codes].T.copy()

    return fleet.remember("card sizes", measure)


def with_room(fleet: Fleet, load: Load, request: DeviceRequest) -> Mask:
    """`devices.has_room`, of every card that suits."""
    terms, tiles = terms_of(fleet, request), request.tiles or 0
    fits = terms.suited & (load.cards + terms.millicores <= WHOLE_DEVICE)
    memory, holders, tile_holders, tiles_taken = load.sharing
    has_memory, most_holders, has_tiles = _sizes(fleet)
    fits &= (holders < most_holders) & (memory + terms.memory <= has_memory)
    if tiles:
        return (
            fits & (tile_holders == holders) & (np.bitwise_count(tiles_taken) + tiles <= has_tiles)
        )
    return fits & (tile_holders == 0)


def shortfall(fleet: Fleet, load: Load, request: DeviceRequest) -> Floats:
    """For each node, what `devices.pick_devices` would be short of: 0 where the request fits."""
    cards, terms, fits = fleet.cards, terms_of(fleet, request), with_room(fleet, load, request)
    vendors = fleet.remember("card vendors", lambda: _vendor_masks(cards.groups))
    counts = [np.bincount(cards.row[fits & own], minlength=len(fleet)) for own in vendors]
    most, nearly = np.max([np.zeros(len(fleet)), *counts], axis=0), np.zeros(len(fleet))
    partly = np.flatnonzero(terms.suited & ~fits & (load.cards < WHOLE_DEVICE))
    parts = (WHOLE_DEVICE - load.cards[partly]) / terms.millicores[partly]
    np.maximum.at(nearly, cards.row[partly], np.minimum(parts, NEARLY))
    return np.maximum(0, 1 - (most + nearly) / request.count)


def _vendor_masks(groups: Column) -> list[Mask]:
    names = {group.vendor for group in groups.values}
    return [groups.where(lambda group, name=name: group.vendor == name) for name in names]
