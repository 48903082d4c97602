"""What a field's declaration can say, and reading the declarations of a class."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache, reduce
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, NamedTuple, cast, get_args, get_origin

import attrs

from ..errors import Fault
from ..frozen import EMPTY, as_tuple, freeze
from .bounds import Bound
from .forms import form_of


class OnChange(Enum):
    """What a change of a job's field does to the job's running allocations."""

    REPLACES = auto()
    IN_PLACE = auto()
    SERVER = auto()
    """The store sets it, so it is no part of the specification, and input cannot give it."""


class Bearing(Enum):
    """How a job's field bears on placement."""

    FIT = auto()
    """It may decide which nodes suit a group, or have room for it."""
    PRECEDENCE = auto()
    """It decides only when the job's turn comes, or whom it may displace."""
    ANY_NODE = auto()
    """It decides neither. It may still rank the nodes, or say how many allocations there are."""


class DeclaredField(NamedTuple):
    """All that is known of a field. `field` takes those from `json` on as options."""

    name: str = ""
    type: Any = Any
    """Its annotation, without `| None`."""
    default: Any = attrs.NOTHING
    inner: Any = None
    """The attrs class that it holds, alone or in a sequence or mapping."""
    bound: Bound | None = None
    """Of its value, or of each item of its sequence."""
    change: OnChange = OnChange.REPLACES
    bearing: Bearing = Bearing.FIT

    json: str = ""
    """Its key. By default its name in capitals: `node_pool` is `NodePool`, `job_id` is `JobID`."""
    hcl: str | None = ""
    """Its word. By default its name, in the singular for a block that repeats. None for no word."""
    label: bool = False
    """HCL gives it as its block's label."""
    internal: bool = False
    """Input has it in another shape, or not at all."""
    parse: Callable[[Any], Any] | None = None
    """Reads its JSON, in place of the rule for its type. It may raise ValueError."""
    endless: str = ""
    """A word that input may give for -1. For a duration, both mean `NEVER`."""
    unix: bool = False
    """A time that is written in nanoseconds since 1970, and not as RFC 3339 text."""
    shown: bool = True
    """False if the API's JSON leaves it out."""
    required: bool = False
    """JSON must give it, as it must any field that has no default."""
    most: int | None = None
    """The most items that its sequence may have."""
    checked: bool = True
    """False if the bounds inside it hold only at times, so that a validator's rule applies them."""
    unused: str = ""
    """A warning, for input that gives it."""
    kept: bool = True
    """For a field of a `JsonObject` beside a class: whether it goes to that class's `extra`."""
    unless: str = ""
    """The one field inside it whose change replaces allocations, though it is `IN_PLACE`."""
    unordered: bool = False
    """The order of its items changes nothing that runs."""

    @property
    def container(self) -> Any:
        """`Sequence`, `Mapping` or None."""
        return origin if (origin := get_origin(self.type)) in (Sequence, Mapping) else None

    def too_many(self, items: Sequence[Any]) -> str | None:
        """Say what is wrong with a sequence that is longer than `most`."""
        is_long = self.most and len(items) > self.most
        return f"must be at most {self.most:,}, got {len(items):,}" if is_long else None

    def out_of_bounds(self, value: Any) -> list[Fault]:
        """Apply its bound to a value, or to each item of a sequence."""
        if not self.bound or value is None:
            return []
        items = enumerate(value) if self.container is Sequence else [(None, value)]
        found = ((number, self.bound(each)) for number, each in items)
        return [Fault("" if n is None else f"[{n}]", why) for n, why in found if why]


Trait = Bound | OnChange | Bearing


def field(
    default: Any = attrs.NOTHING, *traits: Trait, kw_only: bool = False, **options: Any
) -> Any:
    """Make an attrs field with a declaration. See `declare` for the arguments.

    With a tuple for its default it takes any sequence, and with `EMPTY` any mapping.
    """
    converter = as_tuple if isinstance(default, tuple) else freeze if default is EMPTY else None
    metadata = declare(*traits, **options)
    if kw_only:
        return attrs.field(default=default, converter=converter, metadata=metadata, kw_only=True)
    return attrs.field(default=default, converter=converter, metadata=metadata)


def unused(warning: str, **options: Any) -> Any:
    """Make a field that input may give, but that has no effect."""
    return field(None, unused=warning, kept=False, **options)


