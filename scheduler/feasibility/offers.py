"""What the nodes of some capacity events offer to waiting work."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ...state.columns.table import NodeTable
from ...structs import Node
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import CARD_MEMORY, NOTHING, Footprint, free_on
from ..resources.devices import memory_left
from ..state import State


class Audience(NamedTuple):
    """The least that a wait must have in these fields, for an offer to be meant for it."""

    members: int = 0
    outranks: int = 0
    is_narrowed: bool = False
    """Whether it lists its only nodes. To those, a node that has changed is offered as if empty."""


ANYONE, _NARROWED = Audience(), Audience(is_narrowed=True)
_EVICTING_ELSEWHERE = Audience(members=1, outranks=1)


class NodeOffer:
    """A ready node, and what would stay on it beside an allocation that waits."""

    def __init__(
        self, state: State, row: int, audience: Audience, victims: Footprint = NOTHING
    ) -> None:
        table, self.residents = state.table, state.residents
        self.fleet, self.row, self.node = table.fleet, row, table.fleet.nodes[row]
        self.audience, self._victims = audience, victims
        self.measure(table)

    def measure(self, table: NodeTable) -> None:
        """Read the node's use again. A plan that evicts takes releasing room as free."""
        use, audience = table.usage[self.row], self.audience
        self.held = use.booked.minus(self._victims) if audience.outranks else use.held
        if audience.is_narrowed:
            self.held = NOTHING
        free = [max(each, 0) for each in free_on(self.node, self.held)[:3]]
        self.amounts = *free, *_most_on_a_card(self.node, self.held)
        """What is free, in the order of the fields of a `Wait`."""
        self._answers: dict[Test, object] = {}

    def passes(self, tests: Sequence["Test"]) -> bool:
        answers = self._answers
        for test in tests:
            if (answer := answers.get(test)) is None:
                answer = answers[test] = bool(test(self))
            if not answer:
                return False
        return True


Test = Callable[[NodeOffer], object]


def _most_on_a_card(node: Node, held: Footprint) -> tuple[int, int]:
    millicores = memory = 0
    for group in node.devices:
        for card in group.instances:
            if left := WHOLE_DEVICE - held.items.get(("device", group.key, card.id), 0):
                used = held.items.get((CARD_MEMORY, group.key, card.id), 0)
                memory = max(memory, memory_left(group, card.id, used))
                millicores = max(millicores, left)
    return millicores, memory


def offers_on(
    state: State, node_ids: Collection[str], as_if_empty: Collection[str], outranks: int
) -> Iterator[NodeOffer]:
    """Offer each ready node as it is, and without each priority up to `outranks` and all below."""
    table, fleet = state.table, state.fleet
    rows = {
        node.id: fleet.rows[node.id] for node in map(fleet.get, node_ids) if node and node.ready
    }
    for node_id, row in rows.items():
        yield NodeOffer(state, row, ANYONE)
        if node_id in as_if_empty:
            yield NodeOffer(state, row, _NARROWED)
        if outranks and table.usage[row].releasing.allocs:
            yield NodeOffer(state, row, _EVICTING_ELSEWHERE)
    by_node: defaultdict[str, dict[int, Footprint]] = defaultdict(dict)
    holders = state.holders(rows, outranks) if outranks else ()
    for each in sorted(holders, key=lambda each: each.job.priority):
        if each.terminal or each.job.evictable:
            levels = by_node[each.node_id]
            lower = next(reversed(levels.values()), NOTHING)
            levels[each.job.priority] = lower if each.terminal else lower.plus(each.footprint)
    for node_id, levels in by_node.items():
        for priority, victims in levels.items():
            yield NodeOffer(state, rows[node_id], Audience(outranks=priority), victims)
