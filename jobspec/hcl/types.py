"""Type constraints, such as `list(object({ name = string }))`, and conversion to them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from . import values
from .parser import parse_expression
from .source import Source, quote
from .syntax import Call, Expression, JsonString, Literal, Object, Reference, Tuple
from .values import List, Map, Value

_SIMPLE = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}
_TYPES = "string, number, bool, list(TYPE), set(TYPE), map(TYPE), tuple([...]) or object({...})"


class Type(NamedTuple):
    """`members` holds a tuple's types by position, an object's by name, a collection's under 0."""

    kind: str
    members: "Mapping[int | str, Type]" = MappingProxyType({})


ANY = Type("any")


def read_type(node: Expression, *, exact: bool = False) -> Type:
    """Read a constraint. An `exact` one cannot use `any`."""
    match node:
        case Reference(name="any", steps=()) if exact:
            raise node.at.error('a variable cannot use "any"; name the type, or remove "type"')
        case Reference(name="string" | "number" | "bool" | "any", steps=()):
            return Type(node.name)
        case Call(name="list" | "set" | "map", arguments=(inner,)):
            return Type(node.name, {0: read_type(inner, exact=exact)})
        case Call(name="tuple", arguments=(Tuple(items=items),)):
            return Type("tuple", {n: read_type(each, exact=exact) for n, each in enumerate(items)})
        case Call(name="object", arguments=(Object(pairs=pairs),)):
            return Type("object", {_name(key): read_type(each, exact=exact) for key, each in pairs})
        case JsonString():
            inner = parse_expression(Source(node.at.source.name, node.text, node.at))
            return read_type(inner, exact=exact)
        case Literal(value=str()):
            raise node.at.error(f"write the type without quotes: {_TYPES}")
        case Call(name="optional"):
            raise node.at.error("optional() is not supported; give the attribute in every value")
    raise node.at.error(f"this is not a type; write {_TYPES}")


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
