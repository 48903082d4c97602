"""Caches that are bounded in bytes, for whatever users' input can make large.

A value counts as the length of its text or of its stored form. Decoded, it takes a few times that.
"""

from collections.abc import Callable, Collection, Hashable
from functools import lru_cache, wraps
from typing import Any, Generic, ParamSpec, TypeVar, cast

import attrs

P = ParamSpec("P")
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
MIB = 1 << 20


def size_of(key: object) -> int:
    """The length of the text in a key. A value of any other kind may tell its own, as `nbytes`."""
    if isinstance(key, str | bytes):
        return len(key)
    if isinstance(key, tuple):
        return sum(map(size_of, key))
    if isinstance(key, type):
        return 0
    return len(repr(key)) if attrs.has(type(key)) else getattr(key, "nbytes", 0)


def weigh_ports(key: object, ports: Collection[int] | None) -> int:
    """Weigh an entry of a function that gives ports, as a few characters can name them all."""
    return size_of(key) + (0 if isinstance(ports, range | None) else 64 * len(ports))


def cached(
    count: int, *, budget: int = 2 * MIB, weigh: Callable[[Any, Any], int] | None = None
) -> Callable[[Callable[P, V]], Callable[P, V]]:
    """`lru_cache(count)`, emptied whenever it has taken in `budget` bytes.

    An entry counts as `size_of` its arguments, or as `weigh(arguments, result)`. Only a miss does
    any counting, so a hit costs no more than in `lru_cache`.
    """

    def decorate(compute: Callable[P, V]) -> Callable[P, V]:
        taken = 0

        @lru_cache(count)
        @wraps(compute, updated=())
        def recall(*arguments: Any, **options: Any) -> V:
            nonlocal taken
            result, key = compute(*arguments, **options), (*arguments, *options.values())
            taken += (size := weigh(key, result) if weigh else size_of(key))
            if taken > budget:
                recall.cache_clear()
                taken = size
            return result

        return cast("Callable[P, V]", recall)

    return decorate


class Newest(Generic[K, V]):
    """The values that were added last. Past either limit, it keeps only half as much.

    Threads may share it. Each step is one call on a dict, and a race only miscounts until the next
    time that it is cut.
    """

    def __init__(self, count: int, budget: int) -> None:
        self._count, self._budget, self._taken = count, budget, 0
        self._values: dict[K, V] = {}
        self._sizes: dict[K, int] = {}
        self.get = self._values.get

    def size(self, key: K) -> int:
        return self._sizes.get(key, 0)

    def has_room(self, size: int) -> bool:
        return len(self._values) < self._count and self._taken + size <= self._budget

    def add(self, key: K, value: V, size: int) -> V:
        """Keep a value and return it, or return the one that the key has already."""
        if (known := self._values.get(key)) is not None:
            return known
        if not self.has_room(size):
            self._cut()
        self._taken += size
        self._sizes[key] = size
        return self._values.setdefault(key, value)

    def _cut(self) -> None:
        newest_first, kept, taken = list(self._values)[::-1], 0, 0
        for key in newest_first[: self._count // 2]:
            if taken + (size := self._sizes.get(key, self._budget)) > self._budget // 2:
                break
            kept, taken = kept + 1, taken + size
        for key in newest_first[kept:]:
            self._values.pop(key, None)
            self._sizes.pop(key, None)
        self._taken = taken
