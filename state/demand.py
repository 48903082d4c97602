"""How many tasks of each shape want GPUs in each pool, so that no ranking has to read the jobs."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from ..structs import Job, TaskGroup, TypicalTask
from ..structs.packing import pack, pack_plain, unpack, unpack_plain
from ..structs.settings import ALL_POOLS, MOST_SHAPES, is_for_gpus
from . import schema as s
from .link import matching
from .view import View

if TYPE_CHECKING:
    from .transaction import Transaction

Demand = Counter[tuple[str, bytes]]
"""Tasks by pool and shape. A shape is a packed `TypicalTask`."""

_WANTING = ("queued", "starting", "running", "unknown")
_TASKS = s.demand.c.tasks
_INSERT = insert(s.demand)
_ADD = _INSERT.on_conflict_do_update(
    index_elements=list(s.demand.primary_key), set_={"tasks": _TASKS + _INSERT.excluded.tasks}
)
_DROP_UNWANTED = sa.delete(s.demand).where(matching(s.demand, "shape", "pool"), _TASKS == 0)
_POOL = sa.bindparam("the_pool")
_SHAPES = sa.select(s.demand.c.shape, _TASKS).where(
    s.demand.c.pool.in_([_POOL, sa.literal(ALL_POOLS)]) | (_POOL == ALL_POOLS)
)


def shapes_of(group: TaskGroup) -> list[bytes]:
    """One for each ask for GPUs, with an equal part of the group's CPU and memory."""
    wants = [task.resources for task in group.tasks]
    asks = [ask for each in wants for ask in each.devices if is_for_gpus(ask.name)]
    if not asks:
        return []
    cpu, cores, memory = (
        -(-sum(getattr(each, name) for each in wants) // len(asks))
        for name in ("cpu", "cores", "memory")
    )
    return [pack(TypicalTask(cpu=cpu, cores=cores, memory=memory, device=ask)) for ask in asks]


@lru_cache(maxsize=4 * MOST_SHAPES)
def task_of(shape: bytes) -> TypicalTask:
    return unpack(shape, TypicalTask)


def demand_of(job: Job, summary: Mapping[str, Mapping[str, int]]) -> bytes:
    """What a job's live and waiting allocations add, in the form that its row keeps."""
    entries = [
        (job.node_pool, shape, tasks)
        for group in job.groups
        for shape in shapes_of(group)
        if (tasks := sum(summary.get(group.name, {}).get(field, 0) for field in _WANTING))
    ]
    return pack_plain(entries) if entries else b""


def unpack_demand(body: bytes) -> Demand:
    counts: Demand = Counter()
    for pool, shape, tasks in unpack_plain(body) if body else ():
        counts[pool, shape] += tasks
    return counts


def shift_demand(tx: "Transaction", before: bytes, after: bytes) -> None:
    """Replace one job's part of the counts."""
    changes = unpack_demand(after)
    changes.subtract(unpack_demand(before))
    tx.link.write(_ADD, [{"pool": p, "shape": k, "tasks": n} for (p, k), n in changes.items() if n])
    fewer = [{"the_pool": p, "the_shape": k} for (p, k), n in changes.items() if n < 0]
    tx.link.write(_DROP_UNWANTED, fewer)


def commonest_shapes(view: View, pool: str) -> dict[bytes, int]:
    """The tasks that compete for a pool's nodes: its own, and those that may use any pool."""
    counts: dict[bytes, int] = {}
    for shape, tasks in view.link.rows(_SHAPES, pool=pool):  # GROUP BY would double the time
        counts[shape] = counts.get(shape, 0) + tasks
    if len(counts) <= MOST_SHAPES:
        return counts
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:MOST_SHAPES])
