"""A cell of the map, drawn as SVG paths into which only numbers go."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from markupsafe import Markup

WIDTH, HEIGHT, LOW_HEIGHT = 36, 28, 16
"""A cell is low where its box has no cards."""
MOST_BARS = 16
Bar = float | None
"""The booked part of a card, or None if it is unhealthy."""
_EDGE, _INSIDE, _METER, _CARD_HEIGHT, _WIDEST_CARD = 2, 32, 31, 15, 8
_Shape = tuple[str, str]


def draw(bars: Sequence[Bar], cpu: float, memory: float, state: str, height: int) -> Markup:
    """Draw one cell: its cards, its meters of CPU and memory, and the mark of its state."""
    cards = tuple([None if each is None else _visible(each, _CARD_HEIGHT) for each in bars])
    meters = _visible(cpu, _METER), _visible(memory, _METER)
    return Markup(_drawn_cards(cards) + _drawn_meters(*meters, state, height))


@lru_cache(maxsize=2048)
def _drawn_cards(filled: tuple[int | None, ...]) -> str:
    return _paths(_cards(filled))


@lru_cache(maxsize=2048)
def _drawn_meters(cpu: int, memory: int, state: str, height: int) -> str:
    mark = _mark(state, height)
    return _paths([*_meters(cpu, memory, height), *([("halo", mark), ("mark", mark)] * bool(mark))])


def _paths(shapes: Iterable[_Shape]) -> str:
    """Join the shapes of each look. What is free goes under the rest."""
    paths = defaultdict[str, str](str)
    for look, path in sorted(shapes, key=lambda each: each[0] != "free"):
        paths[look] += path
    return "".join(f'<path class="{look}" d="{path}"/>' for look, path in paths.items())


def condensed(parts: Sequence[float], unhealthy: bool) -> list[Bar]:
    """Sum many cards up as eight bars, the fullest first. The last tells of unhealthy ones."""
    ordered, count = sorted(parts, reverse=True), min(len(parts), 8 - unhealthy)
    slices = (
        ordered[len(parts) * n // count : len(parts) * (n + 1) // count] for n in range(count)
    )
    return [*(sum(each) / len(each) for each in slices), *[None] * unhealthy]


def _box(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:.3g} {y:.3g}h{width:.3g}v{height:.3g}h-{width:.3g}z"


def _visible(part: float, length: int) -> int:
    """Scale a part so that a little is never drawn as nothing, nor nearly all as all."""
    return length if part >= 1 else min(max(round(part * length), int(part > 0)), length - 1)


def _cards(heights: Sequence[int | None]) -> Iterator[_Shape]:
    for at, filled in enumerate(heights):
        step = min(_INSIDE / len(heights), _WIDEST_CARD)
        x, width = _EDGE + at * step, step - 1
        if filled is None:  # an exclamation mark
            yield "unhealthy", _box(x, _EDGE, width, 9) + _box(x, _EDGE + 12, width, 3)
            continue
        if filled < _CARD_HEIGHT:
            yield "free", _box(x, _EDGE, width, _CARD_HEIGHT)
        if filled:
            look = "whole" if filled == _CARD_HEIGHT else "shared"
            yield look, _box(x, _EDGE + _CARD_HEIGHT - filled, width, filled)


def _meters(cpu: int, memory: int, height: int) -> Iterator[_Shape]:
    thickness = 3 if height == HEIGHT else 5
    bottom = height - _EDGE - thickness
    for look, length, y in (("cpu", cpu, bottom - thickness - 1), ("memory", memory, bottom)):
        yield "free", _box(_EDGE, y, _METER, thickness)
        if length:
            yield look, _box(_EDGE, y, length, thickness)


def _mark(state: str, height: int) -> str:
    low = height - 3
    slash = f"M4 {low}L32 3"
    if state in ("down", "disconnected"):
        return f"{slash}M4 3L32 {low}"
    if state in ("draining", "maintenance"):
        return f"M18 3V{low}m-7 -7l7 7l7 -7"
    return slash if state in ("ineligible", "initializing") else ""
