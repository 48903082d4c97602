"""The vocabulary for describing a file's blocks and attributes, and their API JSON."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..structs.codec.nomad.nomad_json import ENDLESS
from ..structs.syntax.duration import parse_nanoseconds
from .hcl import values
from .hcl.values import Value
from .locations import Located

_ZERO: Any = object()
_CAPITALS = {
    *("cidr", "cni", "cpu", "dns", "gpu", "grpc", "id", "ip", "numa", "sds", "sni", "tcp", "tls"),
    *("ttl", "ui", "uid", "url"),
}


class Kind(NamedTuple):
    """How to read a value, and what stands for it where the API has no null."""

    read: Callable[[Value], Any]
    zero: Any = None


def _duration(value: Value) -> int:
    """A bare number counts nanoseconds."""
    if not isinstance(value, str):
        return values.to_integer(value)
    if len(value) > 255:
        raise ValueError('this is too long for a duration; write one such as "90s"')
    return parse_nanoseconds(value)


def _span(value: Value) -> int:
    """For the fields that Nomad lacks: whoever writes `grace = 60` does not mean nanoseconds."""
    return _duration(values.to_string(value))


def _span_or_never(value: Value) -> int:
    try:
        return ENDLESS if value == "never" else _span(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "never"') from None


def _text_map(value: Value) -> dict[str, str]:
    return {key: values.to_string(each) for key, each in values.to_mapping(value).items()}


TEXT = Kind(values.to_string, "")
INT = Kind(values.to_integer, 0)
BOOL = Kind(values.to_bool, False)
DURATION = Kind(_duration, 0)
SPAN = Kind(_span)
SPAN_OR_NEVER = Kind(_span_or_never)
TEXTS = Kind(values.to_strings)
INTS = Kind(lambda value: [values.to_integer(each) for each in values.to_collection(value)])
TEXT_MAP = Kind(_text_map)


class Attr(NamedTuple):
    """`name = value`. Every field's `key` is by default its name in capitals."""

    kind: Kind
    key: str = ""
    default: Any = _ZERO
    required: bool = False


class One(NamedTuple):
    """A block that may appear once."""

    schema: "Schema"
    key: str = ""


class Many(NamedTuple):
    """A block that may repeat. It becomes a list, or a map from its labels."""

    schema: "Schema"
    key: str = ""
    by_label: bool = False


class Pairs(NamedTuple):
    """A block with any attributes, all of one kind. Some may also be `assigned` a map."""

    key: str = ""
    kind: Kind = TEXT
    assigned: bool = False


class Free(NamedTuple):
    """A block with no schema, such as a driver's `config`."""

    key: str = ""


class Raw(NamedTuple):
    """An attribute or a block for another reader. Its key lists such items, each with its scope."""

    key: str = ""


Field = Attr | One | Many | Pairs | Free | Raw


class Schema:
    """One kind of block.

    label: the key that takes the block's label, if it has one.
    zeros: unset text, numbers and booleans appear as "", 0 and false rather than not at all.
    api: fields that only API JSON has, with the value that a parsed block gives them.
    finish: reshapes the parsed block, in place. Keys that start with "_" are for it to remove.
    """

    def __init__(
        self,
        fields: Mapping[str, Field | Kind],
        *,
        label: str = "",
        zeros: bool = False,
        api: Mapping[str, Any] | None = None,
        finish: Callable[[Located], None] | None = None,
    ) -> None:
        self.fields = {name: _complete(name, each, zeros) for name, each in fields.items()}
        self.label = label
        self.finish = finish
        self.api = {**(api or {}), **({label: None} if label else {})}
        keyed = self.api | {each.key: each for each in self.fields.values()}
        self.api_keys = {key.lower(): (key, each) for key, each in keyed.items() if key[0] != "_"}
        defaults = {f.key: f.default for f in self.fields.values() if isinstance(f, Attr)}
        self.defaults = {
            key: value
            for key, value in (defaults | self.api).items()
            if value is not None and not isinstance(value, One | Many)
        }


def _complete(name: str, given: Field | Kind, zeros: bool) -> Field:
    field = Attr(given) if isinstance(given, Kind) else given
    if isinstance(field, Attr) and field.default is _ZERO:
        field = field._replace(default=field.kind.zero if zeros else None)
    words = (word.upper() if word in _CAPITALS else word.title() for word in name.split("_"))
    return field._replace(key=field.key or "".join(words))
