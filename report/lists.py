"""Searching a list, narrowing it to one state, and cutting it into pages."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from .drafts import Visit

T = TypeVar("T")
ROWS = 50


class Listed(NamedTuple, Generic[T]):
    """One page of the rows that match."""

    rows: Sequence[T]
    first: int
    """The number of the first, from 1."""
    total: int
    page: int
    pages: int
    found: int
    """How many match the search, in whatever state."""
    states: Mapping[str, int]
    """The same by state. A row may be in several."""


def listed(
    visit: Visit,
    rows: Sequence[T],
    text_of: Callable[[T], str],
    states_of: Callable[[T], Collection[str]] = lambda _: (),
    states: Iterable[str] = (),
) -> Listed[T]:
    """Pick the rows whose text has each word of `q`, that are in `state`, and are on `page`."""
    if wanted := visit.asked("q").casefold().split():
        texts = (text_of(each).casefold() for each in rows)
        pairs = zip(rows, texts, strict=True)
        rows = [each for each, text in pairs if all(map(text.__contains__, wanted))]
    found, state, own = len(rows), visit.asked("state"), [*map(states_of, rows)]
    counts = Counter([name for names in own for name in names])
    if state:
        rows = [each for each, names in zip(rows, own, strict=True) if state in names]
    pages = max(-(-len(rows) // ROWS), 1)
    page = min(_page_number(visit.asked("page")), pages)
    start = (page - 1) * ROWS
    shown = {name: counts[name] for name in states if counts[name] or name == state}
    return Listed(rows[start : start + ROWS], start + 1, len(rows), page, pages, found, shown)


def _page_number(text: str) -> int:
    return max(int(text), 1) if text.isdecimal() and len(text) < 10 else 1
