"""A file's blocks and attributes, and their API JSON. `schema_of` derives them from a class."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, get_args

from ..structs.blocks.job import own_fields
from ..structs.codec.nomad_json import write
from ..structs.fields import DeclaredField, JsonObject, UnknownKeys, declared, form_of
from ..structs.fields.declaration import fields_beside
from ..structs.frozen import EMPTY
from ..structs.syntax.duration import ENDLESS, parse_nanoseconds
from .hcl import values
from .hcl.values import Value
from .locations import Located


class Kind(NamedTuple):
    """How to read a value, and what stands for it where the API has no null."""

    read: Callable[[Value], Any]
    zero: Any = None


def _duration(value: Value) -> int:
    """Read a duration as Nomad does, for which a bare number counts nanoseconds."""
    if not isinstance(value, str):
        return values.to_integer(value)
    if len(value) > 255:
        raise ValueError('this is too long for a duration; write one such as "90s"')
    return parse_nanoseconds(value)


def _span(value: Value) -> int:
    """Read one of Steppe's own durations: whoever writes `grace = 60` means no nanoseconds."""
    return _duration(values.to_string(value))


def _span_or_never(value: Value) -> int:
    try:
        return ENDLESS if value == "never" else _span(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "never"') from None


def _amount(value: Value) -> int:
    try:
        return ENDLESS if value == "unlimited" else values.to_integer(value)
    except ValueError as error:
        raise ValueError(f'{error}; write a whole number or "unlimited"') from None


TEXT = Kind(values.to_string, "")
INT = Kind(values.to_integer, 0)
BOOL = Kind(values.to_bool, False)
DURATION = Kind(_duration, 0)
SPAN = Kind(_span)
SPAN_OR_NEVER = Kind(_span_or_never)
TEXTS = Kind(values.to_strings)
INTS = Kind(lambda value: [values.to_integer(each) for each in values.to_collection(value)])
_KINDS: dict[Any, Kind] = {
    int: INT,
    bool: BOOL,
    float: Kind(lambda value: values.to_plain(values.to_number(value))),
    timedelta: DURATION,
    Sequence[str]: TEXTS,
    Sequence[int]: INTS,
}
"""By a field's type. Any other is text."""
_ENDLESS_KINDS = {"never": SPAN_OR_NEVER, "unlimited": Kind(_amount)}


class Attr(NamedTuple):
    """`name = value`. Its `key` in the JSON has the `default` if it is not given."""

    kind: Kind
    key: str
    default: Any = None
    required: bool = False


class One(NamedTuple):
    """A block that may appear once."""

    schema: "Schema"
    key: str


class Many(NamedTuple):
    """A block that may repeat. It becomes a list, or a map from its labels."""

    schema: "Schema"
    key: str
    by_label: bool = False


class Pairs(NamedTuple):
    """A block with any attributes, all of one kind. Some may also be `assigned` a map."""

    key: str
    kind: Kind = TEXT
    assigned: bool = False


class Free(NamedTuple):
    """A block with no schema, such as a driver's `config`."""

    key: str


class Raw(NamedTuple):
    """An attribute or a block for another reader. Its key lists such items, each with its scope."""

    key: str


Field = Attr | One | Many | Pairs | Free | Raw


class Schema:
    """One kind of block.

    label: the key that takes the block's label, if it has one.
    api: the keys that only API JSON has, with the value that a parsed block gives them.
    finish: reshapes the parsed block, in place. Keys that start with "_" are for it to remove.
    if_labelled: for the word of a block inside it, the word that it stands for if it has a label.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        *,
        label: str = "",
        api: Mapping[str, Any] | None = None,
        finish: Callable[[Located], None] | None = None,
        if_labelled: Mapping[str, str] = EMPTY,
    ) -> None:
        self.fields, self.label, self.finish, self.if_labelled = fields, label, finish, if_labelled
        api = {**(api or {}), **({label: None} if label else {})}
        keyed = api | {each.key: each for each in fields.values()}
        self.api_keys = {key.lower(): (key, each) for key, each in keyed.items() if key[0] != "_"}
        defaults = {f.key: f.default for f in fields.values() if isinstance(f, Attr)} | api
        self.defaults = {
            key: value
            for key, value in defaults.items()
            if value is not None and not isinstance(value, One | Many)
        }


_SCHEMAS: dict[type, Schema] = {}


def schema_of(kind: type) -> Schema:
    """Give the schema of a class's block: derived from its fields, unless it was adjusted."""
    return _SCHEMAS.get(kind) or adjust(kind)


def adjust(kind: type, more: Mapping[str, Field] | None = None, **options: Any) -> Schema:
    """Set the schema of a class, before any class that holds it has one. See `derive`."""
    assert kind not in _SCHEMAS, f"{kind} is in use already"
    return _SCHEMAS.setdefault(kind, derive(kind, more, **options))


def derive(
    kind: type,
    more: Mapping[str, Field] | None = None,
    *,
    zeros: Sequence[str] = (),
    assigned: bool = False,
    label: str = "",
    **options: Any,
) -> Schema:
    """Make a schema from the declarations of a class, and of the one beside it.

    more: further fields by their words, or ones in place of those that are derived.
    zeros: the fields that appear as "", 0 or false if they are not given.
    assigned: its maps may be written `meta = { ... }` too.
    Other options are those of `Schema`.
    """
    fields: dict[str, Field] = {}
    only_json: dict[str, Any] = {}
    own = declared(kind)
    for each in (field for field in (*own, *fields_beside(kind)) if not field.internal):
        derived = _field(kind, each, assigned)
        if isinstance(derived, Attr) and each.name in zeros:
            derived = derived._replace(default=derived.kind.zero)
        elif isinstance(derived, Attr) and (issubclass(kind, JsonObject) or each not in own):
            derived = derived._replace(default=write(each.default))
        if each.label:
            label = each.json
        elif each.hcl:
            fields[each.hcl] = derived
        else:
            only_json[each.json] = derived if each.inner else getattr(derived, "default", None)
    return Schema({**fields, **(more or {})}, label=label, api=only_json, **options)


def _field(owner: type, field: DeclaredField, assigned: bool) -> Field:
    key = field.json
    if field.inner and field.container:
        return Many(schema_of(field.inner), key, by_label=field.container is Mapping)
    if field.inner:
        return One(schema_of(field.inner), key)
    if field.container is Mapping:
        held = get_args(field.type)[1]
        return Free(key) if held is Any else Pairs(key, _KINDS.get(held, TEXT), assigned)
    kind = _ENDLESS_KINDS.get(field.endless) or _KINDS.get(field.type, TEXT)
    is_own = field in own_fields(owner) or form_of(owner).unknown is UnknownKeys.FORBIDDEN
    return Attr(SPAN if kind is DURATION and is_own else kind, key)
