"""Checks the keys of API JSON in a file, and brings it to the spelling that parsing HCL gives."""

from collections.abc import Sequence
from typing import Any

from ..structs.errors import Fault, printable
from .hcl.json_syntax import parse_json
from .hcl.limits import Budget
from .hcl.source import ParseError, Position, Source
from .locations import locate, outline
from .schema import Many, One, Schema


def respell(plain: Any, schema: Schema, source: Source) -> Any:
    """Spell the keys as parsed HCL has them, and drop unknown ones. Wrong types are left alone."""
    budget, start = Budget(), Position(source, 0)

    def block(plain: Any, schema: Schema) -> Any:
        if not isinstance(plain, dict):
            return plain
        budget.produce(4 + 4 * len(schema.defaults), start)  # "{}" grows into every default
        result = dict(schema.defaults)
        for name, value in plain.items():
            if (known := schema.api_keys.get(name.lower())) and value is not None:
                result[known[0]] = field(value, known[1])
        return result

    def field(value: Any, kind: object) -> Any:
        if isinstance(kind, One):
            return block(value, kind.schema)
        if isinstance(kind, Many) and kind.by_label and isinstance(value, dict):
            return {label: block(each, kind.schema) for label, each in value.items()}
        if isinstance(kind, Many) and isinstance(value, list):
            return [block(each, kind.schema) for each in value]
        return value

    return block(plain, schema)


def refuse_keys(faults: Sequence[Fault], source: Source, wrapper: str = "") -> None:
    """Raise ParseError at the first of these keys, as for a misspelt name in HCL."""
    if faults:
        place = locate(places_in(source, wrapper), faults[0].path, {}) or Position(source, 0)
        raise place.error(printable(str(faults[0])))


def unwrap(plain: Any, wrapper: str) -> Any:
    """Give what is inside `{"Job": ...}`, or the value itself if it has no such wrapper."""
    if not isinstance(plain, dict):
        return plain
    return next((value for key, value in plain.items() if key.lower() == wrapper), plain)


def places_in(source: Source, wrapper: str) -> Any:
    """Find the places of a JSON file's keys. That is slow, so it waits until there is a fault."""
    try:
        return unwrap(outline(parse_json(source, templates=False)), wrapper)
    except ParseError:
        return None  # too large to be worth it: the faults still have their paths
