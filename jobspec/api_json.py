"""Brings API JSON to the spelling that parsing HCL gives."""

from typing import Any

from .hcl.json_syntax import parse_json
from .hcl.source import Source
from .locations import outline
from .schema import Many, One, Schema


def respell(plain: Any, schema: Schema) -> Any:
    """Keys match in any case, and unknown ones are dropped. Wrong types are left to validation."""
    if not isinstance(plain, dict):
        return plain
    fields = schema.api | {each.key: each for each in schema.fields.values()}
    keys = {key.lower(): key for key in fields if not key.startswith("_")}
    result = {key: value for key, value in schema.defaults.items() if key.lower() in keys}
    for name, value in plain.items():
        if (key := keys.get(name.lower())) and value is not None:
            result[key] = _respell_field(value, fields[key])
    return result


def _respell_field(value: Any, field: object) -> Any:
    if isinstance(field, One):
        return respell(value, field.schema)
    if isinstance(field, Many) and field.by_label and isinstance(value, dict):
        return {label: respell(each, field.schema) for label, each in value.items()}
    if isinstance(field, Many) and isinstance(value, list):
        return [respell(each, field.schema) for each in value]
    return value


def unwrap(plain: Any, wrapper: str) -> Any:
    """What is inside `{"Job": ...}`, or the value itself if it has no such wrapper."""
    if not isinstance(plain, dict):
        return plain
    return next((value for key, value in plain.items() if key.lower() == wrapper), plain)


def places_in(source: Source, wrapper: str) -> Any:
    """Slower than reading the values, so it waits until there is a fault to place."""
    return unwrap(outline(parse_json(source, templates=False)), wrapper)
