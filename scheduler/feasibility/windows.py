"""Maintenance windows. Until one begins, its node takes only work that is sure to end before it."""

from bisect import bisect_left
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import NO_LIMIT, Fleet, Ints, Mask, per_fleet, per_row
from ...state.times import from_column, to_column
from ...structs import Job, Node
from ...structs.job import JobType
from ...structs.syntax.dates import format_moment
from ...structs.syntax.duration import format_duration
from ..interface import Verdict

_TICK = timedelta(microseconds=1)


class Closing(NamedTuple):
    """How the windows that are booked bear on an allocation that starts at some time."""

    verdict: Verdict | None = None
    """None if they keep it from no node."""
    latest: int = 0
    """The last start of a window that it would run into. That tells which nodes refuse it."""
    grows_at: datetime | None = None
    """From when it would run into one more."""


_NONE = Closing()


def _end(job: Job, group: str, start: datetime) -> int:
    """When it has surely ended. A system job is part of its node, and is stopped with that."""
    if job.type is JobType.SYSTEM:
        return 0
    limit = job.time_limit(group)
    return min(to_column(start) + limit // _TICK, NO_LIMIT) if limit else NO_LIMIT


def runs_into_window(node: Node, job: Job, group: str, start: datetime) -> bool:
    """Say whether an allocation could still be running when a node's next window begins."""
    return node.closes_at is not None and to_column(node.closes_at) < _end(job, group, start)


def closing(fleet: Fleet, job: Job, group: str, start: datetime) -> Closing:
    """Judge every node as `runs_into_window` does."""
    if not (starts := _distinct_starts(fleet)) or not (end := _end(job, group, start)):
        return _NONE
    passed = bisect_left(starts, end)
    grows_at = start + (starts[passed] - end + 1) * _TICK if starts[passed:] else None
    if not passed:
        return Closing(grows_at=grows_at)
    latest = starts[passed - 1]
    return Closing(_verdict(fleet, latest, job.time_limit(group)), latest, grows_at)


def _verdict(fleet: Fleet, latest: int, limit: timedelta | None) -> Verdict:
    starts = _starts(fleet)
    span = f"for its time limit of {format_duration(limit)}" if limit else "ahead, or a time limit"
    return Verdict(
        "maintenance window",
        starts > latest,
        f"no maintenance {span}",
        lambda row: (
            f"a window from {format_moment(from_column(int(starts[row])))}"
            if starts[row] < NO_LIMIT
            else "no window"
        ),
        lasting=False,
    )


@per_row
def _starts(fleet: Fleet) -> Ints:
    times = (node.closes_at for node in fleet.nodes)
    return np.array([to_column(each) if each else NO_LIMIT for each in times], np.int64)


@per_fleet
def _distinct_starts(fleet: Fleet) -> list[int]:
    return sorted({*(starts := _starts(fleet))[starts < NO_LIMIT].tolist()})


@per_fleet
def has_windows(fleet: Fleet) -> bool:
    """Say whether any node has a window, booked or under way."""
    return bool(fleet.having("windows"))


@per_row
def reopening(fleet: Fleet) -> Mask:
    """Mark the nodes that nothing but a window keeps closed."""
    return np.array([bool(node.window and node.window.reopens) for node in fleet.nodes], bool)
