"""The map: a cell for each node or, in a very large cluster, for several alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ..control import Reader
from ..structs.settings import GPU
from . import drawing, words
from .drawing import HEIGHT, LOW_HEIGHT, MOST_BARS, Bar
from .layout import MapPlace, lay_out
from .render import name
from .use import STATES, Bookings, CardBooking, Use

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

    def __init__(self, cluster: Reader) -> None:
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
        paths = drawing.draw(self._bars(rows), use["cpu"].part, use["memory"].part, state, height)
        return MapCell(self._bookings.nodes[first].name, state, hover, paths)

    def _bars(self, rows: Sequence[int]) -> list[Bar]:
        bookings = self._bookings
        if len(rows) == 1 and len(cards := bookings.cards[rows[0]]) <= MOST_BARS:
            return [card.part if card.instance.healthy else None for card in cards]
        parts = [card.part for row in rows for card in bookings.cards[row] if card.instance.healthy]
        return drawing.condensed(parts, any(bookings.unhealthy[row] for row in rows))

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
    return MapCell("", state, "", drawing.draw(bars, cpu, memory, state, HEIGHT))
