"""A queue of known length whose items are made only when they are wanted."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class LazyQueue(Generic[T]):
    """Has the methods of a deque that placing needs. A job that lacks many pays for those it tries.

    Making an item may read the evaluation's snapshot, so a queue must not outlive that.
    """

    def __init__(self, items: Iterable[T] = (), length: int = 0) -> None:
        """Stand for the first `length` of these items."""
        self._made: list[T] = []
        self._rest, self._start, self._end = islice(items, length), 0, length

    @classmethod
    def of(cls, items: Collection[T]) -> "LazyQueue[T]":
        return cls(items, len(items))

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, position: int) -> T:
        if not 0 <= position < len(self):
            raise IndexError(position)
        if (lacking := self._start + position + 1 - len(self._made)) > 0:
            self._made += islice(self._rest, lacking)
        return self._made[self._start + position]

    def __iter__(self) -> Iterator[T]:
        made = self._made
        for position in range(self._start, self._end):
            if position == len(made):
                made.append(next(self._rest))
            yield made[position]

    def __contains__(self, item: object) -> bool:
        return any(each == item for each in self)

    def __iadd__(self, items: Collection[T]) -> Self:
        self._rest, self._end = chain(self._rest, items), self._end + len(items)
        return self

    def append(self, item: T) -> None:
        """Add an item at the end. That makes all those before it."""
        self._made += self._rest
        self._made.append(item)
        self._end += 1

    def popleft(self) -> T:
        first = self[0]
        self._start += 1
        return first
