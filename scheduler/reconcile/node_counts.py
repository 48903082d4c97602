"""Which nodes a job's allocations hold room on."""

from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...state.columns.fleet import Fleet, Ints, per_fleet
from ...state.tables.alloc_states import AllocState
from ...structs import Node
from ...structs.node import NodeStatus


class NodeCounts:
    """Allocations by node, and their counts by group and by the node's row."""

    def __init__(self) -> None:
        self._on_node: defaultdict[str, dict[int, AllocState]] = defaultdict(dict)
        """By the node's ID, and then by the allocation's row number."""
        self._counts: dict[str, tuple[array[int], array[int]]] = {}
        """By group, how many hold room on each row, and how many of them are live."""
        self._last_row = -1
        self._last_node: Node | None = None
        self._gone: set[str] = set()

    @property
    def nbytes(self) -> int:
        return sum(16 * len(holding) for holding, _ in self._counts.values())

    def row_of(self, node_id: str, fleet: Fleet) -> int:
        """Return a node's row, or -1 if it is gone. `has_rows_of` watches every such answer."""
        if (row := fleet.rows.get(node_id, -1)) < 0:
            self._gone.add(node_id)
        elif row > self._last_row:
            self._last_row, self._last_node = row, fleet.nodes[row]
        return row

    def has_rows_of(self, fleet: Fleet) -> bool:
        """Say whether the nodes have the same rows in a later fleet.

        A node that joins takes the next row, and one that leaves moves all those after it.
        """
        if (last := self._last_node) and not _is_at(fleet, self._last_row, last):
            return False
        return fleet.rows.keys().isdisjoint(self._gone)

    def follow(self, fleet: Fleet) -> None:
        """Count afresh if any of the nodes has another row."""
        if not self.has_rows_of(fleet):
            self._counts, self._last_row, self._last_node, self._gone = {}, -1, None, set()
            for node_id, held in self._on_node.items():
                for state in held.values():
                    self._count(state, self.row_of(node_id, fleet), 1)

    def add(self, seq: int, state: AllocState, node_id: str, fleet: Fleet) -> None:
        self._on_node[node_id][seq] = state
        self._count(state, self.row_of(node_id, fleet), 1)

    def remove(self, seq: int, node_id: str, fleet: Fleet) -> None:
        self._count(self._on_node[node_id].pop(seq), self.row_of(node_id, fleet), -1)
        if not self._on_node[node_id]:
            del self._on_node[node_id]

    def _count(self, state: AllocState, row: int, change: int) -> None:
        if row < 0:
            return
        if state.group not in self._counts:
            self._counts[state.group] = array("q"), array("q")
        holding, live = self._counts[state.group]
        if row >= len(holding):
            holding.frombytes(zeros := bytes(8 * (row + 1 - len(holding))))
            live.frombytes(zeros)
        holding[row] += change
        if not state.terminal:
            live[row] += change

    def in_trouble(self, fleet: Fleet) -> Iterator[int]:
        """Yield the row numbers of those whose nodes are gone, or are not up."""
        nodes = self._on_node.keys()
        for node_id in (nodes & _not_up(fleet)) | (nodes & self._gone) if nodes else ():
            yield from self._on_node[node_id]

    def by_row(self, fleet: Fleet) -> tuple[dict[str, Ints], dict[str, Ints]]:
        """Copy the counts of those that hold room, and of those that are live, for every node."""
        holding, live = {}, {}
        for group, own in self._counts.items():
            holding[group], live[group] = both = np.zeros((2, len(fleet)), np.int64)
            both[0, : len(own[0])], both[1, : len(own[1])] = own
        return holding, live


def _is_at(fleet: Fleet, row: int, node: Node) -> bool:
    return fleet.rows.get(node.id) == row and fleet.nodes[row].create_index == node.create_index


@per_fleet
def _not_up(fleet: Fleet) -> set[str]:
    is_away = fleet.field("status").where(lambda status: status is not NodeStatus.READY)
    return {fleet.nodes[row].id for row in np.flatnonzero(is_away).tolist()}
