"""What one file may cost. Text can come from a stranger, so all work is counted."""

from typing import Any, NamedTuple

from .numbers import is_plain
from .source import ParseError, Position

MAX_SIZE = 4 * 2**20
MAX_DEPTH = 100
MAX_STEPS = 200_000

TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep; flatten it"
_TOO_BIG = f"this expands to more than {MAX_SIZE // 2**20} MiB; make it smaller"
_TOO_LONG = f"this takes more than {MAX_STEPS:,} steps to evaluate; make it smaller or loop less"


class LimitError(ParseError):
    """A limit was passed. `try()` and `can()` do not catch this."""


def check_size(size: int, at: Position) -> None:
    """Refuse a value that would be larger than a file may be."""
    if size > MAX_SIZE:
        raise at.error(_TOO_BIG, LimitError)


class Extent(NamedTuple):
    """How large a value is."""

    size: int  # about the length of the value when written out
    items: int
    depth: int


_FRACTION = Extent(160, 40, 0)  # writing one out takes as long as many simple items


class Budget:
    """Counts the steps taken for one file, and the size of what it has produced."""

    def __init__(self) -> None:
        self._steps = 0
        self._output = 0
        # Values share their parts, so one that is vast when written out can be cheap to build.
        # Remembering each container keeps measuring cheap too; holding it keeps its id unique.
        self._measured: dict[int, tuple[object, Extent]] = {}

    def spend(self, steps: int, at: Position) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise at.error(_TOO_LONG, LimitError)

    def handle(self, value: Any, at: Position) -> None:
        """Pay for one pass over a whole value."""
        size, items, _ = self.measure(value, at)
        self.spend(size // 512 + items // 4, at)

    def produce(self, size: int, at: Position) -> None:
        self._output += size
        check_size(self._output, at)

    def measure(self, value: Any, at: Position, room: int = MAX_DEPTH) -> Extent:
        """Measure a value, and refuse one that is too big or too deep."""
        if isinstance(value, str):
            extent = Extent(len(value) + 1, 1, 0)
        elif value is None or is_plain(value):
            return Extent((value or 0).bit_length() // 3 + 1, 1, 0)
        elif not isinstance(value, tuple | list | dict):
            return _FRACTION
        elif known := self._measured.get(id(value)):
            extent = known[1]
        else:
            extent = self._measure_container(value, at, room)
        if extent.depth > room:
            raise at.error(TOO_DEEP, LimitError)
        check_size(extent.size, at)
        return extent

    def _measure_container(self, value: Any, at: Position, room: int) -> Extent:
        if room == 0:
            raise at.error(TOO_DEEP, LimitError)
        is_map = isinstance(value, dict)
        size, items, depth = 2 + (sum(map(len, value)) if is_map else 0), 1, 0
        for each in value.values() if is_map else value:
            inner = self.measure(each, at, room - 1)
            size, items, depth = size + inner.size, items + inner.items, max(depth, inner.depth)
        extent = Extent(size, items, depth + 1)
        self._measured[id(value)] = value, extent
        return extent
