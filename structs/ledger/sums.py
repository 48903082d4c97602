"""Sums over the ledger."""

from datetime import datetime
from typing import Literal, get_args

import attrs

UsageKey = Literal["queue", "user", "namespace", "model"]
USAGE_KEYS: tuple[UsageKey, ...] = get_args(UsageKey)


@attrs.frozen(kw_only=True)
class UsageTotal:
    """What some allocations held in a period. A key that the sum was not divided by is None."""

    queue: str | None = None
    """Empty for work in no queue."""
    user: str | None = None
    """Empty for work that a server took with no token."""
    namespace: str | None = None
    """That of their jobs."""
    model: str | None = None
    """Of the GPUs. Empty for work that had none."""
    gpu_hours: float = 0.0
    """A part of a card counts as that part."""
    cpu_ghz_hours: float = 0.0
    """1,000 MHz for an hour is one."""
    memory_gb_hours: float = 0.0
    """1,024 MB for an hour is one."""
    started: int = 0
    """How many of the allocations were placed in the period."""


@attrs.frozen(kw_only=True)
class HeldSpan:
    """What was held on average in one stretch of time."""

    start: datetime
    """When the stretch begins."""
    end: datetime
    """When the next begins."""
    cpu: float = 0.0
    """In MHz."""
    memory: float = 0.0
    """In MB."""
    gpus: float = 0.0
    """In cards."""
