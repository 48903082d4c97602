"""Remembers where values came from, so that a fault found later can point into the file."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..structs.errors import Fault, InvalidInput, collecting_warnings, warn
from ..structs.fields.declaration import fields_within
from .hcl import syntax
from .hcl.json_syntax import key_text
from .hcl.source import Position

_PATH_PART = re.compile(r'\[(\d+)\]|\["([^"]*)"\]|([^.\[\]]+)')


class Located(dict[str, Any]):
    """A parsed block: `at` is its place, and `places` has those of its keys."""

    def __init__(self, at: Position, items: Mapping[str, Any] | None = None) -> None:
        super().__init__(items or {})
        self.at = at
        self.places: dict[str, Position] = {}

    def put(self, key: str, value: Any, at: Position) -> None:
        self[key] = value
        self.places[key] = at

    def place(self, key: str) -> Position:
        return self.places.get(key, self.at)


def outline(node: syntax.Expression) -> Any:
    """Give the places in a JSON document, in its own shape."""
    if isinstance(node, syntax.Tuple):
        return list(map(outline, node.items))
    if not isinstance(node, syntax.Object):
        return None
    result = Located(node.at)
    for key, value in node.pairs:
        result.put(key_text(key), outline(value), key.at)
    return result


def _squash(name: str) -> str:
    return name.replace("_", "").lower()


def locate(value: Any, path: str, aliases: Mapping[str, tuple[str, ...]]) -> Position | None:
    """Find the place of `groups[0].count`, or of the nearest thing that encloses it.

    A name matches a key in any spelling. An alias of several keys stands for their lists joined.
    """
    return follow(value, path, aliases)[1]


def follow(
    value: Any, path: str, aliases: Mapping[str, tuple[str, ...]]
) -> tuple[Any, Position | None]:
    """Follow a path as far as it leads, and give what is there, with its place."""
    place = value.at if isinstance(value, Located) else None
    for index, quoted, name in _PATH_PART.findall(path):
        if index and isinstance(value, list) and int(index) < len(value):
            value = value[int(index)]
        elif isinstance(value, Located) and (keys := _keys(value, quoted or name, aliases)):
            place, found = value.places.get(keys[0], place), [value[key] for key in keys]
            joined = all(isinstance(each, list) for each in found)
            value = [inner for each in found for inner in each] if joined else found[0]
        else:
            break
        place = value.at if isinstance(value, Located) else place
    return value, place


def _keys(block: Located, name: str, aliases: Mapping[str, tuple[str, ...]]) -> list[str]:
    if name in block:
        return [name]
    present = {_squash(key): key for key, value in block.items() if value is not None}
    wanted = [*map(_squash, aliases.get(name, ()))]
    found = [present[each] for each in wanted if each in present]
    # An outline of JSON has a place, but no value, for each plain field.
    named = {_squash(key): key for key in block.places if key in block} | present
    return found or [named[each] for each in (*wanted, _squash(name)) if each in named][:1]


@cache
def aliases_in(*kinds: type) -> dict[str, tuple[str, ...]]:
    """Give the keys for which each name in the paths of these classes' faults may stand."""
    found: dict[str, dict[str, None]] = {}
    for each in (field for kind in kinds for field in fields_within(kind)):
        found.setdefault(each.name, {})[each.json] = None
    return {name: tuple(keys) for name, keys in found.items()}


@contextmanager
def pointing_into(
    filename: str, places: Callable[[], Any], aliases: Mapping[str, tuple[str, ...]]
) -> Iterator[None]:
    """Add the file's name to an InvalidInput and to warnings, and a place to each fault."""
    root = cache(places)

    def placed(fault: Fault) -> Fault:
        place = locate(root(), fault.path, aliases)
        return fault._replace(message=f"{fault.message} ({place})") if place else fault

    try:
        with collecting_warnings() as notices:
            yield
    except InvalidInput as error:
        raise type(error)(f"{filename}: {error.subject}", map(placed, error.faults)) from None
    for subject, fault in notices:
        warn(f"{filename}: {subject}", [placed(fault)])
