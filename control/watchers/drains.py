"""The drainer. It only marks allocations to move; schedulers do the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice

import attrs
import numpy as np

from ...scheduler.feasibility.volumes import lacks_own_volume
from ...scheduler.interface import NewId
from ...scheduler.reconcile.allocs import allocs_of
from ...state.columns.fleet import Fleet, Mask, per_fleet, per_row
from ...state.tables.alloc_reads import JobKey
from ...state.tables.alloc_states import Stored
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.nodes import save_nodes
from ...state.tables.rows import HEALTHY, MIGRATE, UNHEALTHY, AllocRow
from ...state.tables.timers import AT_ONCE, Timer, cancel_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Allocation, Job, MigrateStrategy, Node
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.frozen import amended
from ...structs.job import JobType
from ...structs.node import Drain, DrainRecord
from ...structs.volume import has_own_volumes

TIMER = "drain"
"""A node's ID for its deadline, or a key that says what to look at."""
_ALL, _NODE, _JOB = "", "look at node ", "look at job "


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
    services = (job.key for job in tx.versions_on(drains) if job.type is JobType.SERVICE)
    _look_soon(tx, drains, services)


def ended(tx: Transaction, node: Node, status: str, meta: Mapping[str, str] | None = None) -> Node:
    """Return the node without its drain, for the caller to save. It is still ineligible."""
    cancel_timers(tx, TIMER, [node.id])
    record = node.last_drain or DrainRecord(status=status, started_at=tx.now, updated_at=tx.now)
    record = attrs.evolve(record, status=status, updated_at=tx.now, meta=meta or record.meta)
    return attrs.evolve(node, drain=None, last_drain=record)


def _look_soon(tx: Transaction, node_ids: Iterable[str], jobs: Iterable[JobKey]) -> None:
    """Have the present `settle` see whether these drains are done, and these jobs may move."""
    keys = [*(_NODE + each for each in node_ids), *(_JOB + "/".join(key) for key in jobs)]
    set_timers(tx, TIMER, dict.fromkeys(keys, AT_ONCE))


@per_row
def _draining(fleet: Fleet) -> Mask:
    return np.array([node.drain is not None for node in fleet.nodes], bool)


@per_fleet
def _any_draining(fleet: Fleet) -> bool:
    return bool(_draining(fleet).any())


def note_allocs(tx: Transaction, allocs: Iterable[Allocation]) -> None:
    """Look at the draining nodes of these, and at the services that they may let move on."""
    if not _any_draining(fleet := tx.fleet):
        return
    nodes, jobs = {}, {}
    for alloc in allocs:
        if is_draining := bool((node := fleet.get(alloc.node_id)) and node.drain):
            nodes[alloc.node_id] = None
        if alloc.job.type is JobType.SERVICE and (is_draining or alloc.healthy is not None):
            jobs[alloc.job.key] = None
    _look_soon(tx, nodes, jobs)


def advance(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Mark the allocations that may move now, and end the drains that are done."""
    keys, fleet = [timer.key for timer in timers], tx.fleet
    names = (key.removeprefix(_JOB).partition("/") for key in keys if key.startswith(_JOB))
    jobs = [(namespace, job_id) for namespace, _, job_id in names]
    named = (fleet.get(key.removeprefix(_NODE)) for key in keys)
    nodes = {node.id: node for node in named if node and node.drain}
    if _ALL in keys:  # as an earlier Steppe asked
        watch(tx, fleet.having("drain"))
    by_node: defaultdict[str, list[AllocRow]] = defaultdict(list)
    for row in tx.holders(nodes):
        by_node[row.node_id].append(row)
    finished, marked = [], []
    for node in sorted(nodes.values(), key=lambda each: fleet.rows[each.id]):
        rows, drain = by_node[node.id], node.drain
        assert drain is not None
        if (drain.force_at and drain.force_at <= tx.now) or all(map(_goes_last, rows)):
            finished.append(node)
            marked += [row for row in rows if _is_movable(row) and not _is_spared(row, drain)]
    leaving: defaultdict[JobKey, list[AllocRow]] = defaultdict(list)
    for row in marked:
        leaving[row.job.key].append(row)
    tx.read_ahead(jobs if jobs[1:] else ())
    for job in filter(None, map(tx.find_job, jobs)):
        if not job.stop:  # or else its own evaluation stops them all
            marked += _paced(tx, job, leaving[job.key])
    _mark(tx, marked, new_id)
    save_nodes(tx, [ended(tx, node, "complete") for node in finished])


def _goes_last(row: AllocRow) -> bool:
    """Whether it is of a system job or a storage plugin, which the others may need."""
    group = row.job.group(row.group)
    is_plugin = bool(group and any("CSIPluginConfig" in task.extra for task in group.tasks))
    return row.job.type is JobType.SYSTEM or is_plugin


def _is_plain_service(row: AllocRow) -> bool:
    """Whether it is moved in its turn. One that runs once stays until the deadline."""
    return row.job.type is JobType.SERVICE and not (row.job.run_once or _goes_last(row))


def _is_spared(row: AllocRow, drain: Drain) -> bool:
    return drain.ignore_system_jobs and row.job.type is JobType.SYSTEM


def _is_movable(row: Stored) -> bool:
    return not (row.terminal or row.flags & MIGRATE)


def _in_service(alloc: Stored) -> bool:
    return _is_movable(alloc) and bool(alloc.flags & (HEALTHY | UNHEALTHY))


def _paced(tx: Transaction, job: Job, leaving: Sequence[AllocRow]) -> Iterator[AllocRow]:
    """Yield as many of each group as leaves all but `max_parallel` of its count in service.

    An index that cannot run for want of its own volume is not waited for.
    """
    # The present operation has yet to write an allocation, and may come to nothing.
    allocs, gone = allocs_of(tx, job, tx.index - 1, tx.now), {row.id for row in leaving}
    judged = Counter[str]()
    for state, count in allocs.census.items():
        judged[state.group] += count * _in_service(state)
    judged.subtract(row.group for row in leaving if _in_service(row))
    for group in (each for each in job.groups if each.name in allocs.live):
        if not len(homes := np.flatnonzero(_draining(tx.fleet) & (allocs.live[group.name] > 0))):
            continue
        floor = group.count - (group.migrate or MigrateStrategy()).max_parallel
        if has_own_volumes(group):
            rows = (row for row in tx.job_rows(job.key) if row.group == group.name)
            running = {row.index for row in rows if _is_movable(row) and row.id not in gone}
            absent = set(range(group.count)) - running
            floor -= sum(lacks_own_volume(tx, job.namespace, group, n) for n in absent)
        waiting = (
            row
            for at in homes
            for row in tx.job_rows_on(job.key, tx.fleet.nodes[at].id)
            if row.group == group.name and row.id not in gone
            if _is_movable(row) and _is_plain_service(row)
        )
        yield from islice(waiting, max(0, judged[group.name] - floor))


def _ends_by_drain(job: Job) -> bool:
    """Batch work is not run again, as in Nomad, unless its gang needs it or it has a queue."""
    return job.type.finishes and not (job.gang or job.queue)


def _mark(tx: Transaction, rows: Sequence[AllocRow], new_id: NewId) -> None:
    marked = [amended(row.full, migrate=True, drained=_ends_by_drain(row.job)) for row in rows]
    save_allocs(tx, marked, {row.id: row for row in rows})
    jobs = [tx.find_job(key) or job for key, job in {r.job.key: r.job for r in rows}.items()]
    save_evals(tx, [evaluation_for(job, new_id(), Trigger.NODE_DRAIN) for job in jobs])
