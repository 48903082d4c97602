"""A queue's use of one resource over time, as SVG paths into which only numbers go."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from math import ceil, floor, log10

import attrs

from ..structs import QueueStatus
from ..structs.ledger import HeldSpan
from . import words

HEIGHT = 100


@attrs.frozen
class UseHistory:
    """A plot that is one unit wide for each span, and `HEIGHT` high."""

    resource: str
    spans: Sequence[HeldSpan]
    amounts: Sequence[float]
    quota: int
    """0 if it has none, or an unlimited one."""

    @property
    def peak(self) -> float:
        return max(self.amounts)

    @property
    def mean(self) -> float:
        return sum(self.amounts) / len(self.amounts)

    @property
    def hours(self) -> float:
        return self.mean * ((self.spans[-1].end - self.spans[0].start) / timedelta(hours=1))

    @cached_property
    def top(self) -> float:
        """The end of the scale: a round figure in the unit that is shown."""
        unit = words.UNIT_SIZES[self.resource]
        most = max(self.peak, self.quota, unit) / unit
        step = 2 * 10 ** max(floor(log10(most)) - 1, 0)
        return unit * step * ceil(most / step)

    @property
    def ticks(self) -> list[datetime]:
        return [self.spans[0].start, self.spans[len(self.spans) // 2].start, self.spans[-1].end]

    @property
    def area(self) -> str:
        return f"M0 {HEIGHT}{''.join(f'V{self.y(each)}h1' for each in self.amounts)}V{HEIGHT}z"

    def y(self, amount: float) -> str:
        return f"{HEIGHT * (1 - amount / self.top):.1f}"


def history(spans: Sequence[HeldSpan], resource: str, status: QueueStatus) -> UseHistory:
    """Take one resource out of what a queue held."""
    amounts = [getattr(each, "gpus" if resource == "gpu" else resource) for each in spans]
    return UseHistory(resource, spans, amounts, max(status.resources[resource].quota, 0))
