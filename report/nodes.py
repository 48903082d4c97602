"""The list of nodes, and the page of one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..control.values import NodeLoad
from ..structs import Allocation
from .drafts import Draft, Visit, frame
from .layout import Layout, MapPlace, hardware, lay_out, natural
from .lists import listed
from .use import STATES, Bookings, Use, card_bookings, state_of, use_of


class NodeLine(NamedTuple):
    """A node in a list."""

    load: NodeLoad
    state: str
    place: MapPlace

    @property
    def use(self) -> Mapping[str, Use]:
        return use_of([self.load])

    @property
    def hardware(self) -> str:
        return hardware(self.load.node)

    @property
    def where(self) -> str:
        """Its place, without the hardware that stands for a rack where there are none."""
        return self.place.heading if self.place.box == self.hardware else str(self.place)

    @property
    def states(self) -> tuple[str, ...]:
        load, states = self.load, (self.state,)
        if load.unhealthy or load.node.windows:
            states += ("bad cards",) * bool(load.unhealthy) + ("closing",) * bool(
                load.node.closes_at
            )
        return states

    @property
    def text(self) -> str:
        """What a search looks in."""
        node = self.load.node
        models = [each.name for each in node.devices]
        return " ".join([node.name, node.pool, node.datacenter, *self.place, *models])


def node_lines(bookings: Bookings, layout: Layout) -> list[NodeLine]:
    """List every node, in order of name."""
    places = {row: place for place, rows in layout.boxes.items() for row in rows}
    return [NodeLine(bookings.loads[row], bookings.states[row], places[row]) for row in layout.rows]


def nodes_page(visit: Visit) -> Draft:
    """List the nodes, or those in one box of the map."""
    cluster = visit.cluster
    bookings = Bookings(cluster)
    lines = node_lines(bookings, lay_out(bookings.nodes, cluster.topologies()))
    if place := visit.asked("in"):
        lines = [each for each in lines if str(each.place) == place]
    states = (*reversed(STATES), "bad cards", "closing")
    nodes = listed(visit, lines, lambda each: each.text, lambda each: each.states, states)
    return Draft("nodes.html", frame(cluster, visit.links) | {"nodes": nodes})


def node_page(visit: Visit) -> Draft:
    """Show a node, its cards and who holds them."""
    cluster = visit.cluster
    node = cluster.node(visit.name)
    (load,) = cluster.node_loads([node.id])
    reservation = next((each for each in cluster.reservations() if node.id in each.node_ids), None)
    held = [each for each in cluster.node_allocations(node.id) if not each.ended]
    held.sort(key=lambda each: (natural(each.job_id), each.group, each.index))
    values = frame(cluster, visit.links) | {
        "node": node,
        "state": state_of(node, reservation is not None),
        "reservation": reservation,
        "use": use_of([load]),
        "cards": card_bookings(load),
        "holders": _holders(held),
        "allocs": listed(visit, held, lambda each: f"{each.name} {each.job.user}"),
    }
    return Draft("node.html", values)


def _holders(allocs: Sequence[Allocation]) -> Mapping[tuple[str, str], list[Allocation]]:
    """By a card's model and ID, those that hold any of it."""
    found = defaultdict[tuple[str, str], list[Allocation]](list)
    for alloc in allocs:
        devices = (each for task in alloc.resources.tasks.values() for each in task.devices)
        for card in {(each.key, card) for each in devices for card in each.ids}:
            found[card].append(alloc)
    return dict(found)
