"""All of a job that its running tasks would notice a change of, by its fields' declarations."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from ..fields import REPLACES, DeclaredField, declared
from ..fields.declaration import fields_beside
from ..frozen import exact
from ..job import Job, Task, TaskGroup
from .nomad_json import lookup


def is_destructive(old: Job, new: Job, group_name: str) -> bool:
    """Say whether a group's allocations must be replaced to go from one version to the other."""
    before, after = old.group(group_name), new.group(group_name)
    if before is None or after is None or old.user not in ("", new.user or old.user):
        return True
    return group_essence(old, before) != group_essence(new, after)


def group_essence(job: Job, group: TaskGroup) -> list[Any]:
    """Give what the tasks of a running allocation would notice of their group."""
    tasks = {task.name: task_essence(job, group, task) for task in group.tasks}
    return [tasks, _essence(group, apart=("tasks", "meta"))]


def task_essence(job: Job, group: TaskGroup, task: Task) -> list[Any]:
    """Give what a running task would notice of itself and its job, and of the meta it inherits."""
    meta = {**job.meta, **group.meta, **task.meta}
    return [meta, _essence(job, apart=("groups", "meta")), _essence(task, apart=("meta",))]


def _essence(value: Any, apart: Collection[str] = ()) -> Any:
    if isinstance(value, tuple):
        return [_essence(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _essence(each) for key, each in value.items()}
    if not attrs.has(kind := type(value)):
        return exact(value)
    own = [_noticed(f, getattr(value, f.name)) for f in declared(kind) if f.name not in apart]
    kept = [_noticed(f, value.extra.get(f.json)) for f in fields_beside(kind) if f.kept]
    return own + kept


def _noticed(field: DeclaredField, held: Any) -> Any:
    # An empty list says nothing, but an empty block, such as `vault {}`, asks for something.
    if held is None or held == []:
        return None
    if field.unless:
        blocks = held if isinstance(held, list) else [held]
        inner = (_inside(each, field.unless) for each in blocks)
        return [each for each in inner if each] or None
    if field.change is not REPLACES:
        return None
    return frozenset(held) if field.unordered else _essence(held)


def _inside(block: Any, name: str) -> Any:
    return lookup(block, name) if isinstance(block, Mapping) else getattr(block, name, None)
