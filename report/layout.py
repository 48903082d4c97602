"""Where each node goes on the map: in a box, such as a rack, under a heading, such as a block."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from ..structs import Level, Node, Topology
from ..structs.caches import cached

MOST_BOXES = 400
_RACKS = (Level("rack", "rack"),)
_ELSEWHERE = "all the others"


class MapPlace(NamedTuple):
    """A box, and the heading that it is under."""

    heading: str
    box: str

    def __str__(self) -> str:
        return f"{self.heading} / {self.box}" if self.heading else self.box


class Layout(NamedTuple):
    """The nodes of each box."""

    basis: str
    """What the nodes are grouped by, in words."""
    boxes: dict[MapPlace, list[int]]
    """The rows of their nodes. Both are in order of name."""
    rows: Sequence[int]
    """Those of all nodes, in order of name."""


def lay_out(nodes: Sequence[Node], topologies: Sequence[Topology]) -> Layout:
    """Group nodes by the narrowest level that leaves few enough boxes to read."""
    topology = max(topologies, key=lambda each: _placed(nodes, each.levels), default=None)
    if topology and _placed(nodes, topology.levels):
        levels, source = topology.levels, f' of topology "{topology.name}"'
    else:
        levels, source = _RACKS if _placed(nodes, _RACKS) else (), ""
    for depth in range(len(levels), 0, -1):
        places = _in_levels(nodes, levels[:depth])
        if len(set(places)) <= MOST_BOXES:
            return _layout(levels[depth - 1].name + source, nodes, places)
    places = [MapPlace(node.datacenter, hardware(node)) for node in nodes]
    largest = {place for place, _ in Counter(places).most_common(MOST_BOXES)}
    places = [each if each in largest else MapPlace("", _ELSEWHERE) for each in places]
    return _layout("datacenter and hardware", nodes, places)


def hardware(node: Node) -> str:
    """Name a node's devices."""
    groups = (f"{len(g.instances)} \N{MULTIPLICATION SIGN} {g.name}" for g in node.devices)
    return ", ".join(groups) or "no devices"


def _placed(nodes: Sequence[Node], levels: Sequence[Level]) -> int:
    return sum(bool(node.meta.get(levels[0].meta)) for node in nodes) if levels else 0


def _in_levels(nodes: Sequence[Node], levels: Sequence[Level]) -> list[MapPlace]:
    """Place each node. As for the scheduler, one that lacks a level is in none below it."""

    @cache
    def place(datacenter: str, *names: str | None) -> MapPlace:
        path = [*map(str, takewhile(bool, names))]
        if len(path) < len(levels):
            path.append(f"no {levels[len(path)].name}")
        return MapPlace(" / ".join(path[:-1]) or datacenter, path[-1])

    keys = [each.meta for each in levels]
    return [place(node.datacenter, *map(node.meta.get, keys)) for node in nodes]


def _layout(basis: str, nodes: Sequence[Node], places: Sequence[MapPlace]) -> Layout:
    keys = [natural(node.name) for node in nodes]
    rows, boxes = sorted(range(len(nodes)), key=keys.__getitem__), defaultdict(list)
    for row in rows:
        boxes[places[row]].append(row)
    order = sorted(boxes, key=lambda p: (not p.heading, natural(p.heading), natural(p.box)))
    return Layout(basis, {place: boxes[place] for place in order}, rows)


@cached(32_768)
def natural(name: str) -> str:
    """Make a key by which `rack2` comes before `rack10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name) + f"\0{name}"
