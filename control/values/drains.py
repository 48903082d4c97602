"""What a drain would do."""

from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum

import attrs

from ...structs import Allocation, Explanation, Node


class Fate(StrEnum):
    """What a drain does to an allocation."""

    MOVES = "moves"
    STOPS = "stops"
    NO_ROOM = "no-room"
    WAITS = "waits"
    STAYS = "stays"


@attrs.frozen(kw_only=True)
class Prospect:
    """What a drain would make of one allocation that exists now."""

    alloc: Allocation
    fate: Fate
    to: Allocation | None
    at_deadline: bool
    preempted: bool


@attrs.frozen(kw_only=True)
class DrainForecast:
    """What draining some nodes on these terms would do."""

    nodes: Sequence[Node]
    deadline: timedelta | None
    ignore_system_jobs: bool
    prospects: Sequence[Prospect]
    no_room: Sequence[Explanation]
    """For each job that would have more allocations waiting than it has now."""
