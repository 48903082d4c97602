"""How many tasks of each shape want GPUs in each pool, so that no ranking has to read the jobs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ...structs import Job, Resources, TaskGroup, TypicalTask
from ...structs.caches import cached
from ...structs.codec.packing import pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import by_identity
from ...structs.settings import MOST_SHAPES, is_for_gpus
from ..db import schema as s
from ..db.link import matching
from ..view import RowCache, View, WritableView

Demand = Counter[tuple[str, bytes]]
"""Tasks by pool and shape. A shape is a packed `TypicalTask`."""

_ALWAYS_FRESH = 32
_WANTING = ("queued", "starting", "running", "unknown")
_TASKS = s.demand.c.tasks
_ADD = s.upsert(s.demand, tasks="steppe_demand.tasks + excluded.tasks"), ("shape", "pool", "tasks")
_DROP_UNWANTED = sa.delete(s.demand).where(matching(s.demand, "shape", "pool"), _TASKS == 0)
_COMMONEST = (
    sa.select(s.demand.c.shape, _TASKS)
    .where(matching(s.demand, "pool"))
    .order_by(_TASKS.desc(), s.demand.c.shape)
    .limit(sa.bindparam("the_limit"))
)
_TYPICAL = sa.select(s.typical)
_SAVE_TYPICAL = s.upsert(s.typical), tuple(s.typical.c.keys())
_DROP_TYPICAL = sa.delete(s.typical).where(matching(s.typical, "pool"))


def shapes_of(group: TaskGroup) -> Sequence[bytes]:
    """Return a shape for each ask for GPUs, with an equal part of the group's CPU and memory."""
    for task in group.tasks:
        if task.resources.devices:
            return _known_shapes(group)
    return ()


@by_identity
def _known_shapes(group: TaskGroup) -> Sequence[bytes]:
    return _shapes(tuple([task.resources for task in group.tasks]))


@cached(2 * MOST_SHAPES)
def _shapes(wants: Sequence[Resources]) -> Sequence[bytes]:
    asks = [ask for each in wants for ask in each.devices if is_for_gpus(ask.name)]
    cpu, cores, memory = (
        -(-sum(getattr(each, name) for each in wants) // max(len(asks), 1))
        for name in ("cpu", "cores", "memory")
    )
    return [pack(TypicalTask(cpu=cpu, cores=cores, memory=memory, device=ask)) for ask in asks]


@cached(4 * MOST_SHAPES)
def task_of(shape: bytes) -> TypicalTask:
    """Decode a shape."""
    return unpack(shape, TypicalTask)


def _wanting(counts: Mapping[str, int] | None) -> int:
    return sum([counts.get(field, 0) for field in _WANTING]) if counts else 0


def demand_of(job: Job, summary: Mapping[str, Mapping[str, int]]) -> bytes:
    """Encode what a job's live and waiting allocations add to the demand, for its row."""
    entries = [
        (job.node_pool, shape, tasks)
        for group in job.groups
        if (tasks := _wanting(summary.get(group.name)))
        for shape in shapes_of(group)
    ]
    return pack_plain(entries) if entries else b""


def unpack_demand(body: bytes) -> Demand:
    """Decode a job's column `demand`."""
    counts: Demand = Counter()
    for pool, shape, tasks in unpack_plain(body) if body else ():
        counts[pool, shape] += tasks
    return counts


def shift_demand(tx: WritableView, shifts: Mapping[tuple[bytes, bytes], int]) -> None:
    """Update the demand. `shifts` counts the jobs whose parts went from one value to another."""
    changes: Demand = Counter()
    arrived: Counter[str] = Counter()
    for (before, after), jobs in shifts.items():
        old, new = unpack_demand(before), unpack_demand(after)
        for key in old | new:
            changes[key] += (change := jobs * (new[key] - old[key]))
            arrived[key[0]] += max(change, 0)
    tx.link.write_tuples(*_ADD, [(shape, pool, n) for (pool, shape), n in changes.items() if n])
    fewer = [{"the_pool": p, "the_shape": k} for (p, k), n in changes.items() if n < 0]
    tx.link.write(_DROP_UNWANTED, fewer)
    for pool, count in arrived.items():
        _note_typical(tx, pool, sum([n for key, n in changes.items() if key[0] == pool]), count)


class Typical(NamedTuple):
    """A pool's commonest shapes. They are noted only at intervals, so that scores can be kept."""

    tasks: int = 0
    arrived: int = 0
    shapes: bytes = b""

    def outdated_by(self, more: int) -> bool:
        """Whether they are noted afresh once so many more tasks have come."""
        tasks, arrived = self.tasks + more, self.arrived + more
        return arrived > 0 and (tasks <= _ALWAYS_FRESH or 2 * arrived > tasks)


_BY_POOL = RowCache[None, Mapping[str, Typical]](
    lambda view, _: {pool: Typical(*rest) for pool, *rest in view.link.rows(_TYPICAL)}
)


def typical(view: View) -> Mapping[str, Typical]:
    """Return the typical tasks of each pool that has any."""
    return _BY_POOL.get(view, None)


def _note_typical(tx: WritableView, pool: str, change: int, arrived: int) -> None:
    others = dict(typical(tx))
    own = others.pop(pool, Typical())
    own = Typical(own.tasks + change, own.arrived + arrived, own.shapes)
    if own.tasks <= 0:
        tx.link.run(_DROP_TYPICAL, pool=pool)
        _BY_POOL.put(tx, {None: others})
        return
    if own.outdated_by(0) or (change and own.tasks <= _ALWAYS_FRESH):
        commonest = tx.link.rows(_COMMONEST, pool=pool, limit=MOST_SHAPES)
        own = Typical(own.tasks, 0, pack_plain(commonest))
    tx.link.write_tuples(*_SAVE_TYPICAL, [(pool, *own)])
    _BY_POOL.put(tx, {None: others | {pool: own}})


def commonest_shapes(noted: Iterable[bytes]) -> dict[bytes, int]:
    """Add up the `shapes` of some pools, and keep the commonest."""
    counts: Counter[bytes] = Counter()
    for shapes in noted:
        counts.update(dict(unpack_plain(shapes)))
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:MOST_SHAPES])
