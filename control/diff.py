"""What differs between two versions of a job, in Nomad's shape: `nomad_json.write` gives its JSON.

Jobs are compared in their API form, so the settings that only an executor reads are covered too.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from functools import cache
from typing import Any

import attrs

from ..structs import Job, Task, TaskGroup
from ..structs.codec.essence import task_essence
from ..structs.codec.nomad_json import write
from ..structs.fields import SERVER, declared
from ..structs.fields.declaration import fields_within
from ..structs.plan import GroupChanges

Plain = Mapping[str, Any]

IDENTITIES = ("Name", "Label", "DestPath", "LTarget", "Attribute", "Volume", "GetterSource")
"""The fields that tell one entry of a list from another."""

_SINGULAR = {
    "Affinities": "Affinity",
    "DynamicPorts": "Dynamic Port",
    "Identities": "Identity",
    "ReservedPorts": "Static Port",
    "ScalingPolicies": "ScalingPolicy",
}
_UPDATES = {
    "place": "create",
    "stop": "destroy",
    "migrate": "migrate",
    "in_place": "in-place update",
    "destructive": "create/destroy update",
    "canary": "canary",
    "ignore": "ignore",
}
_JOB_APART = {"ID", "TaskGroups", *(each.json for each in declared(Job) if each.change is SERVER)}


@cache
def duration_keys() -> frozenset[str]:
    """Give the names of the fields in a diff that hold nanoseconds wherever they stand."""
    fields = list(fields_within(Job))
    others = {each.json for each in fields if each.type is not timedelta}
    return frozenset(each.json for each in fields) - others


class DiffType(StrEnum):
    """What became of a field or a block."""

    NONE = "None"
    ADDED = "Added"
    DELETED = "Deleted"
    EDITED = "Edited"


@attrs.frozen(kw_only=True)
class FieldDiff:
    """One field's change. Values are text, and a duration is a count of nanoseconds."""

    type: DiffType
    name: str
    old: str
    new: str
    annotations: Sequence[str] = ()


@attrs.frozen(kw_only=True)
class ObjectDiff:
    """A block that changed. Its unchanged fields are listed too, to tell which block it is."""

    type: DiffType
    name: str
    fields: Sequence[FieldDiff] = ()
    objects: Sequence["ObjectDiff"] = ()


@attrs.frozen(kw_only=True)
class TaskDiff(ObjectDiff):
    """A task's changes, with what they do to its allocations."""

    annotations: Sequence[str] = ()


@attrs.frozen(kw_only=True)
class GroupDiff(ObjectDiff):
    """A group's changes, with those of its tasks."""

    tasks: Sequence[TaskDiff] = ()
    updates: Mapping[str, int] = attrs.field(factory=dict)
    """How many allocations a plan treats in each way."""


@attrs.frozen(kw_only=True)
class JobDiff:
    """All that differs between two versions of a job."""

    type: DiffType
    id: str
    fields: Sequence[FieldDiff] = ()
    objects: Sequence[ObjectDiff] = ()
    task_groups: Sequence[GroupDiff] = ()


def diff_jobs(
    old: Job | None, new: Job, changes: Mapping[str, GroupChanges] | None = None
) -> JobDiff:
    """Compare two versions. `old` is None for a new job. `changes` are a plan's counts by group."""
    fields, objects = _own_parts(old, new, _JOB_APART)
    before, after = _by_name(old.groups if old else ()), _by_name(new.groups)
    counts = changes or {}
    return JobDiff(
        type=_type(old and old.spec(), new.spec()),
        id=new.id,
        fields=[*fields, *_reordered("TaskGroups", list(before), list(after))],
        objects=objects,
        task_groups=[
            _group(old, new, name, counts.get(name, GroupChanges()))
            for name in sorted(before.keys() | after.keys())
        ],
    )


def _group(old_job: Job | None, new_job: Job, name: str, changes: GroupChanges) -> GroupDiff:
    old, new = old_job and old_job.group(name), new_job.group(name)
    fields, objects = _own_parts(old, new, {"Name", "Tasks"})
    before, after = (_by_name(each.tasks if each else ()) for each in (old, new))
    essences = _essences(old_job, old), _essences(new_job, new)
    return GroupDiff(
        type=_type(old, new),
        name=name,
        fields=[*map(_annotated, fields), *_reordered("Tasks", list(before), list(after))],
        objects=objects,
        tasks=[
            _task(each, before.get(each), after.get(each), *(e.get(each) for e in essences))
            for each in sorted(before.keys() | after.keys())
        ],
        updates={word: n for field, word in _UPDATES.items() if (n := getattr(changes, field))},
    )


def _essences(job: Job | None, group: TaskGroup | None) -> dict[str, Any]:
    return {t.name: task_essence(job, group, t) for t in group.tasks} if job and group else {}


def _annotated(field: FieldDiff) -> FieldDiff:
    growth = int(field.new or 0) - int(field.old or 0) if field.name == "Count" else 0
    if not growth:
        return field
    return attrs.evolve(field, annotations=["forces create" if growth > 0 else "forces destroy"])


