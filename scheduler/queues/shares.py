"""Dividing a total among sibling queues, by their quotas, demand, weights and past use."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from ...structs import UNLIMITED
from ...structs.resources import UNITS
from .accounts import Account, Bounds


class Bid(NamedTuple):
    """One queue's terms and demand for one resource."""

    quota: int
    demand: int
    weight: int = 1
    priority: int = 100
    use: float = 0.0
    """The part of the pool that the queue has held of late."""


def divide(total: int, bids: Sequence[Bid], k: float = 0.0) -> list[int]:
    """Work out each share. The bids come oldest first, and `k` is how much their use counts."""
    shares = [min(total if bid.quota == UNLIMITED else bid.quota, bid.demand) for bid in bids]
    spare = total - sum(shares)
    hungry = [at for at, bid in enumerate(bids) if bid.weight and shares[at] < bid.demand]
    for priority in sorted({bids[at].priority for at in hungry}, reverse=True):
        if spare <= 0:
            break
        equals = [at for at in hungry if bids[at].priority == priority]
        spare = _share_out(spare, equals, bids, shares, k)
    return shares


def _share_out(
    spare: int, hungry: list[int], bids: Sequence[Bid], shares: list[int], k: float
) -> int:
    """Add to the shares of the queues of one priority, and return what is left."""
    while hungry and spare:
        weights = _weights([bids[at] for at in hungry], k)
        whole = sum(weights)
        offers = {at: divmod(spare * w, whole) for at, w in zip(hungry, weights, strict=True)}
        if sated := {at for at in hungry if offers[at][0] >= bids[at].demand - shares[at]}:
            for at in sated:
                spare -= bids[at].demand - shares[at]
                shares[at] = bids[at].demand
            hungry = [at for at in hungry if at not in sated]
            continue
        crumbs = spare - sum(int(offer) for offer, _ in offers.values())
        for rank, at in enumerate(sorted(hungry, key=lambda at: -offers[at][1])):
            shares[at] += int(offers[at][0]) + (rank < crumbs)
        return 0
    return spare


def _weights(bids: Sequence[Bid], k: float) -> Sequence[Fraction | int]:
    plain = [bid.weight for bid in bids]
    if not k or len(bids) < 2:
        return plain
    parts = [Fraction(weight, sum(plain)) for weight in plain]
    pairs = zip(parts, bids, strict=True)
    adjusted = [max(0, n + Fraction(k) * (n - Fraction(bid.use))) for n, bid in pairs]
    return adjusted if any(adjusted) else plain


def divide_among(siblings: Sequence[Account], total: Bounds, k: float) -> None:
    """Set the shares of siblings whose demand is known."""
    columns, terms = [], [(each, each.queue.allotments) for each in siblings]
    for at, unit in enumerate(UNITS):
        bids = [
            Bid(own[at].quota, each.demand[at], own[at].weight, each.queue.priority, each.use[at])
            for each, own in terms
        ]
        columns.append([share * unit for share in divide(int(total[at]) // unit, bids, k)])
    for account, share in zip(siblings, zip(*columns, strict=True), strict=True):
        account.share = share
        account.entitlement = [*map(min, map(max, account.quota, share), account.limit)]
