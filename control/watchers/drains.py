"""The drainer. It only marks allocations to move; schedulers do the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from ...scheduler.feasibility.volumes import lacks_own_volume
from ...scheduler.interface import NewId
from ...state.columns.fleet import Fleet, per_fleet
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.nodes import save_nodes
from ...state.tables.rows import HEALTHY, MIGRATE, UNHEALTHY, AllocRow
from ...state.tables.timers import AT_ONCE, Timer, cancel_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Allocation, MigrateStrategy, Node
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.frozen import amended
from ...structs.job import JobType
from ...structs.node import Drain, DrainRecord
from ...structs.volume import has_own_volumes

TIMER = "drain"
"""A node's ID for its deadline, or no key for a look at every drain."""


def start(
    tx: Transaction,
    node: Node,
    deadline: timedelta | None,
    ignore_system_jobs: bool,
    meta: Mapping[str, str],
) -> Node:
    """Start a node's drain, or change its terms. The deadline counts from now."""
    since = (node.drain and node.drain.started_at) or tx.now
    force_at = None if deadline is None else forced_at(tx, deadline)
    drain = Drain(
        deadline=deadline,
        ignore_system_jobs=ignore_system_jobs,
        started_at=since,
        force_at=force_at,
    )
    kept = node.last_drain.meta if node.drain and node.last_drain else {}
    record = DrainRecord(status="draining", started_at=since, updated_at=tx.now, meta=meta or kept)
    (stored,) = save_nodes(tx, [attrs.evolve(node, drain=drain, last_drain=record)])
    watch(tx, [stored])
    return stored


def forced_at(tx: Transaction, deadline: timedelta) -> datetime:
    """Return when a deadline that counts from now is due. A negative one is due at once."""
    return tx.now + max(deadline, timedelta(0))


def watch(tx: Transaction, nodes: Sequence[Node]) -> None:
    """Make the timers match these nodes' drains."""
    drains = {node.id: node.drain for node in nodes if node.drain}
    cancel_timers(tx, TIMER, [node.id for node in nodes])
    set_timers(tx, TIMER, {key: each.force_at for key, each in drains.items() if each.force_at})
    if drains:
        look_soon(tx)


def ended(tx: Transaction, node: Node, status: str, meta: Mapping[str, str] | None = None) -> Node:
    """Return the node without its drain, for the caller to save. It is still ineligible."""
    cancel_timers(tx, TIMER, [node.id])
    record = node.last_drain or DrainRecord(status=status, started_at=tx.now, updated_at=tx.now)
    record = attrs.evolve(record, status=status, updated_at=tx.now, meta=meta or record.meta)
    return attrs.evolve(node, drain=None, last_drain=record)


def look_soon(tx: Transaction) -> None:
    """Have the present `settle` look at every drain."""
    set_timers(tx, TIMER, {"": AT_ONCE})


@per_fleet
def _draining(fleet: Fleet) -> Mapping[str, Drain]:
    return {node.id: node.drain for node in fleet.nodes if node.drain}


def note_allocs(tx: Transaction, allocs: Iterable[Allocation]) -> None:
    """Look at the drains if one of these is on a draining node, or has a verdict."""
    draining = _draining(tx.fleet)
    if draining and any(a.node_id in draining or a.healthy is not None for a in allocs):
        look_soon(tx)


def advance(tx: Transaction, _: Sequence[Timer], new_id: NewId) -> None:
    """Mark the allocations that may move now, and end the drains that are done."""
    draining = _draining(tx.fleet)
    by_node: defaultdict[str, list[AllocRow]] = defaultdict(list)
    for row in tx.holders(draining):
        by_node[row.node_id].append(row)
    finished, marked, services = [], [], []
    for node_id, drain in draining.items():
        rows = by_node[node_id]
        if (drain.force_at and drain.force_at <= tx.now) or all(map(_goes_last, rows)):
            finished.append(node_id)
            marked += [row for row in rows if _is_movable(row) and not _is_spared(row, drain)]
        else:
            services += [r for r in rows if _is_movable(r) and _is_plain_service(r)]
    marked += _paced(tx, services, {row.id for row in marked})
    _mark(tx, marked, new_id)
    save_nodes(tx, [ended(tx, node, "complete") for node in tx.find_nodes("id", finished)])


def _goes_last(row: AllocRow) -> bool:
    """Whether it is of a system job or a storage plugin, which the others may need."""
    group = row.job.group(row.group)
    is_plugin = bool(group and any("CSIPluginConfig" in task.extra for task in group.tasks))
    return row.job.type is JobType.SYSTEM or is_plugin


def _is_plain_service(row: AllocRow) -> bool:
    return row.job.type is JobType.SERVICE and not _goes_last(row)


def _is_spared(row: AllocRow, drain: Drain) -> bool:
    return drain.ignore_system_jobs and row.job.type is JobType.SYSTEM


def _is_movable(row: AllocRow) -> bool:
    return not (row.terminal or row.flags & MIGRATE)


def _paced(tx: Transaction, rows: Iterable[AllocRow], leaving: set[str]) -> Iterator[AllocRow]:
    """Yield as many of each group as leaves all but `max_parallel` of its count in service.

    An index that cannot run for want of its own volume is not waited for.
    """
    waiting: defaultdict[JobKey, defaultdict[str, list[AllocRow]]]
    waiting = defaultdict(lambda: defaultdict(list))
    for row in rows:
        waiting[row.job.key][row.group].append(row)
    for key, by_group in waiting.items():
        if (job := tx.find_job(key)) is None or job.stop:
            continue  # its own evaluation stops them all
        staying = [row for row in tx.job_rows(key) if _is_movable(row) and row.id not in leaving]
        judged = Counter(row.group for row in staying if row.flags & (HEALTHY | UNHEALTHY))
        for group in (each for each in job.groups if each.name in by_group):
            floor = group.count - (group.migrate or MigrateStrategy()).max_parallel
            if has_own_volumes(group):
                running = {row.index for row in staying if row.group == group.name}
                absent = set(range(group.count)) - running
                floor -= sum(lacks_own_volume(tx, job.namespace, group, n) for n in absent)
            yield from by_group[group.name][: max(0, judged[group.name] - floor)]


def _mark(tx: Transaction, rows: Sequence[AllocRow], new_id: NewId) -> None:
    # Batch work is not run again, unless its gang needs it.
    marked = [
        amended(row.full, migrate=True, drained=row.job.type.finishes and not row.job.gang)
        for row in rows
    ]
    save_allocs(tx, marked, {row.id: row for row in rows})
    jobs = [tx.find_job(key) or job for key, job in {r.job.key: r.job for r in rows}.items()]
    save_evals(tx, [evaluation_for(job, new_id(), Trigger.NODE_DRAIN) for job in jobs])
