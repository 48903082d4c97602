"""A rule's answer for every node at once, with what its explanation needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..state.fleet import Floats, Mask


class Verdict(NamedTuple):
    rule: str
    """As the metrics name it."""
    fits: Mask
    wanted: str
    found: Callable[[int], str]
    """What the node in some row has."""
    lasting: bool = True
    """Whether the refusal would stand however long the job waited for room."""
    shortfall: Floats | None = None
    """The part of the ask, from 0 to 1, that each node is short of."""
    rule_at: Callable[[int], str] | None = None
    """For a rule whose name in the metrics differs from node to node."""

    def name(self, row: int) -> str:
        return self.rule_at(row) if self.rule_at else self.rule


def passing(rows: Mask, verdicts: Iterable[Verdict]) -> Mask:
    for verdict in verdicts:
        rows = rows & verdict.fits
    return rows


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def having(plural: str, names: Iterable[str]) -> str:
    """What a node has: `drivers docker, exec`, or `no drivers`."""
    return f"{plural} {joined}" if (joined := ", ".join(names)) else f"no {plural}"
