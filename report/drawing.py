"""A cell of the map as SVG paths, by their style's class. Only numbers go into them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

WIDTH, HEIGHT, LOW_HEIGHT = 36, 28, 16
"""A cell is low where its box has no cards."""
MOST_BARS = 16
Bar = float | None
"""The booked part of a card, or None if it is unhealthy."""
_EDGE, _INSIDE, _CARD_HEIGHT, _WIDEST_CARD = 2, 32, 15, 8
_Shape = tuple[str, str]


def draw(bars: Sequence[Bar], cpu: float, memory: float, state: str, height: int) -> dict[str, str]:
    """Draw one cell: its cards, its meters of CPU and memory, and the mark of its state."""
    paths: defaultdict[str, str] = defaultdict(str)
    for look, path in (*_cards(bars), *_meters(cpu, memory, height)):
        paths[look] += path
    if mark := _mark(state, height):
        paths |= {"halo": mark, "mark": mark}
    return dict(sorted(paths.items(), key=lambda each: each[0] != "free"))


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
    return length if part >= 1 else min(max(round(part * length), 1), length - 1)


def _cards(bars: Sequence[Bar]) -> Iterator[_Shape]:
    for at, part in enumerate(bars):
        step = min(_INSIDE / len(bars), _WIDEST_CARD)
        x, width = _EDGE + at * step, step - 1
        if part is None:  # an exclamation mark
            yield "unhealthy", _box(x, _EDGE, width, 9) + _box(x, _EDGE + 12, width, 3)
            continue
        if part < 1:
            yield "free", _box(x, _EDGE, width, _CARD_HEIGHT)
        if part > 0:
            filled = _visible(part, _CARD_HEIGHT)
            look = "whole" if part >= 1 else "shared"
            yield look, _box(x, _EDGE + _CARD_HEIGHT - filled, width, filled)


def _meters(cpu: float, memory: float, height: int) -> Iterator[_Shape]:
    thickness, length = 3 if height == HEIGHT else 5, _INSIDE - 1
    bottom = height - _EDGE - thickness
    for look, part, y in (("cpu", cpu, bottom - thickness - 1), ("memory", memory, bottom)):
        yield "free", _box(_EDGE, y, length, thickness)
        if part > 0:
            yield look, _box(_EDGE, y, _visible(part, length), thickness)


def _mark(state: str, height: int) -> str:
    low = height - 3
    slash = f"M4 {low}L32 3"
    if state in ("down", "disconnected"):
        return f"{slash}M4 3L32 {low}"
    if state == "draining":
        return f"M18 3V{low}m-7 -7l7 7l7 -7"
    return slash if state in ("ineligible", "initializing") else ""
