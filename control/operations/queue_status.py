"""What queues hold and who waits in them; and the domains of a topology."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ...scheduler.placement.topology import tiers_of
from ...scheduler.queues.equivalence import EquivalenceClass, PendingJob
from ...scheduler.queues.order import ServiceOrder
from ...scheduler.queues.pending import PendingQueue
from ...scheduler.queues.pool import PoolState
from ...scheduler.queues.usage import Account, QueueUsage
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...structs import Domain, QueueStatus, ResourceStatus, Waiting, WaitingJob
from ...structs.frozen import amended
from ...structs.queues import RESOURCES
from ...structs.resources import NO_CHARGE, UNITS
from ..broker.worker import Worker


def queue_status(worker: Worker, snapshot: Snapshot, name: str | None) -> list[QueueStatus]:
    """Report on a queue and those below it, or on all: their shares and their waiting jobs."""
    tree = snapshot.queue_tree()
    pools = sorted(tree.tops) if name is None else [tree.pools[snapshot.queue(name).name]]
    context = worker.bare_context(snapshot, worker.engine.clock.now())
    with ExitStack() as borrowed:
        pending = PendingQueue.of(context, borrowed)
        return [s for p in pools for s in _of_pool(PoolState(context, p, borrowed), pending, name)]


def _of_pool(pool: PoolState, pending: PendingQueue, name: str | None) -> list[QueueStatus]:
    queues, held = pool.queues, pool.reservation
    pool.divide(classes := pending.classes_of(queues.pool_name))
    wanted = [a for a in queues.accounts.values() if name in (None, *(p.name for p in a.path))]
    figures = [_resources(account, queues) for account in wanted]
    told = {
        want.entry: _told(want.entry, pool) for unit_class in classes for want in unit_class.wants
    }
    jobs: defaultdict[str, list[WaitingJob]] = defaultdict(list)
    for position, entry in enumerate(_in_order(queues, classes), 1):
        job = entry.job
        waiting = WaitingJob(
            namespace=job.namespace,
            job_id=job.id,
            priority=job.priority,
            position=position,
            allocations=sum(sum(want.lacking) for want, _ in entry.wants),
            waiting=told[entry],
        )
        jobs[job.queue].append(waiting)
    return [
        QueueStatus(
            queue=account.queue,
            node_pool=queues.pool_name,
            depth=len(account.above),
            resources=resources,
            jobs=jobs[account.name],
            reservation=held if held and held.queue == account.name else None,
        )
        for account, resources in zip(wanted, figures, strict=True)
    ]


def _resources(account: Account, queues: QueueUsage) -> dict[str, ResourceStatus]:
    return {
        resource: ResourceStatus(
            quota=terms.quota,
            limit=terms.limit,
            weight=terms.weight,
            demand=account.demand[at],
            share=int(account.share[at]) // UNITS[at],
            held=account.held.whole[at],
            non_preemptible=account.non_preemptible.whole[at],
            capacity=queues.capacity[at] // UNITS[at],
            usage=float(account.use[at]),
        )
        for at, (resource, terms) in enumerate(
            zip(RESOURCES, account.queue.allotments, strict=True)
        )
    }


def _told(entry: PendingJob, pool: PoolState) -> Waiting | None:
    """The reason on record, with the figures of the present."""
    if (waiting := entry.evaluation.waiting) is None:
        return None
    if waiting.until and waiting.until <= pool.now:
        waiting = amended(waiting, until=None)
    account = pool.queues.accounts.get(waiting.queue)
    return (
        amended(waiting, **account.figures(waiting.reason, waiting.resource))
        if account
        else waiting
    )


def _in_order(queues: QueueUsage, classes: Sequence[EquivalenceClass]) -> list[PendingJob]:
    """As they would be served if each got all that it wants. It spoils `queues`."""
    order, entries = ServiceOrder(queues, classes), dict[JobKey, PendingJob]()
    while head := order.head():
        want, unit_class = head
        entries.setdefault(want.entry.job.key, want.entry)
        queues.shift(unit_class.queue, unit_class.demand(want), NO_CHARGE)
        order.advance(unit_class)
    return [*entries.values()]


def topology_status(snapshot: Snapshot, name: str) -> list[Domain]:
    """Count the nodes and GPUs in each domain of a topology."""
    topology, table = snapshot.topology(name), snapshot.table
    fleet, found = table.fleet, []
    gpus = fleet.gpus & fleet.cards.healthy
    idle = gpus & (table.held.cards.millicores == 0)
    by_node = [np.ones(len(fleet), np.int64), fleet.cards.by_node(gpus), fleet.cards.by_node(idle)]
    for level, tier in zip(topology.levels, tiers_of(fleet, topology)[1:], strict=True):
        sums = (tier.sums(each * fleet.ready)[1:].tolist() for each in by_node)
        found += [
            Domain(level=level.name, path=path, nodes=nodes, gpus=cards, free_gpus=free)
            for path, nodes, cards, free in zip(tier.paths, *sums, strict=True)
        ]
    return sorted(found, key=lambda each: tuple(each.path))
