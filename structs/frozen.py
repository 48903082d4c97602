"""Containers that cannot change, so that a value can be shared between snapshots and threads."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial, wraps
from typing import Any, NoReturn, TypeVar
from weakref import ref

import attrs

K = TypeVar("K")
V = TypeVar("V")
_new, _set = object.__new__, object.__setattr__


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("Steppe's values are frozen; build a changed copy with attrs.evolve")


class FrozenDict(dict[K, V]):
    """A dict, to JSON and to `==`, that refuses every change."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(frozenset(self.items())) if self else 0

    def __reduce__(self) -> tuple[type, tuple[dict[K, V]]]:
        return FrozenDict, (dict(self),)


class FrozenList(list[V]):
    """A list inside free-form JSON that refuses every change."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[type, tuple[list[V]]]:
        return FrozenList, (list(self),)


EMPTY: FrozenDict[Any, Any] = FrozenDict()
_FROZEN = frozenset({FrozenDict, FrozenList, str, int, bool, float})


def freeze(value: Any) -> Any:
    """Freeze containers at every depth. A tuple becomes a list, as the store would return it."""
    if type(value) in _FROZEN:
        return value
    if isinstance(value, (dict, Mapping)):
        return FrozenDict({key: freeze(each) for key, each in value.items()}) if value else EMPTY
    if isinstance(value, list | tuple):
        return FrozenList(map(freeze, value))
    return value


def thaw(value: Any) -> Any:
    """A plain, changeable copy of free-form JSON."""
    if isinstance(value, Mapping):
        return {key: thaw(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [thaw(each) for each in value]
    return value


def exact(value: Any) -> Any:
    """Free-form JSON in a form that compares as JSON does: `true` is not `1`."""
    if isinstance(value, Mapping):
        return FrozenDict({key: exact(each) for key, each in value.items()})
    if isinstance(value, list):
        return FrozenList(map(exact, value))
    return (value,) if isinstance(value, bool) else value


def map_field() -> Any:
    """An attrs field that holds a mapping, empty by default."""
    return attrs.field(default=EMPTY, converter=freeze)


def tuple_field(default: Iterable[Any] = ()) -> Any:
    """An attrs field that holds a tuple, and takes any sequence."""
    return attrs.field(default=tuple(default), converter=as_tuple)


def amended(value: V, **fields: Any) -> V:
    """`attrs.evolve` for a class without slots. It is quicker, as it converts nothing."""
    names = _names(kind := type(value))
    if names is None:
        return attrs.evolve(value, **fields)
    assert names.issuperset(fields), f"not all are fields: {list(fields)}"
    copy = _new(kind)
    _set(copy, "__dict__", value.__dict__ | fields)
    return copy


def sparse(kind: type[V]) -> Callable[[dict[str, Any]], V]:
    """`kind(**fields)` for a class without slots, several times as fast and as small.

    It converts nothing, and keeps the dict. The defaults go on the class, so that an instance
    need hold only the fields that differ from them.
    """
    for field in attrs.fields(kind):  # pyright: ignore[reportArgumentType]
        if field.default is not attrs.NOTHING:
            setattr(kind, field.name, field.default)

    def build(fields: dict[str, Any]) -> V:
        value = _new(kind)
        _set(value, "__dict__", fields)
        return value

    return build


@cache
def _names(kind: type) -> frozenset[str] | None:
    """Give a class's fields, or None for a caller's subclass that keeps some in slots."""
    slotted = any(vars(each).get("__slots__") for each in kind.__mro__)
    return None if slotted else frozenset(attrs.fields_dict(kind))


def by_identity(compute: Callable[[K], V]) -> Callable[[K], V]:
    """Cache a function of a frozen value that many share, and that would be slow to hash.

    A result goes when its value does, so it must not refer to that value.
    """
    known: dict[int, tuple[ref[K], V]] = {}

    @wraps(compute)
    def recall(value: K) -> V:
        if (entry := known.get(key := id(value))) is None:
            entry = known[key] = ref(value, partial(known.pop, key)), compute(value)
        return entry[1]

    return recall


def keep_newest(cache: dict[Any, Any], count: int) -> None:
    """Cut a cache down to the entries that were added last."""
    # Other threads may share it, so its keys are copied in one step.
    for key in list(cache)[:-count]:
        cache.pop(key, None)


def as_tuple(items: Iterable[V]) -> tuple[V, ...]:
    """Convert any sequence but a string."""
    if isinstance(items, str):
        raise TypeError(f"expected a sequence, got the string {items!r}")
    return tuple(items)
