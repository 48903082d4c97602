"""The map: a cell for each node or, in a very large cluster, for several alike."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from .. import control
from ..control.values import NodeLoad
from ..structs.limits import WHOLE_DEVICE
from ..structs.settings import GPU
from . import words
from .cells import HEIGHT, LOW_HEIGHT, MOST_BARS, Bar, condensed, draw
from .layout import MapPlace, lay_out
from .nodes import NodeLine
from .render import name
from .use import OPEN, STATES, Bookings, CardBooking, Use, card_bookings, use_of

MOST_CELLS, MOST_SHARED_CELLS = 2000, 600
"""With more nodes than the first, there are about as many cells as the second."""
MOST_NAMED = 64
"""Up to so many nodes, cells are large and show their names."""
MOST_TROUBLES = 25


class MapCell(NamedTuple):
    """One node, or several alike, as drawn."""

    node_id: str
    """Empty if it stands for several."""
    label: str
    state: str
    hover: str
    paths: Markup


class Box(NamedTuple):
    """The cells of one place, such as a rack."""

    place: MapPlace
    nodes: int
    closed: int
    """How many of them take no work."""
    use: Use
    """Of the others' GPUs, or if there are none, of their CPU."""
    height: int
    cells: Sequence[MapCell]


class NodeMap:
    """All that the front page shows of the nodes."""

    def __init__(self, cluster: control.Reader) -> None:
        self.bookings = bookings = Bookings(cluster)
        self.layout = lay_out(bookings.nodes, cluster.topologies())
        self.nodes = nodes = len(bookings.nodes)
        self.per_cell = 1 if nodes <= MOST_CELLS else -(-nodes // MOST_SHARED_CELLS)
        self.named = nodes <= MOST_NAMED
        counts = Counter(bookings.states)
        self.states = {state: counts[state] for state in STATES if counts[state]}
        self.unhealthy = sum([each.unhealthy for each in bookings.loads])
        self._has_cards = any(each.cards for each in bookings.loads)
        self.has_gpus = any(each.type == GPU for node in bookings.nodes for each in node.devices)
        self.use = bookings.open_use(range(nodes))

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
        boxes = self.layout.boxes
        for heading, places in groupby(boxes, lambda place: place.heading):
            yield heading, [self._box(place, boxes[place]) for place in places]

    def troubles(self) -> tuple[list[tuple[NodeLine, str]], int]:
        """List the worst nodes, each with its unhealthy cards, and count the rest."""
        loads, states = self.bookings.loads, self.bookings.states
        found = [
            NodeLine(loads[row], states[row], place)
            for place, rows in self.layout.boxes.items()
            for row in rows
            if loads[row].unhealthy or states[row] not in OPEN
        ]
        found.sort(key=lambda each: STATES.index(each.state))
        listed = [(e, "; ".join(_unhealthy(card_bookings(e.load)))) for e in found[:MOST_TROUBLES]]
        return listed, len(found) - len(listed)

    def _box(self, place: MapPlace, rows: Sequence[int]) -> Box:
        bookings, loads = self.bookings, [self.bookings.loads[row] for row in rows]
        use = bookings.open_use(rows)["gpu" if any(e.gpu_capacity for e in loads) else "cpu"]
        closed = sum([bookings.states[row] not in OPEN for row in rows])
        height = HEIGHT if any(each.cards for each in loads) else LOW_HEIGHT
        cells = [self._cell(own, height) for own in self._sharing_cells(rows)]
        return Box(place, len(rows), closed, use, height, cells)

    def _sharing_cells(self, rows: Sequence[int]) -> list[Sequence[int]]:
        """Group nodes into cells, each of one state, so that its mark is true of them all."""
        if self.per_cell == 1:
            return [[row] for row in rows]
        by_state = defaultdict(list)
        for row in rows:
            by_state[self.bookings.states[row]].append(row)
        size = self.per_cell
        return [own[at : at + size] for own in by_state.values() for at in range(0, len(own), size)]

    def _cell(self, rows: Sequence[int], height: int) -> MapCell:
        loads, state = [self.bookings.loads[row] for row in rows], self.bookings.states[rows[0]]
        node, use, is_one = loads[0].node, use_of(loads), len(rows) == 1
        about = (
            self._about_one(loads[0], state) if is_one else _about_many(loads, state, use["gpu"])
        )
        allocs = words.count(sum([each.allocations for each in loads]), "allocation")
        hover = "\n".join([*about, f"CPU: {use['cpu']}", f"Memory: {use['memory']}", allocs])
        paths = draw(_bars(loads), use["cpu"].part, use["memory"].part, state, height)
        return MapCell(node.id * is_one, node.name, state, hover, paths)

    def _about_one(self, load: NodeLoad, state: str) -> Iterator[str]:
        node, cards, holders = load.node, card_bookings(load), self.bookings.holders
        holder = f' for job "{name(holders[node.id])}"' if state == "reserved" else ""
        pool = "" if node.pool == "default" else f', in pool "{name(node.pool)}"'
        yield f"{name(node.name)}: {state}{holder}{pool}"
        if node.closes_at:
            yield f"Maintenance from {words.minute(node.closes_at)}"
        for model, own in groupby(cards[:MOST_BARS], lambda card: card.group.name):
            parts = (f"{100 * c.part:.4g}%" if c.instance.healthy else "!" for c in own)
            yield f"{name(model)}: {' '.join(parts)}"
        if len(cards) > MOST_BARS:
            yield f"and {words.count(len(cards) - MOST_BARS, 'more card')}"
        yield from (f"Unhealthy: {each}" for each in _unhealthy(cards))


def _about_many(loads: Sequence[NodeLoad], state: str, gpus: Use) -> Iterator[str]:
    first, last = name(loads[0].node.name), name(loads[-1].node.name)
    yield f"{len(loads):,} nodes, from {first} to {last}: {state}"
    if gpus.capacity and state in OPEN:
        yield str(gpus)
    if unhealthy := sum([each.unhealthy for each in loads]):
        yield words.count(unhealthy, "unhealthy card")


def _bars(loads: Sequence[NodeLoad]) -> list[Bar]:
    bars = [bar for each in loads for bar in _bars_of(each)]
    if len(loads) == 1 and len(bars) <= MOST_BARS:
        return bars
    return condensed([each for each in bars if each is not None], None in bars)


def _bars_of(load: NodeLoad) -> list[Bar]:
    if not load.unhealthy:
        return [each / WHOLE_DEVICE for each in load.cards]
    return [card.part if card.instance.healthy else None for card in card_bookings(load)]


def _unhealthy(cards: Sequence[CardBooking], most: int = 3) -> Iterator[str]:
    found = [card.instance for card in cards if not card.instance.healthy]
    for each in found[:most]:
        yield name(each.id) + (f" ({name(each.reason)})" if each.reason else "")
    if len(found) > most:
        yield f"{len(found) - most:,} more"


def _sample(
    bars: Sequence[Bar], cpu: float = 0, memory: float = 0, state: str = "ready"
) -> MapCell:
    return MapCell("", "", state, "", draw(bars, cpu, memory, state, HEIGHT))
