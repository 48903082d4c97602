"""How many tasks of each shape want GPUs in each pool, so that no ranking has to read the jobs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from ..structs import Job, Plan, Resources, TaskGroup, TypicalTask
from ..structs.packing import pack, pack_plain, unpack, unpack_plain
from ..structs.settings import ALL_POOLS, MOST_SHAPES, is_for_gpus
from . import schema as s
from .link import matching
from .view import View

if TYPE_CHECKING:
    from .transaction import Transaction

Demand = dict[tuple[str, bytes], int]
"""Tasks by pool and shape. A shape is a packed `TypicalTask`."""

_WANTING = ("queued", "starting", "running", "unknown")
_TASKS = s.demand.c.tasks
_INSERT = insert(s.demand)
_ADD = _INSERT.on_conflict_do_update(
    index_elements=list(s.demand.primary_key), set_={"tasks": _TASKS + _INSERT.excluded.tasks}
)
_DROP_UNWANTED = sa.delete(s.demand).where(matching(s.demand, "shape", "pool"), _TASKS == 0)
_SUMMARY = sa.select(s.jobs.c.summary).where(matching(s.jobs, "namespace", "id"))
_POOL = sa.bindparam("the_pool")
_SHAPES = sa.select(s.demand.c.shape, _TASKS).where(
    s.demand.c.pool.in_([_POOL, sa.literal(ALL_POOLS)]) | (_POOL == ALL_POOLS)
)


def shapes_of(group: TaskGroup) -> Sequence[bytes]:
    """One for each ask for GPUs, with an equal part of the group's CPU and memory."""
    wants = tuple([task.resources for task in group.tasks])
    return _shapes(wants) if any(each.devices for each in wants) else ()


@lru_cache(maxsize=2 * MOST_SHAPES)
def _shapes(wants: Sequence[Resources]) -> Sequence[bytes]:
    asks = [ask for each in wants for ask in each.devices if is_for_gpus(ask.name)]
    cpu, cores, memory = (
        -(-sum(getattr(each, name) for each in wants) // max(len(asks), 1))
        for name in ("cpu", "cores", "memory")
    )
    return [pack(TypicalTask(cpu=cpu, cores=cores, memory=memory, device=ask)) for ask in asks]


@lru_cache(maxsize=4 * MOST_SHAPES)
def task_of(shape: bytes) -> TypicalTask:
    return unpack(shape, TypicalTask)


def _wanting(counts: Mapping[str, int] | None) -> int:
    return sum([counts.get(field, 0) for field in _WANTING]) if counts else 0


def demand_of(job: Job, summary: Mapping[str, Mapping[str, int]]) -> bytes:
    """What a job's live and waiting allocations add, in the form that its row keeps."""
    entries = [
        (job.node_pool, shape, tasks)
        for group in job.groups
        if (tasks := _wanting(summary.get(group.name)))
        for shape in shapes_of(group)
    ]
    return pack_plain(entries) if entries else b""


def _add(counts: Demand, body: bytes, sign: int) -> Demand:
    for pool, shape, tasks in unpack_plain(body) if body else ():
        counts[pool, shape] = counts.get((pool, shape), 0) + sign * tasks
    return counts


def unpack_demand(body: bytes) -> Demand:
    return _add({}, body, 1)


def shift_demand(tx: "Transaction", before: bytes, after: bytes) -> None:
    """Replace one job's part of the counts."""
    tx.memo.clear()
    changes = _add(unpack_demand(after), before, -1).items()
    tx.link.write(_ADD, [{"pool": p, "shape": k, "tasks": n} for (p, k), n in changes if n])
    tx.link.write(
        _DROP_UNWANTED, [{"the_pool": p, "the_shape": k} for (p, k), n in changes if n < 0]
    )


def commonest_shapes(view: View, pool: str) -> dict[bytes, int]:
    """The tasks that compete for a pool's nodes: its own, and those that may use any pool.

    The plans that a view assumes count too, so a round places work as single commits would.
    """
    counts, counted = view.memo.get(("demand", pool), (None, 0))
    if counts is None:
        counts = {}
        for shape, tasks in view.link.rows(_SHAPES, pool=pool):  # GROUP BY would double the time
            counts[shape] = counts.get(shape, 0) + tasks
    for plan in view.assumed[counted:]:
        if plan.job and (ALL_POOLS in (pool, plan.job.node_pool) or pool == plan.job.node_pool):
            counts = _after(view, plan.job, plan, counts)
    view.memo["demand", pool] = counts, len(view.assumed)
    if len(counts) <= MOST_SHAPES:
        return counts
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:MOST_SHAPES])


def _after(view: View, job: Job, plan: Plan, counts: dict[bytes, int]) -> dict[bytes, int]:
    """The counts once a plan that only places and queues allocations has committed."""
    summary = unpack_plain(view.link.value(_SUMMARY, namespace=job.namespace, id=job.id))
    placed, counts = [alloc.group for alloc in plan.placed], dict(counts)
    for group in job.groups:
        queued = summary.get(group.name, {}).get("queued", 0)
        change = placed.count(group.name) + plan.evaluation.queued.get(group.name, 0) - queued
        for shape in shapes_of(group) if change else ():
            counts[shape] = counts.get(shape, 0) + change
            if counts[shape] <= 0:
                del counts[shape]
    return counts
