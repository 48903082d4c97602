"""How many tasks of each shape want GPUs in each pool, so that no ranking has to read the jobs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from ..structs import Job, Plan, Resources, TaskGroup, TypicalTask
from ..structs.frozen import by_identity
from ..structs.packing import pack, pack_plain, unpack, unpack_plain
from ..structs.settings import ALL_POOLS, MOST_SHAPES, is_for_gpus
from . import schema as s
from .link import matching
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .transaction import Transaction

Demand = dict[tuple[str, bytes], int]
"""Tasks by pool and shape. A shape is a packed `TypicalTask`."""

_ByPool = dict[str, dict[bytes, int]]
_WANTING = ("queued", "starting", "running", "unknown")
_TASKS = s.demand.c.tasks
_INSERT = insert(s.demand)
_ADD = _INSERT.on_conflict_do_update(
    index_elements=list(s.demand.primary_key), set_={"tasks": _TASKS + _INSERT.excluded.tasks}
)
_DROP_UNWANTED = sa.delete(s.demand).where(matching(s.demand, "shape", "pool"), _TASKS == 0)
_ALL = sa.select(s.demand.c.pool, s.demand.c.shape, _TASKS)


@by_identity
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


def _add(counts: Demand, body: bytes, times: int) -> Demand:
    for pool, shape, tasks in unpack_plain(body) if body else ():
        counts[pool, shape] = counts.get((pool, shape), 0) + times * tasks
    return counts


def unpack_demand(body: bytes) -> Demand:
    return _add({}, body, 1)


def shift_demand(tx: "Transaction", parts: Mapping[bytes, int]) -> None:
    """Add each of these jobs' parts to the counts so many times."""
    changes: Demand = {}
    for body, times in parts.items():
        _add(changes, body, times)
    if not changes:
        return
    tx.link.write(_ADD, [{"pool": p, "shape": k, "tasks": n} for (p, k), n in changes.items() if n])
    fewer = [{"the_pool": p, "the_shape": k} for (p, k), n in changes.items() if n < 0]
    tx.link.write(_DROP_UNWANTED, fewer)
    if (known := tx.memo.get("demand")) is not None:
        tx.memo["demand"] = _shifted(known, changes)


def _shifted(pools: _ByPool, changes: Demand) -> _ByPool:
    pools = pools | {pool: dict(pools.get(pool, ())) for pool in {pool for pool, _ in changes}}
    for (pool, shape), change in changes.items():
        if (tasks := pools[pool].get(shape, 0) + change) > 0:
            pools[pool][shape] = tasks
        else:
            pools[pool].pop(shape, None)
    return pools


def _stored(view: Snapshot) -> _ByPool:
    pools: _ByPool = {}
    for pool, shape, tasks in view.link.rows(_ALL):
        pools.setdefault(pool, {})[shape] = tasks
    return pools


def _change_by(view: Snapshot, plan: Plan) -> Demand:
    """Of a plan that only places and queues allocations."""
    changes: Demand = {}
    if (job := plan.job) and (row := view.job_row(job.key)):
        summary, placed = unpack_plain(row.summary), [alloc.group for alloc in plan.placed]
        for group in job.groups:
            wanting = placed.count(group.name) + plan.evaluation.queued.get(group.name, 0)
            if change := wanting - summary.get(group.name, {}).get("queued", 0):
                for shape in shapes_of(group):
                    changes[job.node_pool, shape] = changes.get((job.node_pool, shape), 0) + change
    return changes


def commonest_shapes(view: Snapshot, pool: str) -> Mapping[bytes, int]:
    """The tasks that compete for a pool's nodes: its own, and those that may use any pool.

    The plans that a snapshot assumes count too, so a round places as single commits would.
    """
    done, pools = view.counted or (0, view.recall("demand", lambda: _stored(view)))
    for plan in view.assumed[done:]:
        pools = _shifted(pools, _change_by(view, plan))
    if view.assumed:
        view.counted = len(view.assumed), pools
    parts = [own for name, own in pools.items() if pool == name or ALL_POOLS in (pool, name)]
    counts = parts[0] if len(parts) == 1 else sum(map(Counter, parts), Counter())
    if len(counts) <= MOST_SHAPES:
        return counts
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:MOST_SHAPES])
