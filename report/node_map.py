"""The map: a cell for each node or, in a very large cluster, for several alike.

Each cell is drawn as SVG paths, into which only numbers go.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from .. import control
from ..structs.settings import GPU
from . import words
from .layout import MapPlace, lay_out
from .render import name
from .use import STATES, Bookings, CardBooking, Use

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


MOST_CELLS = 2500
MOST_NAMED = 64
"""Up to so many nodes, cells are large and show their names."""
MOST_TROUBLES = 25


class MapCell(NamedTuple):
    """One node, or several alike, as drawn."""

    label: str
    state: str
    hover: str
    paths: Mapping[str, str]


class Box(NamedTuple):
    """The cells of one place, such as a rack."""

    place: MapPlace
    nodes: int
    use: Use
    """Of its GPUs, or if it has none, of its CPU."""
    height: int
    cells: Sequence[MapCell]


class Trouble(NamedTuple):
    """A node that takes no work, or has an unhealthy card."""

    node: str
    place: MapPlace
    state: str
    allocations: int
    unhealthy: str


class NodeMap:
    """All that the page shows of the nodes."""

    def __init__(self, cluster: control.Reader) -> None:
        self._holders = {n: each.job_id for each in cluster.reservations() for n in each.node_ids}
        self._bookings = bookings = Bookings(cluster, self._holders)
        self._allocs = [each.allocs for each in bookings.booked]
        self.nodes = len(bookings.nodes)
        self.per_cell = -(-self.nodes // MOST_CELLS)
        self.named = self.nodes <= MOST_NAMED
        self.basis, self._boxes = lay_out(bookings.nodes, cluster.topologies())
        counts = Counter(bookings.states)
        self.states = {state: counts[state] for state in STATES if counts[state]}
        self.unhealthy = sum(bookings.unhealthy)
        self._has_cards = any(bookings.cards)
        self.has_gpus = any(each.group.type == GPU for own in bookings.cards for each in own)
        self.use = bookings.use([row for row, node in enumerate(bookings.nodes) if node.ready])
        """Of the nodes that take work."""

    def legend(self) -> dict[str, MapCell]:
        """Make up a cell for each thing that this map can show."""
        cells = {}
        if self._has_cards:
            cells["cards: booked, free"] = _sample([1, 1, 0, 0])
            cells["partly booked"] = _sample([0.75, 0.5, 0.25, 0])
        if self.unhealthy:
            cells["unhealthy"] = _sample([0, None, 0, 0])
        cells["CPU, above memory"] = _sample([], 0.8, 0.4)
        return cells | {each: _sample([], state=each) for each in self.states if each != "ready"}

    def sections(self) -> Iterator[tuple[str, list[Box]]]:
        for heading, places in groupby(self._boxes, lambda place: place.heading):
            yield heading, [self._box(place, self._boxes[place]) for place in places]

    def troubles(self) -> tuple[list[Trouble], int]:
        """List the worst, and count the rest."""
        states, unhealthy = self._bookings.states, self._bookings.unhealthy
        found = [
            (row, place)
            for place, rows in self._boxes.items()
            for row in rows
            if unhealthy[row] or states[row] not in ("ready", "reserved")
        ]
        found.sort(key=lambda each: STATES.index(states[each[0]]))
        listed = [self._trouble(*each) for each in found[:MOST_TROUBLES]]
        return listed, len(found) - len(listed)

    def _trouble(self, row: int, place: MapPlace) -> Trouble:
        node, state = self._bookings.nodes[row], self._bookings.states[row]
        unhealthy = "; ".join(_unhealthy(self._bookings.cards[row]))
        return Trouble(node.name, place, state, self._allocs[row], unhealthy)

    def _box(self, place: MapPlace, rows: Sequence[int]) -> Box:
        use = self._bookings.use(rows)
        height = HEIGHT if any(self._bookings.cards[row] for row in rows) else LOW_HEIGHT
        cells = [self._cell(own, height) for own in self._sharing_cells(rows)]
        return Box(place, len(rows), use["gpu" if use["gpu"].capacity else "cpu"], height, cells)

    def _sharing_cells(self, rows: Sequence[int]) -> list[Sequence[int]]:
        """Group nodes into cells, each of one state, so that its mark is true of them all."""
        if self.per_cell == 1:
            return [[row] for row in rows]
        by_state = defaultdict(list)
        for row in rows:
            by_state[self._bookings.states[row]].append(row)
        size = self.per_cell
        return [own[at : at + size] for own in by_state.values() for at in range(0, len(own), size)]

    def _cell(self, rows: Sequence[int], height: int) -> MapCell:
        first, use = rows[0], self._bookings.use(rows)
        state = self._bookings.states[first]
        about = self._about_one(first) if len(rows) == 1 else self._about_many(rows, use["gpu"])
        allocs = words.count(sum(self._allocs[row] for row in rows), "allocation")
        hover = "\n".join([*about, f"CPU: {use['cpu']}", f"Memory: {use['memory']}", allocs])
        paths = draw(self._bars(rows), use["cpu"].part, use["memory"].part, state, height)
        return MapCell(self._bookings.nodes[first].name, state, hover, paths)

    def _bars(self, rows: Sequence[int]) -> list[Bar]:
        bookings = self._bookings
        if len(rows) == 1 and len(cards := bookings.cards[rows[0]]) <= MOST_BARS:
            return [card.part if card.instance.healthy else None for card in cards]
        parts = [card.part for row in rows for card in bookings.cards[row] if card.instance.healthy]
        return condensed(parts, any(bookings.unhealthy[row] for row in rows))

    def _about_one(self, row: int) -> Iterator[str]:
        node, state = self._bookings.nodes[row], self._bookings.states[row]
        holder = f' for job "{name(self._holders[node.id])}"' if state == "reserved" else ""
        pool = "" if node.pool == "default" else f', in pool "{name(node.pool)}"'
        yield f"{name(node.name)}: {state}{holder}{pool}"
        cards = self._bookings.cards[row]
        for model, own in groupby(cards[:MOST_BARS], lambda card: card.group.name):
            parts = (f"{100 * c.part:.4g}%" if c.instance.healthy else "!" for c in own)
            yield f"{name(model)}: {' '.join(parts)}"
        if len(cards) > MOST_BARS:
            yield f"and {words.count(len(cards) - MOST_BARS, 'more card')}"
        yield from (f"Unhealthy: {each}" for each in _unhealthy(cards))

    def _about_many(self, rows: Sequence[int], gpus: Use) -> Iterator[str]:
        first, last = (name(self._bookings.nodes[rows[at]].name) for at in (0, -1))
        yield f"{len(rows):,} nodes, from {first} to {last}: {self._bookings.states[rows[0]]}"
        if gpus.capacity:
            yield str(gpus)
        if unhealthy := sum(self._bookings.unhealthy[row] for row in rows):
            yield words.count(unhealthy, "unhealthy card")


def _unhealthy(cards: Sequence[CardBooking], most: int = 3) -> Iterator[str]:
    found = [card.instance for card in cards if not card.instance.healthy]
    for each in found[:most]:
        yield name(each.id) + (f" ({name(each.reason)})" if each.reason else "")
    if len(found) > most:
        yield f"{len(found) - most:,} more"


def _sample(
    bars: Sequence[Bar], cpu: float = 0, memory: float = 0, state: str = "ready"
) -> MapCell:
    return MapCell("", state, "", draw(bars, cpu, memory, state, HEIGHT))
