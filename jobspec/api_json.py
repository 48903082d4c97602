"""Brings API JSON to the spelling that parsing HCL gives."""

from difflib import get_close_matches
from typing import Any

from .hcl.json_syntax import parse_json
from .hcl.limits import Budget
from .hcl.source import ParseError, Place, Source, quote
from .locations import outline
from .schema import Many, One, Schema


def respell(plain: Any, schema: Schema, source: Source, *, careful: bool = False) -> Any:
    """Keys match in any case, and unknown ones are dropped. Wrong types are left to validation.

    With `careful`, an unknown key that is close to a known one is an error.
    """
    budget, start = Budget(), Place(source, 0)

    def block(plain: Any, schema: Schema) -> Any:
        if not isinstance(plain, dict):
            return plain
        budget.produce(4 + 4 * len(schema.defaults), start)  # "{}" grows into every default
        result = dict(schema.defaults)
        for name, value in plain.items():
            if (known := schema.api_keys.get(name.lower())) and value is not None:
                result[known[0]] = field(value, known[1])
            elif careful and not known:
                _refuse_near_miss(name, schema, source)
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


def _refuse_near_miss(name: str, schema: Schema, source: Source) -> None:
    """HCL's spelling, such as `scheduler_config`, is one."""
    if close := get_close_matches(name[:60].lower(), schema.api_keys, n=1):
        at = Place(source, max(source.text.find(f'"{name}"'), 0))
        meant = schema.api_keys[close[0]][0]
        raise at.error(f"there is no key {quote(name)}; did you mean {quote(meant)}?")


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
