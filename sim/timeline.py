"""Means over time of the levels of a run, in a bounded number of stretches."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

MOST_STRETCHES = 256
Sums = defaultdict[Hashable, float]


class Timeline:
    """Sums levels over stretches of microseconds, which merge in pairs as a run grows."""

    def __init__(self, expected: int) -> None:
        self.width = max(1_000_000, -(-expected // (MOST_STRETCHES * 3 // 4)))
        self.end = 0
        self._sums: list[Sums] = []

    def extend(self, until: int, levels: Mapping[Hashable, float]) -> None:
        """Note that these levels held from the end so far until then."""
        while until > self.width * MOST_STRETCHES:
            pairs = (self._sums[at : at + 2] for at in range(0, len(self._sums), 2))
            self._sums, self.width = [*map(_added, pairs)], self.width * 2
        while self.end < until:
            number = self.end // self.width
            if number == len(self._sums):
                self._sums.append(defaultdict(float))
            sums, length = self._sums[number], min(until, (number + 1) * self.width) - self.end
            for key, level in levels.items():
                sums[key] += level * length
            self.end += length

    def stretches(self) -> Iterator[tuple[int, int, Sums]]:
        """Yield each one's start, end and means."""
        for number, sums in enumerate(self._sums):
            start, end = number * self.width, min(self.end, (number + 1) * self.width)
            yield start, end, _divided(sums, end - start)

    def means(self) -> Sums:
        return _divided(_added(self._sums), self.end)


def _added(parts: list[Sums]) -> Sums:
    total: Sums = defaultdict(float)
    for part in parts:
        for key, amount in part.items():
            total[key] += amount
    return total


def _divided(sums: Sums, length: int) -> Sums:
    return defaultdict(float, {key: amount / length for key, amount in sums.items()})
