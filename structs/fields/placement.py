"""The key under which the scheduler may treat one group of a job as it does another."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any

from .declaration import Bearing, DeclaredField, OnChange, declared


def placement_key(job: object, group: object, *, precedence: bool = False) -> Hashable:
    """Give all that decides where one allocation of a job's group fits.

    With `precedence`, it also has what decides when its turn comes and whom it may displace.
    A field counts unless its declaration says `ANY_NODE`.
    """
    return _key_of(type(job), precedence)(job), _key_of(type(group), precedence)(group)


@cache
def _key_of(kind: type, precedence: bool) -> Callable[[Any], Hashable]:
    def counts(field: DeclaredField) -> bool:
        wanted = field.bearing is Bearing.FIT or (
            precedence and field.bearing is Bearing.PRECEDENCE
        )
        return wanted and field.change is not OnChange.SERVER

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
