"""Adding up a whole cluster, from its columns and summaries. No allocation is read."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from ...state.columns.fleet import CPU, DISK, MEMORY, Ints
from ...state.db import schema
from ...state.snapshot import Snapshot
from ...state.tables import listing
from ...structs.alloc import ENDED, ClientStatus
from ...structs.deployment import DeploymentStatus
from ...structs.evaluation import EvalStatus
from ...structs.job import JobStatus
from ...structs.limits import WHOLE_DEVICE
from ...structs.node import NodeStatus
from ..values import Totals

_RESOURCES = {"cpu_mhz": CPU, "memory_mb": MEMORY, "disk_mb": DISK}


def totals_of(snapshot: Snapshot) -> Totals:
    """Work out `Cluster.totals`."""
    table, sums = snapshot.table, listing.summary_totals(snapshot)
    cards = table.fleet.cards
    up = table.fleet.field("status").where(lambda status: status is not NodeStatus.DOWN)

    def room(amounts: Ints) -> dict[str, int]:
        return {name: int(amounts[row][up].sum()) for name, row in _RESOURCES.items()}

    def in_cards(millicores: Ints) -> dict[str, float]:
        groups, by_key = cards.groups, Counter[str]()
        by_group = np.bincount(groups.codes, millicores * up[cards.row], len(groups.values))
        for group, amount in zip(groups.values, by_group.tolist(), strict=True):
            by_key[group.key] += int(amount)
        return {key: amount / WHOLE_DEVICE for key, amount in by_key.items()}

    live = ["queued", *(each for each in ClientStatus if each not in ENDED)]
    return Totals(
        nodes=_each_of(NodeStatus, listing.counts(snapshot, schema.nodes)),
        jobs=_each_of(JobStatus, listing.counts(snapshot, schema.jobs)),
        evaluations=_each_of(EvalStatus, listing.counts(snapshot, schema.evals)),
        deployments=_each_of(DeploymentStatus, listing.counts(snapshot, schema.deployments)),
        allocations=_each_of(live, {**sums, "pending": sums["starting"]}),
        capacity=room(table.fleet.capacity),
        booked=room(table.booked.amounts),
        releasing=room(table.releasing.amounts),
        device_capacity=in_cards(cards.healthy * WHOLE_DEVICE),
        device_unhealthy=in_cards(~cards.healthy * WHOLE_DEVICE),
        device_booked=in_cards(table.booked.cards.millicores),
    )


def _each_of(statuses: Iterable[str], counts: Mapping[str, int]) -> dict[str, int]:
    return {str(each): counts.get(each, 0) for each in statuses}
