"""How much GPU capacity is free, but of no use to a typical task.

The measure follows Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...scheduler.ranking.fragmentation.model import millicores_by_kind
from ...state.columns.fleet import CPU, MEMORY
from ...state.columns.table import NodeTable
from ...structs.limits import WHOLE_DEVICE
from ...structs.settings import TypicalTask


def useless_part(table: NodeTable, tasks: Sequence[TypicalTask]) -> float:
    """Work out `Cluster.gpu_fragmentation`."""
    fleet, cards, total = table.fleet, table.fleet.cards, sum(each.weight for each in tasks)
    offered = fleet.gpus & cards.healthy & fleet.ready[cards.row]
    if not (total and offered.any()):
        return 0.0
    shapes = defaultdict(list)
    for each in tasks:
        shapes[each.device].append((each.cpu, each.memory, each.weight))
    free, usable = (WHOLE_DEVICE - table.held.cards.millicores) * offered, 0.0
    for request, own in shapes.items():
        cpu, memory, weights = np.array(own).T[:, :, None]
        needed = millicores_by_kind(fleet, request)[cards.groups.codes]
        fits = (needed > 0) & (free >= needed)
        by_node = np.bincount(cards.row, free * fits, len(fleet))
        by_node *= cards.by_node(fits) >= request.count
        fed = (table.free[CPU] >= cpu) & (table.free[MEMORY] >= memory)
        usable += float(((fed * weights).sum(axis=0) * by_node).sum())
    return max(0.0, float(free.sum()) - usable / total) / (offered.sum().item() * WHOLE_DEVICE)
