"""The allocations of a large job that a reconciler would surely leave alone.

Only their names and nodes are read, so losing a few of many costs little more than those few.
"""

from collections.abc import Mapping, Sequence
from itertools import count, repeat
from typing import NamedTuple

import numpy as np

from ..state.fleet import Fleet, Ints
from ..state.listing import outline
from ..state.rows import AllocRow
from ..structs import Job, NodeStatus
from .interface import Context
from .rollout import Rollout

FEWEST = 64
"""For a smaller job, one query for all is quicker."""


class Steady(NamedTuple):
    numbers: dict[str, list[int]]
    """By group, their indexes."""
    node_rows: dict[str, list[int]]
    others: list[AllocRow]
    """The rest of the job's allocations."""


def find_steady(context: Context) -> Steady | None:
    """Each is of this version, unmarked, on a node that is up, and the only one of its name.

    None unless every name is within the job's counts, for a surplus may cost any its slot.
    """
    snapshot, job = context.snapshot, context.job
    if not (job and _is_worth_it(context, job) and (found := outline(snapshot, job))):
        return None
    names = [f"{job.id}.{g.name}[{n}]" for g in job.groups for n in range(g.count)]
    slots = _look_up(found.names, dict(zip(names, count(), strict=False)))
    if (slots < 0).any():
        return None
    rows = _look_up(found.node_ids, snapshot.fleet.remember("up", _rows_up, snapshot.fleet))
    stays = (rows >= 0) & (np.bincount(slots)[slots] == 1)
    numbers, node_rows, first = {}, {}, 0
    for group in job.groups:
        own = stays & (first <= slots) & (slots < first + group.count)
        if own.any():
            numbers[group.name] = (slots[own] - first).tolist()
            node_rows[group.name] = rows[own].tolist()
        first += group.count
    others = [int(found.seqs[at]) for at in np.flatnonzero(~stays).tolist()]
    return Steady(numbers, node_rows, snapshot.rows_by_seq(others))


def _look_up(keys: Sequence[str], numbers: Mapping[str, int]) -> Ints:
    """-1 for a key that is not there."""
    return np.fromiter(map(numbers.get, keys, repeat(-1)), np.int64, len(keys))


def _is_worth_it(context: Context, job: Job) -> bool:
    """An explanation and a deployment each look at every allocation."""
    if job.stop or context.witness or sum([group.count for group in job.groups]) < FEWEST:
        return False
    rollout = Rollout(context, ())
    return not any(rollout.governs(group.name) for group in job.groups)


def _rows_up(fleet: Fleet) -> dict[str, int]:
    return {node.id: row for row, node in enumerate(fleet.nodes) if node.status is NodeStatus.READY}
