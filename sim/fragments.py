"""How much GPU capacity is free, but of no use to a workload's typical task.

The measure follows Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..scheduler.ranking.fragmentation.model import millicores_by_kind
from ..state.columns.fleet import CPU, MEMORY
from ..state.columns.table import NodeTable
from ..structs import Arrival, DeviceRequest
from ..structs.resources import WHOLE_DEVICE
from .setting import gpu_request

_MOST_SHAPES = 64


class Fragments:
    """The typical task is one drawn from the commonest shapes of those that ask for GPUs."""

    def __init__(self, workload: Sequence[Arrival]) -> None:
        counts = Counter[tuple[DeviceRequest, int, int]]()
        for each in (each for each in workload if each.gpus):
            counts[gpu_request(each), each.cpu, each.memory] += each.count
        shapes = defaultdict(list)
        for (request, cpu, memory), count in counts.most_common(_MOST_SHAPES):
            shapes[request].append((cpu, memory, count))
        self._shapes = {request: np.array(own).T[:, :, None] for request, own in shapes.items()}
        self._tasks = sum(int(own[2].sum()) for own in self._shapes.values())

    def part(self, table: NodeTable) -> float:
        """Of the healthy GPUs of the nodes that take work."""
        fleet, cards = table.fleet, table.fleet.cards
        offered = fleet.gpus & cards.healthy & fleet.ready[cards.row]
        if not (self._tasks and offered.any()):
            return 0.0
        free, usable = (WHOLE_DEVICE - table.held.cards.millicores) * offered, 0.0
        for request, (cpu, memory, tasks) in self._shapes.items():
            needed = millicores_by_kind(fleet, request)[cards.groups.codes]
            fits = (needed > 0) & (free >= needed)
            by_node = np.bincount(cards.row, free * fits, len(fleet))
            by_node *= cards.by_node(fits) >= request.count
            fed = (table.free[CPU] >= cpu) & (table.free[MEMORY] >= memory)
            usable += float(((fed * tasks).sum(axis=0) * by_node).sum())
        return max(0.0, float(free.sum()) - usable / self._tasks) / (
            offered.sum().item() * WHOLE_DEVICE
        )
