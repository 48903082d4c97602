"""Mending a job that a client has read, and sent back without the fields that it does not know.

Nomad's clients decode a job into their own types, which have no queue, gang or share of a card.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from .frozen import thaw
from .job import Job
from .nomad_json import OPTIONAL_IN_GROUP, OPTIONAL_IN_JOB, lookup, objects, write

Plain = dict[str, Any]
_IN_GROUP = (*OPTIONAL_IN_GROUP, "MaxRunDuration")
_IN_DEVICE = ("Millicores", "MemoryMB", "Tiles")


def knows_own_fields(plain: Mapping[str, Any]) -> bool:
    """Steppe writes `Named` in every task's resources, if only as null. Nomad's types drop it."""
    tasks = (task for group in objects(plain, "TaskGroups") for task in objects(group, "Tasks"))
    return any(_has(lookup(task, "Resources"), "Named") for task in tasks)


def uses_own_fields(parsed: Plain) -> bool:
    """Whether a parsed job file sets anything that Nomad's parser would refuse."""
    return any(key in part for part, _, own in _parts(parsed, parsed) for key in own)


def with_own_fields(plain: Mapping[str, Any], original: Job) -> tuple[Plain, list[str]]:
    """A copy of a job's JSON with the original's own fields where it lacks them, and their names.

    A field that it has, if only as null, stays as it is.
    """
    mended, names = thaw(plain), []
    for given, stored, own in _parts(mended, write(original)):
        for key in own:
            if stored.get(key) is not None and not _has(given, key):
                given[key] = stored[key]
                names.append(key)
    return mended, list(dict.fromkeys(names))


def _has(plain: Any, key: str) -> bool:
    return isinstance(plain, Mapping) and key.lower() in map(str.lower, plain)


def _parts(given: Plain, stored: Plain) -> Iterator[tuple[Any, Any, tuple[str, ...]]]:
    """Each object of a job, the stored one that it stands for, and the keys that may be lost."""
    yield given, stored, OPTIONAL_IN_JOB
    for group, old_group in _pairs(given, stored, "TaskGroups"):
        yield group, old_group, _IN_GROUP
        for task, old_task in _pairs(group, old_group, "Tasks"):
            if isinstance(resources := lookup(task, "Resources"), dict):
                yield resources, old_task["Resources"], ("Named",)
                for device, old_device in _pairs(resources, old_task["Resources"], "Devices"):
                    yield device, old_device, _IN_DEVICE


def _pairs(given: Any, stored: Any, key: str) -> Iterator[tuple[Any, Any]]:
    """Match the entries of two lists by name. If as many are left of each, they were renamed."""
    old: dict[str, list[Any]] = {}
    for each in objects(stored, key):
        old.setdefault(each["Name"], []).append(each)
    renamed = []
    for each in objects(given, key):
        if namesakes := old.get(str(lookup(each, "Name"))):
            yield each, namesakes.pop(0)
        else:
            renamed.append(each)
    if len(left := [each for namesakes in old.values() for each in namesakes]) == len(renamed):
        yield from zip(renamed, left, strict=True)
