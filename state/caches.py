"""A place for caches that are changed in place as they catch up with the store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Caches:
    """Lends each cache to one thread at a time.

    Another that wants it meanwhile, or that reads an earlier index, gets a spare. So a page or a
    status does not start afresh each time that it meets the scheduler.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[object, int], tuple[int, Any]] = {}
        """By its maker and its place on the shelf, each cache with the index that it has read."""
        self._lent: set[tuple[object, int]] = set()

    def drop_unused(self) -> None:
        """Forget those that were not lent since the last call. They may hold collected jobs."""
        lent, self._lent = self._lent, set()
        for key in self._kept.copy().keys() - lent:
            self._kept.pop(key, None)

    def roll_back_to(self, index: int) -> None:
        """Forget those that have read past an index, as what they read was never committed."""
        for key, (seen, _) in self._kept.copy().items():
            if seen > index:
                self._kept.pop(key, None)

    @contextmanager
    def lend(self, make: Callable[[], T], index: int) -> Iterator[T]:
        """Lend one that has read nothing after an index. It is kept unless the block raises."""
        cache = self._take((make, 0), index) or self._take((make, 1), index) or make()
        yield cache
        key = make, int((make, 0) in self._kept)
        self._kept[key] = index, cache
        self._lent.add(key)

    def _take(self, key: tuple[object, int], index: int) -> Any:
        seen, cache = self._kept.pop(key, (0, None))
        if seen <= index:
            return cache
        self._kept[key] = seen, cache
        return None
