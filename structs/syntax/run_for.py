"""`run_for` and `exit_code`: how a task's `config` says when it ends on a simulated node."""

from datetime import timedelta
from typing import NamedTuple

from ..job import Task, TaskGroup
from .duration import parse_duration


class Ending(NamedTuple):
    """When a task ends on a simulated node, and how."""

    after: timedelta
    task: str
    exit_code: int


def task_ending(task: Task) -> Ending | None:
    """Read a task's ending, or None if it runs for ever. Raises ValueError."""
    if (run_for := task.config.get("run_for")) is None:
        return None
    code = str(task.config.get("exit_code", 0))
    if not code.removeprefix("-").isdecimal() or len(code) > 9:
        raise ValueError(f'needs an exit_code that is a whole number, got "{code}"')
    return Ending(max(parse_duration(str(run_for)), timedelta(0)), task.name, int(code))


def group_ending(group: TaskGroup | None) -> Ending | None:
    """The first of a failure, the leader's end, and the last main task's."""
    tasks = group.tasks if group else ()
    try:
        endings = [(task, task_ending(task)) for task in tasks]
    except ValueError:  # written straight to the store, so never checked
        return None
    found = [end for task, end in endings if end and (end.exit_code or task.leader)]
    main = [end for task, end in endings if task.lifecycle is None]
    if main and all(main):
        found.append(max(end for end in main if end))
    return min(found, key=lambda end: (end.after, not end.exit_code), default=None)
