"""How an allocation and its tasks stand, and an executor's reports of that."""

from collections.abc import Mapping
from datetime import datetime
from enum import IntEnum, StrEnum

import attrs

from .. import names
from ..fields import declare
from ..frozen import map_field
from ..job import Outcome
from ..names import MYPY

if MYPY:
    DesiredStatus = names.DesiredStatusName


class DesiredStatus(StrEnum):
    """What the scheduler wants of an allocation."""

    RUN = "run"
    STOP = "stop"
    EVICT = "evict"


if MYPY:
    ClientStatus = names.ClientStatusName


class ClientStatus(StrEnum):
    """What an allocation's executor last said of it, or that its node is out of contact."""

    PENDING = "pending"
    RUNNING = "running"
    UNKNOWN = "unknown"
    COMPLETE = "complete"
    FAILED = "failed"
    LOST = "lost"


ENDED = frozenset({ClientStatus.COMPLETE, ClientStatus.FAILED, ClientStatus.LOST})


class Phase(IntEnum):
    """What an allocation does to its node's room. Only a booked one is not terminal."""

    BOOKED = 0
    RELEASING = 1
    GONE = 2


@attrs.frozen(kw_only=True, slots=False)
class TaskState:
    """A task as its executor last reported it: `pending`, `running` or `dead`."""

    state: names.TaskStateName = "pending"
    """`pending`, `running` or `dead`."""
    failed: bool = False
    """Whether it ended in failure."""
    started_at: datetime | None = None
    """When it started."""
    finished_at: datetime | None = None
    """When it ended. A reschedule's delay counts from the last task's."""
    exit_code: int | None = None
    """That of its process, once it has ended."""
    message: str = ""
    """Words for people to read."""


@attrs.frozen
class StatusChange:
    """An entry in the history of an allocation's contact with the cluster."""

    status: ClientStatus = attrs.field(metadata=declare(json="Value"))
    time: datetime


def outcome_of(desired: str, client: str, interrupted: bool, too_slow: bool) -> Outcome | None:
    """Judge an allocation by its statuses, and by whether it was stopped or ran out of time."""
    if desired == "run" and client not in ENDED:
        return None
    if too_slow or client == "lost" or (client == "failed" and not interrupted):
        return Outcome.FAILED
    return Outcome.SUCCEEDED if client == "complete" and not interrupted else Outcome.CANCELLED


def _client_status(status: ClientStatus | names.ClientStatusName) -> ClientStatus:
    return ClientStatus(status)


@attrs.frozen
class Report:
    """An executor's word on one allocation. Task states are derived if it gives none."""

    alloc_id: str
    """The allocation's ID."""
    status: ClientStatus = attrs.field(converter=_client_status)
    """`pending`, `running`, `complete` or `failed`."""
    healthy: bool | None = None
    """Its verdict, or None to leave that as it is."""
    task_states: Mapping[str, TaskState] = map_field()
    """Each task's state, by name."""
    timed_out: bool = attrs.field(default=False, kw_only=True)
    """Whether the executor has stopped it at its `max_run_duration`."""
