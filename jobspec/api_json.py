"""Checks the keys of API JSON in a file, and brings it to the spelling that parsing HCL gives."""

from collections.abc import Sequence
from typing import Any

import attrs

from ..structs.codec.key_check import Key, Keys, keys
from ..structs.errors import Fault, printable
from .hcl.json_syntax import parse_json
from .hcl.limits import Budget
from .hcl.source import ParseError, Place, Source
from .locations import locate, outline
from .schema import Many, One, Schema


def respell(plain: Any, schema: Schema, source: Source) -> Any:
    """Keys match in any case, and unknown ones are dropped. Wrong types are left to validation."""
    budget, start = Budget(), Place(source, 0)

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


def keys_with(schema: Schema, own: Keys) -> Keys:
    """Add a schema's keys to those of a class, down into what only an executor reads."""
    known = dict(own.known)
    for lower, (name, field) in schema.api_keys.items():
        key = known.get(lower, Key(name))
        if isinstance(field, One | Many):
            inner = keys_with(field.schema, key.inner or keys())
            key = attrs.evolve(key, inner=inner, by_label=getattr(field, "by_label", False))
        known[lower] = key
    words = {word: field.key for word, field in schema.fields.items() if field.key[0] != "_"}
    return attrs.evolve(own, known=known, aliases={**own.aliases, **words})


def refuse_keys(faults: Sequence[Fault], source: Source, wrapper: str = "") -> None:
    """Raise ParseError at the first of these keys, as for a misspelt name in HCL."""
    if faults:
        place = locate(places_in(source, wrapper), faults[0].path, {}) or Place(source, 0)
        raise place.error(printable(str(faults[0])))


def unwrap(plain: Any, wrapper: str) -> Any:
    """What is inside `{"Job": ...}`, or the value itself if it has no such wrapper."""
    if not isinstance(plain, dict):
        return plain
    return next((value for key, value in plain.items() if key.lower() == wrapper), plain)


def places_in(source: Source, wrapper: str) -> Any:
    """Slower than reading the values, so it waits until there is a fault to place."""
    try:
        return unwrap(outline(parse_json(source, templates=False)), wrapper)
    except ParseError:
        return None  # too large to be worth it: the faults still have their paths
