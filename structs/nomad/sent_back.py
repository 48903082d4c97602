"""Mending a job that a client has read, and sent back without the fields that it does not know.

Nomad's clients decode a job into their own types, which have no queue, gang or share of a card.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..blocks.job import own_fields
from ..codec.nomad_json import lookup, objects, write
from ..errors import Fault
from ..faults import join_path
from ..frozen import thaw
from ..job import DeviceRequest, Job, Resources, Task, TaskGroup

_OWN = {
    key: [each.json for each in own_fields(kind)]
    for key, kind in [
        ("Job", Job),
        ("TaskGroups", TaskGroup),
        ("Tasks", Task),
        ("Resources", Resources),
        ("Devices", DeviceRequest),
    ]
}
"""Each kind of object in a job, from the outside in, and its keys that may be lost."""
_INNER = dict(zip(_OWN, [*_OWN][1:], strict=False))


class _Part(NamedTuple):
    """One object of a job's JSON."""

    plain: Any
    kind: str = "Job"
    path: str = ""

    @property
    def name(self) -> str:
        return str(lookup(self.plain, "Name"))

    def inner(self) -> list["_Part"]:
        if (kind := _INNER.get(self.kind)) is None:
            return []
        path = join_path(self.path, kind)
        if kind == "Resources":
            found = lookup(self.plain, kind)
            return [_Part(found, kind, path)] if isinstance(found, Mapping) else []
        listed = enumerate(objects(self.plain, kind))
        return [_Part(each, kind, f"{path}[{number}]") for number, each in listed]

    def own_keys(self) -> Iterator[tuple[Any, str]]:
        """It and each object in it, with each key of theirs that may be lost."""
        yield from ((self.plain, key) for key in _OWN[self.kind])
        for each in self.inner():
            yield from each.own_keys()


def knows_own_fields(plain: Mapping[str, Any]) -> bool:
    """Say whether a client kept Steppe's fields. Each task is written with a key `Named`."""
    tasks = (task for group in objects(plain, "TaskGroups") for task in objects(group, "Tasks"))
    return any(_has(lookup(task, "Resources"), "Named") for task in tasks)


def uses_own_fields(parsed: Mapping[str, Any]) -> bool:
    """Say whether a parsed job file sets anything that Nomad's parser would refuse."""
    return any(key in plain for plain, key in _Part(parsed).own_keys())


class Mending:
    """A copy of a job's JSON, `plain`, with the original's own fields where it lacks them.

    `restored` names those. A field that it has, if only as null, stays as it is.
    """

    def __init__(self, plain: Mapping[str, Any], original: Job) -> None:
        self.plain: dict[str, Any] = thaw(plain)
        self.restored: list[str] = []
        self._stored = _Part(write(original))
        self._new: list[_Part] = []
        self._gone: list[_Part] = []
        self._mend(_Part(self.plain), self._stored)

    def _mend(self, given: _Part, stored: _Part) -> None:
        for key in _OWN[given.kind]:
            if stored.plain.get(key) is not None and not _has(given.plain, key):
                given.plain[key] = stored.plain[key]
                self.restored += [] if key in self.restored else [key]
        pairs, new, gone = _matched(given.inner(), stored.inner())
        self._new += new
        self._gone += gone
        for pair in pairs:
            self._mend(*pair)

    def maybe_moved(self) -> list[Fault]:
        """The parts that match no stored one, and lack a field of one that has gone."""
        return self._lacking(self._gone, "may stand for a part that had")

    def maybe_copied(self) -> list[Fault]:
        """The parts that match no stored one, and lack a field that any stored one has."""
        return self._lacking(self._stored.inner(), "is new, and does not get another part's")

    def _lacking(self, stored: Iterable[_Part], words: str) -> list[Fault]:
        had = {key for part in stored for old, key in part.own_keys() if old.get(key) is not None}
        faults = []
        for part in self._new:
            if keys := {k for plain, k in part.own_keys() if k in had and not _has(plain, k)}:
                advice = "edit what `steppe job inspect` prints, and submit that with steppe"
                text = f"{words} {', '.join(sorted(keys))}, which Nomad's client drops; {advice}"
                faults.append(Fault(part.path, text))
        return faults


def _has(plain: Any, key: str) -> bool:
    return isinstance(plain, Mapping) and key.lower() in map(str.lower, plain)


def _matched(
    given: list[_Part], stored: list[_Part]
) -> tuple[list[tuple[_Part, _Part]], list[_Part], list[_Part]]:
    """Pair the entries of two lists by name, and give those that are left of each.

    Namesakes are paired only if each list has as many. An entry was renamed if it is the only one
    whose name differs from that in its place, or the only one that is left of each list.
    """
    if len(given) == len(stored):
        in_place = [*zip(given, stored, strict=True)]
        if _is_one_renamed([pair for pair in in_place if pair[0].name != pair[1].name]):
            return in_place, [], []
    by_name: dict[str, tuple[list[_Part], list[_Part]]] = defaultdict(lambda: ([], []))
    for side, parts in enumerate((given, stored)):
        for part in parts:
            by_name[part.name][side].append(part)
    pairs, new, gone = [], [], []
    for ours, theirs in by_name.values():
        if len(ours) == len(theirs):
            pairs += zip(ours, theirs, strict=True)
        else:
            new += ours
            gone += theirs
    if len(new) == len(gone) and _is_one_renamed(left := [*zip(new, gone, strict=True)]):
        return pairs + left, [], []
    return pairs, new, gone


def _is_one_renamed(pairs: list[tuple[_Part, _Part]]) -> bool:
    return len(pairs) == 1 and _device_type(pairs[0][0]) == _device_type(pairs[0][1])


def _device_type(part: _Part) -> str:
    """Give the type in a device's name: `type`, `vendor/type` or `vendor/type/model`."""
    return part.name.split("/")[:2][-1] if part.kind == "Devices" else ""
