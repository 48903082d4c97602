"""How many tasks of each shape want GPUs in each pool, so that no ranking has to read the jobs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from ...structs import Job, Resources, TaskGroup, TypicalTask
from ...structs.caches import cached
from ...structs.codec.packing import pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import by_identity
from ...structs.settings import ALL_POOLS, MOST_SHAPES, is_for_gpus
from ..db import schema as s
from ..db.link import matching
from ..snapshot import Snapshot

if TYPE_CHECKING:
    from ..transaction import Transaction

Demand = Counter[tuple[str, bytes]]
"""Tasks by pool and shape. A shape is a packed `TypicalTask`."""

_ALWAYS_FRESH = 32
_WANTING = ("queued", "starting", "running", "unknown")
_TASKS = s.demand.c.tasks
_ADD = s.upsert(s.demand, tasks="demand.tasks + excluded.tasks"), ("shape", "pool", "tasks")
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


@by_identity
def shapes_of(group: TaskGroup) -> Sequence[bytes]:
    """One for each ask for GPUs, with an equal part of the group's CPU and memory."""
    wants = tuple([task.resources for task in group.tasks])
    return _shapes(wants) if any(each.devices for each in wants) else ()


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


def unpack_demand(body: bytes) -> Demand:
    counts: Demand = Counter()
    for pool, shape, tasks in unpack_plain(body) if body else ():
        counts[pool, shape] += tasks
    return counts


def shift_demand(tx: "Transaction", shifts: Mapping[tuple[bytes, bytes], int]) -> None:
    """`shifts` counts the jobs whose parts went from one value to another."""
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
    """A pool's commonest shapes are noted only now and then, so that scores can be kept."""

    tasks: int = 0
    arrived: int = 0
    shapes: bytes = b""

    def outdated_by(self, more: int) -> bool:
        """Whether they are noted afresh once so many more tasks have come."""
        tasks, arrived = self.tasks + more, self.arrived + more
        return arrived > 0 and (tasks <= _ALWAYS_FRESH or 2 * arrived > tasks)


def typical(view: Snapshot) -> Mapping[str, Typical]:
    """By pool."""
    return view.recall("typical", _read_typical, view)


def _read_typical(view: Snapshot) -> Mapping[str, Typical]:
    return {row[0]: Typical(*row[1:]) for row in view.link.rows(_TYPICAL)}


def _note_typical(tx: "Transaction", pool: str, change: int, arrived: int) -> None:
    others = dict(typical(tx))
    own = others.pop(pool, Typical())
    own = Typical(own.tasks + change, own.arrived + arrived, own.shapes)
    if own.tasks <= 0:
        tx.link.run(_DROP_TYPICAL, pool=pool)
        tx.memo["typical"] = others
        return
    if own.outdated_by(0) or (change and own.tasks <= _ALWAYS_FRESH):
        commonest = tx.link.rows(_COMMONEST, pool=pool, limit=MOST_SHAPES)
        own = Typical(own.tasks, 0, pack_plain(commonest))
    tx.link.write_tuples(*_SAVE_TYPICAL, [(pool, *own)])
    tx.memo["typical"] = others | {pool: own}


def rivals(view: Snapshot, pool: str) -> list[Typical]:
    """Of the tasks that compete for a pool's nodes: its own, and those that may use any pool."""
    return [own for name, own in typical(view).items() if pool == name or ALL_POOLS in (pool, name)]


def commonest_shapes(noted: Iterable[bytes]) -> dict[bytes, int]:
    """From the `shapes` of some pools."""
    counts: Counter[bytes] = Counter()
    for shapes in noted:
        counts.update(dict(unpack_plain(shapes)))
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:MOST_SHAPES])
