"""Queues against their shares: a table for each resource that a pool's queues divide."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..structs import UNLIMITED, QueueStatus, ResourceStatus
from . import words

MOST_QUEUES = 60
"""In one table."""


class QueueBar(NamedTuple):
    """One queue's figures for one resource."""

    name: str
    depth: int
    figures: ResourceStatus
    quota: int | None
    limit: int | None
    """These two are None if they are unlimited."""


class Division(NamedTuple):
    """How one resource of one pool is divided."""

    pool: str
    resource: str
    capacity: int
    scale: int
    """What the full length of a bar stands for."""
    shares: Sequence[QueueBar]
    more: int

    def along(self, amount: int) -> str:
        return f"{min(amount / self.scale, 1):.2%}"


def divisions(statuses: Sequence[QueueStatus]) -> Iterator[Division]:
    """Yield one for each resource that a pool's queues govern, or else for its main one."""
    for pool, of_pool in groupby(statuses, lambda each: each.node_pool):
        own = list(of_pool)
        governed = [r for r in words.RESOURCES if any(getattr(each.queue, r) for each in own)]
        for resource in governed or ["gpu" if own[0].resources["gpu"].capacity else "cpu"]:
            yield _division(pool, resource, [_share(each, resource) for each in own])


def _share(status: QueueStatus, resource: str) -> QueueBar:
    figures = status.resources[resource]
    quota, limit = (None if n == UNLIMITED else n for n in (figures.quota, figures.limit))
    return QueueBar(status.queue.name, status.depth, figures, quota, limit)


def _division(pool: str, resource: str, shares: Sequence[QueueBar]) -> Division:
    """Keep the queues that want most. A parent wants at least what its child does."""
    wanting = sorted(shares, key=lambda each: (-each.figures.demand, each.depth))
    kept = {each.name for each in wanting[:MOST_QUEUES]}
    shown = [each for each in shares if each.name in kept]
    capacity = shares[0].figures.capacity
    asked = max(max(s.figures.demand, s.quota or 0, s.limit or 0) for s in shown)
    # A backlog of many times the pool would leave what is held too small to see.
    scale = max(min(asked, capacity or asked), *(each.figures.held for each in shown), 1)
    return Division(pool, resource, capacity, scale, shown, len(shares) - len(shown))
