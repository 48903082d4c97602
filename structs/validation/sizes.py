"""How many bytes values would take if nothing in them were shared."""

from collections.abc import Mapping
from itertools import chain

import attrs

from .. import limits

PER_VALUE = 16
"""What each key and value counts besides its text, so that many small ones add up too."""


class Scales:
    """Weighs plain and attrs values. One that is met again counts again, but is walked once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, int]] = {}

    def weigh(self, value: object, depth: int = 0) -> int:
        if value is None or isinstance(value, int | float) or depth > limits.NESTING:
            return PER_VALUE
        if isinstance(value, str) and value.isascii():
            return PER_VALUE + len(value)
        if (known := self._known.get(id(value))) is None:
            known = self._known[id(value)] = value, PER_VALUE + self._content(value, depth + 1)
        return known[1]

    def _content(self, value: object, depth: int) -> int:
        if isinstance(value, str):
            return len(value.encode(errors="surrogatepass"))
        if isinstance(value, list | tuple):
            parts = value
        elif isinstance(value, Mapping):
            parts = chain(value, value.values())
        else:
            parts = attrs.astuple(value, recurse=False) if attrs.has(type(value)) else ()  # pyright: ignore[reportArgumentType]
        return sum([self.weigh(each, depth) for each in parts])
