"""Choosing victims on shared cards. Parts that are freed on different cards never add up."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...state.tables.rows import AllocRow
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import CARD_MEMORY
from ..resources.devices import Offer, free_in, has_room
from ..resources.items import Taken

Cost = Callable[[Sequence[AllocRow]], tuple[int, ...]]


def shift(taken: Taken, rows: Iterable[AllocRow], sign: int) -> None:
    """Add what some allocations hold to what is taken, or with `sign` -1, take it away."""
    for row in rows:
        for item, amount in row.footprint.items.items():
            taken.add(item, sign * amount)


def needed_of(
    victims: Sequence[AllocRow], taken: Taken, enough: Callable[[Sequence[AllocRow]], bool]
) -> list[AllocRow]:
    """Spare, most important first, each that the others make needless.

    `taken` is without all of `victims`, and ends up without those returned.
    """
    needed = list(victims)
    for row in sorted(victims, key=lambda each: each.job.priority)[::-1]:
        others = [each for each in needed if each is not row]
        shift(taken, [row], 1)
        if enough(others):
            needed = others
        else:
            shift(taken, [row], -1)
    return needed


def shared_device_victims(
    source: list[Offer], count: int, taken: Taken, candidates: Sequence[AllocRow], cost: Cost
) -> list[AllocRow]:
    """Clear the cheapest card until enough have room, or no more can. It uses up `taken`."""
    cards = {("device", o.group.key, card): (o, card) for o in source for card in o.ids}
    holders = {item: [r for r in candidates if item in r.footprint.items] for item in cards}
    ways = {item: _clearing(*cards[item], holders[item], taken) for item in cards}
    chosen: list[AllocRow] = []
    while len(free_in(source, taken)) < count and any(ways.values()):
        best = min(filter(None, ways.values()), key=cost)
        shift(taken, best, -1)
        chosen += best
        for item in {item for row in best for item in row.footprint.items} & cards.keys():
            holders[item] = [row for row in holders[item] if row not in best]
            ways[item] = _clearing(*cards[item], holders[item], taken)
    return chosen


def _clearing(offer: Offer, card: str, holders: list[AllocRow], taken: Taken) -> list[AllocRow]:
    """The victims that make room on a card; none if it has room, or if none would do."""
    is_clear = partial(has_room, offer, card, taken)
    relief, gone = _relief(offer, card, taken), []
    for row in sorted(holders, key=lambda each: (each.job.priority, -relief(each))):
        if is_clear():
            break
        shift(taken, [row], -1)
        gone.append(row)
    cleared = is_clear()
    if cleared:
        gone = needed_of(gone, taken, lambda _: is_clear())
    shift(taken, gone, 1)
    return gone if cleared else []


def _relief(offer: Offer, card: str, taken: Taken) -> Callable[[AllocRow], float]:
    """How much of what the card is short of an allocation holds."""
    at, share = (offer.group.key, card), offer.share
    short = {
        ("device", *at): taken["device", *at] + share.millicores - WHOLE_DEVICE,
        (CARD_MEMORY, *at): taken[CARD_MEMORY, *at] + share.memory - offer.group.memory,
    }
    return lambda row: sum(min(1, row.footprint.amount(i) / n) for i, n in short.items() if n > 0)
