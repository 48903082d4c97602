"""The allocations of a large job that a reconciler would surely leave alone.

Only their names and nodes are read, so losing a few of many costs little more than those few.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from ..state.fleet import Fleet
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
    slots = {f"{job.id}.{g.name}[{n}]": (g.name, n) for g in job.groups for n in range(g.count)}
    holders = Counter([name for _, name, _, _ in found])
    if not holders.keys() <= slots.keys():
        return None
    up = snapshot.fleet.remember("up", _rows_that_are_up, snapshot.fleet)
    numbers, node_rows, others = defaultdict(list), defaultdict(list), []
    for seq, name, node_id, is_unmarked in found:
        if is_unmarked and holders[name] == 1 and (row := up.get(node_id)) is not None:
            group, number = slots[name]
            numbers[group].append(number)
            node_rows[group].append(row)
        else:
            others.append(seq)
    return Steady(numbers, node_rows, snapshot.rows_by_seq(others))


def _is_worth_it(context: Context, job: Job) -> bool:
    """An explanation and a deployment each look at every allocation."""
    if job.stop or context.witness or sum([group.count for group in job.groups]) < FEWEST:
        return False
    rollout = Rollout(context, ())
    return not any(rollout.governs(group.name) for group in job.groups)


def _rows_that_are_up(fleet: Fleet) -> dict[str, int]:
    return {node.id: row for row, node in enumerate(fleet.nodes) if node.status is NodeStatus.READY}
