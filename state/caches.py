"""A place for caches that are changed in place as they catch up with the store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Caches:
    """Lends each cache to one thread at a time. Another that wants it meanwhile starts afresh."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[int, Any]] = {}
        self._lent: set[object] = set()

    def drop_unused(self) -> None:
        """Forget those that were not lent since the last call. They may hold collected jobs."""
        lent, self._lent = self._lent, set()
        for make in self._kept.copy().keys() - lent:
            self._kept.pop(make, None)

    def roll_back_to(self, index: int) -> None:
        """Forget those that have read past an index, as what they read was never committed."""
        for make, (seen, _) in self._kept.copy().items():
            if seen > index:
                self._kept.pop(make, None)

    @contextmanager
    def lend(self, make: Callable[[], T], index: int) -> Iterator[T]:
        """Lend one that has read nothing after an index. It is kept unless the block raises."""
        kept = self._kept
        self._lent.add(make)
        seen, cache = kept.pop(make, (0, None))
        if seen > index:
            kept[make] = seen, cache
            yield make()
            return
        yield (cache := cache or make())
        kept[make] = index, cache
