"""Which cards suit an ask and have room for it, for the whole fleet at once."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...state.columns.fleet import Fleet, Floats, Ints, Mask, per_hardware
from ...state.columns.table import Load
from ...structs import DeviceRequest
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import spare_memory
from .devices import NEARLY, reads_ids, suits


class CardLimits(NamedTuple):
    """The most that may be booked on each of the fleet's cards, if a request is to fit."""

    millicores: NDArray[np.int32]
    """-1 unless the card is healthy, matches and is large enough beside its `used_memory`."""
    memory: Ints


def is_simple(request: DeviceRequest) -> bool:
    """Whether the count of cards with room says all: no card is named, and none preferred."""
    return request.count > 0 and not (request.affinities or reads_ids(request))


@per_hardware
def limits_of(fleet: Fleet, request: DeviceRequest) -> CardLimits:
    """Work out each card's limits, for a request that does not read the cards' IDs."""
    groups, millicores, memory = fleet.cards.groups, [], []
    for group in groups.values:
        share = suits(group, request)
        millicores.append(WHOLE_DEVICE - share.millicores if share else -1)
        memory.append(spare_memory(group, share) if share else 0)
    by_card = np.array(millicores, np.int32).take(groups.codes)
    by_card[~fleet.cards.healthy] = -1
    spare = np.array(memory, np.int64).take(groups.codes)
    if fleet.cards.used_outside is not None:
        spare -= fleet.cards.used_outside
        by_card[spare < 0] = -1
    return CardLimits(by_card, spare)


@per_hardware
def _sizes(fleet: Fleet) -> Ints:
    """Each card's most holders and tiles."""
    groups = fleet.cards.groups
    sizes = [(g.shares or WHOLE_DEVICE, g.tiles) for g in groups.values]
    return np.array(sizes, np.int64).reshape(-1, 2)[groups.codes].T.copy()


def with_room(fleet: Fleet, load: Load, request: DeviceRequest) -> Mask:
    """Find the cards that suit a request and have room, as `devices.has_room` would."""
    limits, used = limits_of(fleet, request), load.cards
    fits = used.millicores <= limits.millicores
    if "memory" in load.touched:
        fits &= used.memory <= limits.memory
    if fleet.cards.limits_shares:
        fits &= used.holders < _sizes(fleet)[0]
    if not request.tiles:
        return fits & (used.tile_holders == 0) if "tile_holders" in load.touched else fits
    fits &= used.tile_holders == used.holders
    return fits & (np.bitwise_count(used.tiles) + request.tiles <= _sizes(fleet)[1])


def most_with_room(fleet: Fleet, fits: Mask) -> Ints:
    """Count on each node the most of these cards that are of one vendor."""
    cards = fleet.cards
    vendors = cards.by_vendor
    if len(vendors) < 2:
        return cards.by_node(fits)
    return reduce(np.maximum, [cards.by_node(fits & own) for own in vendors])


def shortfall_if_idle(fleet: Fleet, request: DeviceRequest) -> Floats:
    """Work out what each node would be short of, were none of its cards in use."""
    suiting = most_with_room(fleet, limits_of(fleet, request).millicores >= 0)
    return np.maximum(0, 1 - suiting / request.count)


def shortfall(fleet: Fleet, load: Load, request: DeviceRequest) -> Floats:
    """Work out what `devices.pick_devices` would be short of on each node: 0 where it fits."""
    limit, used = limits_of(fleet, request).millicores, load.cards.millicores
    fits, nearly = with_room(fleet, load, request), np.zeros(len(fleet))
    partly = np.flatnonzero((limit >= 0) & ~fits & (used < WHOLE_DEVICE))
    parts = (WHOLE_DEVICE - used[partly]) / (WHOLE_DEVICE - limit[partly])
    np.maximum.at(nearly, fleet.cards.row[partly], np.minimum(parts, NEARLY))
    return np.maximum(0, 1 - (most_with_room(fleet, fits) + nearly) / request.count)
