"""Type constraints, such as `list(object({ name = string }))`, and conversion to them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from . import values
from .parser import parse_expression
from .source import Source, quote
from .syntax import Expression, FunctionCall, JsonString, Literal, Object, Reference, Tuple
from .values import List, Map, Value

_SIMPLE = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}
_TYPES = "string, number, bool, list(TYPE), set(TYPE), map(TYPE), tuple([...]) or object({...})"


class Type(NamedTuple):
    """`members` holds a tuple's types by position, an object's by name, a collection's under 0."""

    kind: str
    members: "Mapping[int | str, Type]" = MappingProxyType({})
    optional: Mapping[str, Expression | None] = MappingProxyType({})
    """The attributes that an object may leave out, each with its default if it has one."""


ANY = Type("any")


def read_type(node: Expression, *, declared: bool = False) -> Type:
    """Read a constraint. Only one that is `declared`, for a variable, can use `optional()`."""
    match node:
        case Reference(name="string" | "number" | "bool" | "any", steps=()):
            return Type(node.name)
        case FunctionCall(name="list" | "set" | "map", arguments=(inner,)):
            return Type(node.name, {0: read_type(inner, declared=declared)})
        case FunctionCall(name="tuple", arguments=(Tuple(items=items),)):
            members = (read_type(each, declared=declared) for each in items)
            return Type("tuple", dict(enumerate(members)))
        case FunctionCall(name="object", arguments=(Object(pairs=pairs),)):
            return _object({_name(key): each for key, each in pairs}, declared)
        case JsonString():
            inner = parse_expression(Source(node.at.source.name, node.text, node.at))
            return read_type(inner, declared=declared)
        case Literal(value=str()):
            raise node.at.error(f"write the type without quotes: {_TYPES}")
        case FunctionCall(name="optional"):
            where = "for an attribute of an object in a variable's type"
            raise node.at.error(f"write optional(TYPE) or optional(TYPE, DEFAULT), {where}")
    raise node.at.error(f"this is not a type; write {_TYPES}")


def _object(attributes: Mapping[str, Expression], declared: bool) -> Type:
    members: dict[int | str, Type] = {}
    optional: dict[str, Expression | None] = {}
    for name, node in attributes.items():
        match node:
            case FunctionCall(name="optional", arguments=(inner, *rest)) if (
                declared and len(rest) < 2
            ):
                optional[name], node = next(iter(rest), None), inner
        members[name] = read_type(node, declared=declared)
    return Type("object", members, optional)


def _name(key: Expression) -> str:
    if not (isinstance(key, Literal) and isinstance(key.value, str)):
        raise key.at.error("write the attribute's name here, as in object({ name = string })")
    return key.value


def type_of(value: Value) -> Type:
    """The type of a constant."""
    if isinstance(value, tuple | dict):
        members = {key: type_of(each) for key, each in values.entries(value)}
        return Type("tuple" if isinstance(value, tuple) else "object", members)
    return ANY if value is None else Type(values.kind(value))


def convert(value: Value, wanted: Type) -> Value:
    """Convert a value, or raise ValueError."""
    members = wanted.members
    if value is None or wanted.kind == "any":
        return value
    if wanted.kind in _SIMPLE:
        return _SIMPLE[wanted.kind](value)
    if wanted.kind in ("list", "set"):
        items = [convert(each, members[0]) for each in values.to_collection(value)]
        return values.make_set(items) if wanted.kind == "set" else List(values.unify(items))
    if wanted.kind == "map":
        items = [convert(each, members[0]) for each in values.to_mapping(value).values()]
        return Map(zip(value, values.unify(items), strict=True))
    if wanted.kind == "tuple":
        if len(values.to_sequence(value)) != len(members):
            raise ValueError(f"expected a list of {len(members)} elements, got {len(value)}")
        return tuple(map(convert, value, members.values()))
    for name in members:
        if name not in values.to_mapping(value):
            raise ValueError(f"the attribute {quote(str(name))} is missing; add it")
    return {name: convert(value[name], member) for name, member in members.items()}
