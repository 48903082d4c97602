"""Queues against their shares: a table for each resource that a pool's queues divide."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import attrs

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
    """What its queues divide."""
    unqueued: int
    """What jobs with no queue hold beside that."""
    scale: int
    """What the full length of a bar stands for."""
    shares: Sequence[QueueBar]
    more: int
    model: str = ""
    """The model of GPU, if it is about one. A model has quotas and limits, but no shares."""

    def along(self, amount: int) -> str:
        return f"{min(amount / self.scale, 1):.2%}"


def divisions(statuses: Sequence[QueueStatus]) -> Iterator[Division]:
    """Yield one for each resource that a pool's queues govern, or its main one, and each model."""
    for pool, of_pool in groupby(statuses, lambda each: each.node_pool):
        own = list(of_pool)
        for resource in shown_resources(own):
            yield _division(pool, resource, [_share(each, resource) for each in own])
        for model in own[0].gpu_models:
            bars = [_share(_of_model(each, model), "gpu") for each in own]
            yield _division(pool, "gpu", bars)._replace(model=model)


def _of_model(status: QueueStatus, model: str) -> QueueStatus:
    """Put a model's figures in the place of those of all GPUs."""
    own = status.gpu_models[model]
    figures = ResourceStatus(**attrs.asdict(own), weight=0, demand=own.held, share=own.held)
    return attrs.evolve(status, resources={"gpu": figures})


def shown_resources(statuses: Sequence[QueueStatus]) -> list[str]:
    """Name the resources that some queues of one pool govern, or else the pool's main one."""
    governed = [r for r in words.RESOURCES if any(getattr(each.queue, r) for each in statuses)]
    figures = statuses[0].resources["gpu"]
    return governed or ["gpu" if figures.capacity or figures.unqueued else "cpu"]


def _share(status: QueueStatus, resource: str) -> QueueBar:
    figures = status.resources[resource]
    quota, limit = (None if n == UNLIMITED else n for n in (figures.quota, figures.limit))
    return QueueBar(status.queue.name, status.depth, figures, quota, limit)


def _division(pool: str, resource: str, shares: Sequence[QueueBar]) -> Division:
    """Keep the queues that want most. A parent wants at least what its child does."""
    wanting = sorted(shares, key=lambda each: (-each.figures.demand, each.depth))
    kept = {each.name for each in wanting[:MOST_QUEUES]}
    shown = [each for each in shares if each.name in kept]
    capacity, unqueued = shares[0].figures.capacity, shares[0].figures.unqueued
    asked = max(max(s.figures.demand, s.quota or 0, s.limit or 0) for s in shown)
    # A backlog of many times the pool would leave what is held too small to see.
    scale = max(min(asked, capacity or asked), *(each.figures.held for each in shown), 1)
    return Division(pool, resource, capacity, unqueued, scale, shown, len(shares) - len(shown))