def _task(name: str, old: Task | None, new: Task | None, was: Any, will_be: Any) -> TaskDiff:
    """Compare a task. Even an unchanged one is replaced when what it inherits changes."""
    kind = _type(old, new)
    effect = {
        DiffType.ADDED: "forces create",
        DiffType.DELETED: "forces destroy",
        DiffType.EDITED: "forces in-place update",
    }.get(kind)
    if old and new and was != will_be:
        effect = "forces create/destroy update"
    fields, objects = _own_parts(old, new, {"Name"})
    return TaskDiff(
        type=kind, name=name, fields=fields, objects=objects, annotations=[effect] if effect else []
    )


def _by_name(values: Sequence[Any]) -> dict[str, Any]:
    return {each.name: each for each in values}


def _type(old: object, new: object) -> DiffType:
    if old == new:
        return DiffType.NONE
    return DiffType.ADDED if old is None else DiffType.DELETED if new is None else DiffType.EDITED


def _own_parts(old: Any, new: Any, apart: set[str]) -> tuple[list[FieldDiff], list[ObjectDiff]]:
    """The changes of a job, group or task, except under the keys that are dealt with apart."""
    plain = [{k: v for k, v in (write(e) or {}).items() if k not in apart} for e in (old, new)]
    fields, objects = _parts(*plain)
    return [each for each in fields if each.type is not DiffType.NONE], objects


def _parts(old: Plain, new: Plain) -> tuple[list[FieldDiff], list[ObjectDiff]]:
    parts = [
        part
        for key in sorted(old.keys() | new.keys())
        for part in _compare(key, old.get(key), new.get(key))
    ]
    fields = [each for each in parts if isinstance(each, FieldDiff)]
    return fields, [each for each in parts if isinstance(each, ObjectDiff)]


def _compare(key: str, old: Any, new: Any) -> Iterator[FieldDiff | ObjectDiff]:
    given = [each for each in (old, new) if each is not None]
    maps = all(isinstance(each, Mapping) for each in given)
    lists = all(isinstance(each, list) for each in given)
    if key in ("Meta", "Env") or not (maps or lists):
        yield from _fields(dict(_leaves(key, old)), dict(_leaves(key, new)))
    elif old == new:
        return
    elif maps and key == "Config":
        leaves = [dict(_leaves("", each or None)) for each in (old, new)]
        yield ObjectDiff(type=_type(old, new), name=key, fields=_fields(*leaves))
    elif maps and key == "Volumes":
        yield from _compare(key, list((old or {}).values()), list((new or {}).values()))
    elif maps:
        yield _object(key, old, new)
    elif all(isinstance(item, Mapping) for each in given for item in each):
        name = _SINGULAR.get(key, key.removesuffix("s"))
        yield from (_object(name, *pair) for pair in _pairs(old or [], new or []))
        yield from _reordered(key, old or [], new or [])
    else:
        yield _values(key, old, new)


def _object(name: str, old: Plain | None, new: Plain | None) -> ObjectDiff:
    fields, objects = _parts(old or {}, new or {})
    return ObjectDiff(type=_type(old, new), name=name, fields=fields, objects=objects)


def _values(key: str, old: list[Any] | None, new: list[Any] | None) -> ObjectDiff:
    """A list of plain values, such as datacenters, has a field for each."""
    before, after = ({_text(item): item for item in each or []} for each in (old, new))
    fields = [_field(key, before.get(each), after.get(each)) for each in before | after]
    if before.keys() == after.keys():  # only their order, or a repeat, differs
        fields = [_field(key, old, new)]
    return ObjectDiff(type=_type(old, new), name=key, fields=fields)


def _pairs(old: list[Plain], new: list[Plain]) -> Iterator[tuple[Plain | None, Plain | None]]:
    """Match up the entries that changed, by what identifies them."""
    spare, gone = list(new), []
    for entry in old:
        if entry in spare:
            spare.remove(entry)
        else:
            gone.append(entry)
    for entry in gone:
        match = next((each for each in spare if _identity(each) == _identity(entry)), None)
        if match is not None:
            spare.remove(match)
        yield entry, match
    yield from ((None, each) for each in spare)


def _identity(entry: Any) -> str:
    if not isinstance(entry, Mapping):
        return _text(entry)
    return next((_text(entry[key]) for key in IDENTITIES if entry.get(key)), "")


def _reordered(key: str, old: list[Any], new: list[Any]) -> list[FieldDiff]:
    """A new order alone makes a new version, so the diff must not be empty."""
    if old == new or sorted(map(_text, old)) != sorted(map(_text, new)):
        return []
    before, after = (", ".join(map(_identity, each)) for each in (old, new))
    return [FieldDiff(type=DiffType.EDITED, name=f"{key} order", old=before, new=after)]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten free-form JSON to names such as `args[0]` and `Env[PORT]`."""
    if value and isinstance(value, Mapping | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}[{key}]" if path else str(key), each)
    elif value is not None:
        yield path, value


def _fields(old: Plain, new: Plain) -> list[FieldDiff]:
    return [_field(name, old.get(name), new.get(name)) for name in {**old, **new}]


def _field(name: str, old: Any, new: Any) -> FieldDiff:
    # An unset string is "", except in a map, where the key's presence is itself a change.
    if "[" not in name:
        old, new = (None if each == "" else each for each in (old, new))
    return FieldDiff(type=_type(old, new), name=name, old=_text(old), new=_text(new))


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
