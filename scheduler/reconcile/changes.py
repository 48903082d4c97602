"""What a reconciler returns: the changes that would bring a job's allocations in line with it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import attrs

from ...state.columns.fleet import Fleet
from ...state.tables.alloc_states import Stored
from ...state.tables.rows import AllocRow
from ...structs import Job
from ...structs.alloc import ClientStatus, Phase, StatusChange
from ...structs.evaluation import Trigger
from ...structs.node import NodeStatus
from .lazy import LazyQueue

UNNEEDED = "alloc not needed due to job update"
UPDATING = "alloc is being updated due to job update"
TAINTED = "alloc not needed as node is tainted"
LOST = "alloc is lost since its node is down"
MIGRATING = "alloc is being migrated"
RESCHEDULED = "alloc was rescheduled because it failed"
RECONNECTED = "alloc not needed due to disconnected client reconnect"
OVERRAN = "alloc is stopped as its job reached its max_runtime"
TIMED_OUT = "allocation exceeded max_run_duration"
CANCELLED = "alloc is stopped as its element was cancelled"
DISCONNECTED = "alloc is unknown since its node is disconnected"


class Stop(NamedTuple):
    """An allocation to stop. One that is `lost` will never be confirmed by its node."""

    row: AllocRow
    description: str
    lost: bool = False


class Odds(IntEnum):
    """Whether an index has a node with room, only nodes that are full, or none that could do."""

    ROOM = 0
    FULL = 1
    NONE = 2


class Slot(NamedTuple):
    """An allocation to place."""

    number: int
    previous: AllocRow | None = None
    stop_previous: str = ""
    """If set, the previous one stops with this description once this one has a node."""
    delay: timedelta | None = None
    """If set, this is a reschedule, and that is how long it waited."""
    canary: bool = False
    job: Job | None = None
    """An earlier version to run, while the present one awaits promotion."""

    @property
    def leaving(self) -> Sequence[AllocRow]:
        """The previous allocation, if this one is to take over its room."""
        return (self.previous,) if self.previous and self.stop_previous else ()


class Wake(NamedTuple):
    """A time at which the job must be looked at again, for the sake of one allocation."""

    time: datetime
    trigger: Trigger
    row: AllocRow


def tallies() -> defaultdict[str, defaultdict[Any, int]]:
    """Counts by group. A `Counter` takes several times as long to make."""
    return defaultdict(partial(defaultdict, int))


@attrs.define
class Changes:
    """What to place, update and stop, and when to look again."""

    stops: list[Stop] = attrs.Factory(list)
    notes: list[tuple[AllocRow, dict[str, Any]]] = attrs.Factory(list)
    """New values for fields of allocations that stay."""
    outdated: list[AllocRow] = attrs.Factory(list)
    """To update in place if that is possible, and otherwise to replace. Settled ones aside."""
    slots: defaultdict[str, LazyQueue[Slot]] = attrs.Factory(partial(defaultdict, LazyQueue))
    wakes: list[Wake] = attrs.Factory(list)
    canaries: dict[str, Collection[int]] = attrs.Factory(dict)
    """By group, the indexes of the canaries that hold a slot."""
    disconnected: set[str] = attrs.Factory(set)
    """The IDs of those that turn `unknown`."""
    absent: dict[str, int] = attrs.Factory(dict)
    """By group, how many of its count neither run nor have finished."""
    spent: dict[str, int] = attrs.Factory(dict)
    """By group, how many of those have failed with no attempt left."""
    counts: defaultdict[str, defaultdict[str, int]] = attrs.Factory(tallies)
    """By group, the fields of `GroupChanges`."""

    def stop(
        self, row: AllocRow, description: str, *, lost: bool = False, kind: str = "stop"
    ) -> None:
        self.stops.append(Stop(row, description, lost))
        self.counts[row.group][kind] += 1

    def ignore(self, row: AllocRow) -> None:
        self.counts[row.group]["ignore"] += 1

    def disconnect(self, row: AllocRow, now: datetime) -> None:
        history = (*row.full.history, StatusChange(ClientStatus.UNKNOWN, now))
        fields = {"client_status": ClientStatus.UNKNOWN, "client_description": DISCONNECTED}
        self.notes.append((row, fields | {"history": history}))
        self.disconnected.add(row.id)

    def reconnect(self, row: AllocRow, now: datetime) -> None:
        history = (*row.full.history, StatusChange(ClientStatus.RUNNING, now))
        self.notes.append(
            (row, {"history": history, "next_allocation": "", "follow_up_eval_id": ""})
        )

    def lose_if_stranded(self, row: AllocRow, fleet: Fleet) -> None:
        """Lose a stopped allocation on a dead node, which will never confirm it."""
        if row.phase == Phase.RELEASING and node_status(fleet, row) is NodeStatus.DOWN:
            self.stops.append(Stop(row, LOST, lost=True))


def node_status(fleet: Fleet, row: AllocRow) -> NodeStatus:
    """Return the status of an allocation's node. A deleted one counts as down."""
    node = fleet.get(row.node_id)
    return node.status if node else NodeStatus.DOWN


def is_outdated(alloc: Stored, job: Job) -> bool:
    """Say whether an allocation runs another version of the job."""
    return alloc.job.version != job.version or alloc.job.create_index != job.create_index


def is_left_behind(alloc: Stored, job: Job) -> bool:
    """Say whether an allocation is of another run, so that how it ends is of no account."""
    return not job.resumes(alloc.job, alloc.group)


def unknown_since(row: AllocRow, now: datetime) -> datetime:
    """Say since when an allocation has been out of contact."""
    return row.full.out_of_contact_since or row.full.modify_time or now
