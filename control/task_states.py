"""Task states for a report that gives only a status."""

from collections.abc import Mapping
from datetime import datetime

from ..structs import Allocation, TaskGroup, TaskState
from ..structs.alloc import ClientStatus
from ..structs.frozen import FrozenDict, amended

_NEW = TaskState()


def derive_states(
    alloc: Allocation, status: ClientStatus, now: datetime
) -> Mapping[str, TaskState]:
    """Move each of an allocation's tasks to the state that a status implies."""
    names = [task.name for task in alloc.task_group.tasks] if alloc.task_group else []
    return FrozenDict({name: _moved(alloc.task_states.get(name), status, now) for name in names})


def running_states(group: TaskGroup, now: datetime) -> Mapping[str, TaskState]:
    """Give the states of a group's tasks that are first seen running."""
    return FrozenDict({task.name: _moved(None, ClientStatus.RUNNING, now) for task in group.tasks})


def _moved(state: TaskState | None, status: ClientStatus, now: datetime) -> TaskState:
    state = state or _NEW
    if state.state == "dead" or status is ClientStatus.PENDING:
        return state
    if status is ClientStatus.RUNNING:
        return amended(state, state="running", started_at=state.started_at or now)
    return amended(state, state="dead", failed=status is ClientStatus.FAILED, finished_at=now)
