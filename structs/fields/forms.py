"""What holds for the JSON of a whole class."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, TypeVar

import attrs

from ..frozen import EMPTY

C = TypeVar("C", bound=type)
Reshape = Callable[[dict[str, Any]], dict[str, Any]]


class UnknownKeys(Enum):
    """What becomes of an unknown key.

    Nomad's clients send every field that they know, so one that is null or empty passes in silence,
    and one that is likely a misspelling is refused, unless the member says otherwise.
    """

    WARNED = auto()
    REFUSED = auto()
    """For a restriction, which would be looser without it."""
    FORBIDDEN = auto()
    """For Steppe's own formats. Even an empty one is refused."""
    PASSED = auto()
    """For a few fields of a record that may be sent whole."""
    TOLERATED = auto()
    """For news that a refusal would lose. Even a likely misspelling gets only a warning."""


class JsonForm(NamedTuple):
    """The options of `json_form`."""

    unknown: UnknownKeys = UnknownKeys.WARNED
    ignored: Sequence[str] = ()
    """Keys that are known and not read, such as those that a GET adds."""
    advice: Mapping[str, str] = EMPTY
    """By its key in lower case, the fault for a key that belongs somewhere else."""
    snake_case: bool = False
    """Its keys are its fields' names."""
    json_paths: bool = False
    """The path of a fault has its keys, and not its fields' names."""
    beside: type | None = None
    """The `JsonObject` that declares what its JSON has beside its own fields."""
    read: Reshape | None = None
    """Brings JSON of another shape, with its keys in lower case, to that of its fields."""
    write: Reshape | None = None
    """The reverse, with keys as they are spelt."""


_FORMS: dict[type, JsonForm] = {object: JsonForm()}


@cache
def form_of(kind: type) -> JsonForm:
    """Give the form of a class, or that of its nearest base that has one."""
    return next(_FORMS[each] for each in kind.__mro__ if each in _FORMS)


def json_form(**options: Any) -> Callable[[C], C]:
    """Make a class decorator that sets options of `JsonForm`, and leaves the others as they are."""

    def decorate(kind: C) -> C:
        _FORMS[kind] = form_of(kind)._replace(**options)
        form_of.cache_clear()
        return kind

    return decorate


class JsonObject:
    """The base of attrs classes that exist to be read from JSON, such as a request's body.

    The reader checks their bounds too. They get no generated methods, which keeps imports quick.
    A subclass takes the options of `JsonForm` as keywords. With `beside=Task`, it declares what a
    task's JSON has beside the fields of `Task`.
    """

    def __init_subclass__(cls, beside: type | None = None, **options: Any) -> None:
        attrs.define(cls, init=False, repr=False, eq=False, slots=False, kw_only=True)
        for each in attrs.fields(cls):
            if each.default is not attrs.NOTHING:
                setattr(cls, each.name, each.default)
        json_form(**options)(cls)
        if beside:
            json_form(beside=cls)(beside)

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields
