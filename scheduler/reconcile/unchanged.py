"""The allocations of a large job that a reconciler would surely leave alone.

Only their names and nodes are read, so losing a few of many costs little more than those few.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Fleet, Ints, Mask
from ...state.tables.alloc_columns import TERMINAL, AllocColumns, alloc_columns
from ...state.tables.rows import AllocRow
from ...structs import Job, NodeStatus
from ..interface import Context
from .rollout import Rollout

FEWEST = 64
"""For a smaller job, one query for all is quicker."""


class UnchangedGroup(NamedTuple):
    """A group's steady allocations, each at the same place in every field."""

    numbers: list[int]
    node_rows: list[int]
    flags: Ints


class Unchanged(NamedTuple):
    groups: dict[str, UnchangedGroup]
    others: list[AllocRow]
    """The rest of the job's allocations."""


def find_unchanged(context: Context) -> Unchanged | None:
    """Each is of this version, unmarked, on a node that is up, and the only one of its name.

    None unless every name is within the job's counts, for a surplus may cost any its slot.
    """
    job, fleet = context.job, context.snapshot.fleet
    if job is None or sum([group.count for group in job.groups]) < FEWEST:
        return None
    if _is_rolling(context, job) or not (found := _outline(context, job, job.id)):
        return None
    slots = _slots(found, job)
    if (slots < 0).any():
        return None
    stays = _is_unmarked_on(found, fleet.remember("up", _up, fleet))
    return _unchanged(context, job, found, slots, stays & (np.bincount(slots)[slots] == 1))


def find_unchanged_system(context: Context, located: Mask) -> Unchanged | None:
    """Each is of this version, unmarked, and the only live one of its name on a node that wants it.

    `located` marks the nodes in the job's pool and datacenters.
    """
    job, fleet = context.job, context.snapshot.fleet
    if job is None or len(fleet) < FEWEST or not (found := _outline(context, job, job.name)):
        return None
    slots, rows = _slots(found, job), found.node_rows
    stays = (slots >= 0) & _is_unmarked_on(found, located & fleet.ready)
    places = np.where((found.states == TERMINAL) | (rows < 0), -1, slots * len(fleet) + rows)
    _, which, holders = np.unique(places, return_inverse=True, return_counts=True)
    return _unchanged(context, job, found, slots, stays & (holders[which] == 1))


def _is_rolling(context: Context, job: Job) -> bool:
    """A service's deployment looks at every allocation."""
    rollout = Rollout(context, ())
    return any(rollout.governs(group.name) for group in job.groups)


def _outline(context: Context, job: Job, name: str) -> AllocColumns | None:
    """An explanation looks at every allocation."""
    return None if job.stop or context.witness else alloc_columns(context.snapshot, job, f"{name}.")


def _slots(found: AllocColumns, job: Job) -> Ints:
    """Each one's place among the names that the job wants, group after group; or -1."""
    slots = _numbered(tuple([(group.name, group.count) for group in job.groups]))
    return np.fromiter(map(slots.get, found.names, repeat(-1)), np.int64, len(found.names))


@lru_cache(maxsize=2)
def _numbered(counts: tuple[tuple[str, int], ...]) -> Mapping[str, int]:
    names = (f"{group}[{n}]" for group, count in counts for n in range(count))
    return {name: slot for slot, name in enumerate(names)}


def _up(fleet: Fleet) -> Mask:
    return np.array([node.status is NodeStatus.READY for node in fleet.nodes], bool)


def _is_unmarked_on(found: AllocColumns, nodes: Mask) -> Mask:
    # The row of a node that is gone is -1, which reads the added entry.
    return (found.states >= 0) & np.append(nodes, False)[found.node_rows]


def _unchanged(
    context: Context, job: Job, found: AllocColumns, slots: Ints, stays: Mask
) -> Unchanged:
    groups, first = {}, 0
    for group in job.groups:
        if (own := stays & (first <= slots) & (slots < first + group.count)).any():
            numbers, rows = slots[own] - first, found.node_rows[own]
            groups[group.name] = UnchangedGroup(numbers.tolist(), rows.tolist(), found.states[own])
        first += group.count
    return Unchanged(groups, context.snapshot.rows_by_seq(found.seqs[~stays].tolist()))