def declare(*traits: Trait, **options: Any) -> dict[type, DeclaredField]:
    """Give the metadata for `attrs.field`, which type checkers need for a required field.

    Traits are bounds, of which the first that fails is reported, an `OnChange` and a `Bearing`.
    Options are those of `DeclaredField`.
    """
    bounds: list[Bound] = []
    for trait in traits:
        if isinstance(trait, Enum):
            options["change" if isinstance(trait, OnChange) else "bearing"] = trait
        else:
            bounds.append(trait)
    if bounds:
        options["bound"] = reduce(_both, bounds)
    return {DeclaredField: DeclaredField(**options)}


def _both(first: Bound, second: Bound) -> Bound:
    return lambda value: first(value) or second(value)


@cache
def declared(kind: type) -> tuple[DeclaredField, ...]:
    """List the fields of an attrs class, in order, with their declarations filled in."""
    return tuple(_completed(each, form_of(kind).snake_case) for each in attrs.fields(kind))


def _completed(attribute: attrs.Attribute, snake_case: bool) -> DeclaredField:
    given = attribute.metadata.get(DeclaredField, DeclaredField())
    name, kind = attribute.name, cast(Any, attribute.type)
    if isinstance(kind, UnionType) and get_args(kind)[1:] == (NoneType,):
        kind = get_args(kind)[0]
    parts: list[Any] = [kind, *get_args(kind)]
    inner = next(filter(attrs.has, parts), None)
    capitals = "".join("ID" if word == "id" else word.title() for word in name.split("_"))
    word = re.sub(r"ies$", "y", name).removesuffix("s") if inner and inner is not kind else name
    has_word = given.hcl is not None and not given.internal and given.change is not OnChange.SERVER
    return given._replace(
        name=name,
        type=kind,
        default=attribute.default,
        inner=inner,
        json=given.json or (name if snake_case else capitals),
        hcl=(given.hcl or word) if has_word else None,
        required=given.required or attribute.default is attrs.NOTHING,
    )


def fields_beside(kind: type) -> tuple[DeclaredField, ...]:
    """List what the files and the JSON of a class have beside its own fields."""
    return declared(beside) if (beside := form_of(kind).beside) else ()


@cache
def input_fields(kind: type) -> Mapping[str, DeclaredField]:
    """Give all the fields that the JSON of a class may have, by their keys in lower case."""
    fields = (*declared(kind), *fields_beside(kind))
    return {each.json.lower(): each for each in fields if not each.internal}


def fields_within(kind: type) -> Iterator[DeclaredField]:
    """Walk the `input_fields` of a class, and of every class inside it."""
    for each in input_fields(kind).values():
        yield each
        yield from fields_within(each.inner) if each.inner else ()


def placement_key(job: object, group: object, *, precedence: bool = False) -> Hashable:
    """Give all that decides where one allocation of a job's group fits.

    With `precedence`, it also has what decides when its turn comes and whom it may displace.
    A field counts unless its declaration says `ANY_NODE`.
    """
    return _key_of(type(job), precedence)(job), _key_of(type(group), precedence)(group)


@cache
def _key_of(kind: type, precedence: bool) -> Callable[[Any], Hashable]:
    def counts(field: DeclaredField) -> bool:
        wanted = (Bearing.FIT, Bearing.PRECEDENCE) if precedence else (Bearing.FIT,)
        return field.bearing in wanted and field.change is not OnChange.SERVER

    def is_whole(field: DeclaredField) -> bool:
        inside = declared(field.inner) if field.inner else ()
        return all(counts(each) and is_whole(each) for each in inside)

    fields = [each for each in declared(kind) if counts(each)]
    whole = attrgetter("__class__", *(each.name for each in fields if is_whole(each)))
    parts = [(f.name, f.container, _key_of(f.inner, precedence)) for f in fields if not is_whole(f)]

    def key_of(value: Any) -> Hashable:
        key: list[Hashable] = [whole(value)]
        for name, container, inner_key in parts:
            held = getattr(value, name)
            if container is None:
                key.append(held and inner_key(held))
            else:
                key.append(tuple(map(inner_key, held.values() if container is Mapping else held)))
        return tuple(key)

    return key_of if parts else whole
