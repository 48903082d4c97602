"""Reconciling on columns: finding the allocations that a reconciler would surely leave alone.

Only their names and nodes are read, so losing a few of many costs little more than those few.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Fleet, Ints, Mask, per_fleet
from ...state.tables.alloc_columns import TERMINAL, AllocColumns
from ...state.tables.rows import AllocRow
from ...structs.alloc import Phase
from ...structs.frozen import EMPTY
from ...structs.node import NodeStatus
from ..interface import Context


class UnchangedAllocs(NamedTuple):
    """A group's unchanged allocations, each at the same place in every field."""

    numbers: list[int]
    node_rows: list[int]
    flags: Ints


class JobAllocs(NamedTuple):
    """A job's stored allocations: the unchanged ones as columns by group, and the rest as rows."""

    unchanged: Mapping[str, UnchangedAllocs]
    rows: Sequence[AllocRow]
    holding: Mapping[str, Ints] = EMPTY
    """By group, how many of them all hold room on each node. A group with none may be left out."""
    live: Mapping[str, Ints] = EMPTY
    """Likewise, how many are live."""

    def numbers(self, group: str) -> Sequence[int]:
        """Return the indexes of a group's unchanged allocations."""
        return self.unchanged[group].numbers if group in self.unchanged else ()


def read_allocs(context: Context, located: Mask | None = None) -> JobAllocs:
    """Read the allocations of an evaluation's job, and count them by node."""
    found, fleet = _read(context, located), context.snapshot.fleet
    holding, live = (defaultdict(lambda: np.zeros(len(fleet), np.int64)) for _ in range(2))
    for group, members in found.unchanged.items():
        for counts in (holding, live):
            counts[group] += np.bincount(members.node_rows, minlength=len(fleet))
    for row in found.rows:
        if row.phase != Phase.GONE and (at := fleet.rows.get(row.node_id)) is not None:
            holding[row.group][at] += 1
            live[row.group][at] += not row.terminal
    return found._replace(holding=dict(holding), live=dict(live))


def _read(context: Context, located: Mask | None) -> JobAllocs:
    """Read the allocations of an evaluation's job.

    One is unchanged if it is of this version, unmarked, wanted by its name, on a node that is up,
    and has no namesake. `located` marks the nodes that a system job wants.
    """
    job, key, snapshot = context.job, context.evaluation.job_key, context.snapshot
    if job is None or job.stop or job.key != key:
        return JobAllocs(EMPTY, snapshot.job_rows(key))
    found = snapshot.alloc_columns(job, f"{job.name if job.type.on_every_node else job.id}.")
    if not (found and found.names):
        return JobAllocs(EMPTY, () if found else snapshot.job_rows(key))
    numbered, fleet = _numbered(tuple([(g.name, g.count) for g in job.groups])), snapshot.fleet
    places = np.fromiter(map(numbered.get, found.names, repeat(-1)), np.int64, len(found.names))
    if job.type.on_every_node:
        nodes = fleet.ready if located is None else fleet.ready & located
        stays = _has_its_node_to_itself(found, places, len(fleet))
    else:
        # A surplus may cost any allocation its slot.
        nodes, stays = _up(fleet), (places >= 0).all() and np.bincount(places)[places] == 1
    # The row of a node that is gone is -1, which reads the added entry.
    stays = (found.states >= 0) & np.append(nodes, False)[found.node_rows] & stays
    groups, first = {}, 0
    for group in job.groups:
        if (own := stays & (first <= places) & (places < first + group.count)).any():
            numbers, rows = places[own] - first, found.node_rows[own]
            groups[group.name] = UnchangedAllocs(numbers.tolist(), rows.tolist(), found.states[own])
        first += group.count
    return JobAllocs(groups, snapshot.rows_by_seq(found.seqs[~stays].tolist()))


def _has_its_node_to_itself(found: AllocColumns, places: Ints, nodes: int) -> Mask:
    """For a system job, which uses each name once on every node."""
    rows = found.node_rows
    homes = np.where((found.states == TERMINAL) | (rows < 0), -1, places * nodes + rows)
    _, which, holders = np.unique(homes, return_inverse=True, return_counts=True)
    return (places >= 0) & (holders[which] == 1)


@lru_cache(maxsize=2)
def _numbered(counts: tuple[tuple[str, int], ...]) -> Mapping[str, int]:
    """The place of each name that a job wants, group after group."""
    names = (f"{group}[{n}]" for group, count in counts for n in range(count))
    return {name: place for place, name in enumerate(names)}


@per_fleet
def _up(fleet: Fleet) -> Mask:
    return np.array([node.status is NodeStatus.READY for node in fleet.nodes], bool)
