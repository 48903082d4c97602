"""The operations that say what queues hold and wait for, and what a topology has."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime

import numpy as np

from ...capacity.booting import BootingNodes
from ...scheduler.placement.topology import tiers_of
from ...scheduler.queues.accounts import Account, ModelAccount
from ...scheduler.queues.backlog import DEMAND, PendingJob, PoolBacklog
from ...scheduler.queues.order import ServiceOrder
from ...scheduler.queues.pending import PendingQueue
from ...scheduler.queues.pool import PoolState
from ...scheduler.queues.usage import QueueUsage, cards_of, nodes_of
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...structs import QueueStatus, ResourceStatus, Waiting
from ...structs.frozen import amended
from ...structs.limits import WHOLE_DEVICE
from ...structs.queues import RESOURCES, UNLIMITED, ModelStatus, WaitingJob
from ...structs.resources import NO_CHARGE, UNITS
from ...structs.topology import Domain
from ..values import QueueLoad
from .core import CoreOperations


class QueueStatusOperations(CoreOperations):
    """Reading how the cluster is shared."""

    def queue_status(self, name: str | None = None) -> list[QueueStatus]:
        """Say what one queue and its descendants, or all, hold and wait for. Parents come first."""
        with self._snapshot() as snapshot, ExitStack() as borrowed:
            tree = snapshot.queue_tree()
            names = sorted(tree.tops) if name is None else [tree.pools[snapshot.queue(name).name]]
            context = self._worker.bare_context(snapshot, self.now())
            pending = PendingQueue.of(context, borrowed)
            pools = (PoolState(context, each, borrowed) for each in names)
            return [status for pool in pools for status in _of_pool(pool, pending, name)]

    def queue_loads(self) -> list[QueueLoad]:
        """Give only the amounts of every queue, which takes far less than `queue_status`."""
        with self._snapshot() as snapshot, ExitStack() as borrowed:
            if not (names := sorted(snapshot.queue_tree().tops)):
                return []
            context = self._worker.bare_context(snapshot, self.now())
            pending = PendingQueue.of(context, borrowed)
            pools = (PoolState(context, each, borrowed) for each in names)
            return [load for pool in pools for load in _loads(pool, pending)]

    def topology_status(self, name: str) -> list[Domain]:
        """List a topology's domains, each before those inside it."""
        with self._snapshot() as snapshot:
            return _domains(snapshot, name)


def _of_pool(pool: PoolState, pending: PendingQueue, name: str | None) -> list[QueueStatus]:
    queues, held = pool.queues, pool.reservation
    backlog = pending.backlog(pool.view, queues.pool_name)
    queues.divide(backlog.demand(pool.context))
    wanted = [a for a in queues.accounts.values() if name in (None, *(p.name for p in a.path))]
    fleet = pool.view.fleet
    whole = (fleet.chargeable @ nodes_of(fleet, queues.pool_name)[1]).tolist()
    figures = [_resources(account, queues, whole) for account in wanted]
    cards = {model: cards_of(pool.view, queues.pool_name, model) for model in queues.models}
    booting = BootingNodes(pool.context)
    told = {want.entry: _told(want.entry, pool, booting) for want in backlog.units.items}
    jobs: defaultdict[str, list[WaitingJob]] = defaultdict(list)
    for position, entry in enumerate(_in_order(queues, backlog), 1):
        job = entry.job
        waiting = WaitingJob(
            namespace=job.namespace,
            job_id=job.id,
            priority=job.priority,
            position=position,
            allocations=sum(sum(want.lacking) for want in entry.wants),
            waiting=told[entry],
            since=_since(entry, pool),
        )
        jobs[job.queue].append(waiting)
    return [
        QueueStatus(
            queue=account.queue,
            node_pool=queues.pool_name,
            depth=len(account.above),
            resources=resources,
            gpu_models={
                m: _of_model(queues.of_model(account.name, m), n) for m, n in cards.items()
            },
            jobs=jobs[account.name],
            reservation=held if held and held.queue == account.name else None,
        )
        for account, resources in zip(wanted, figures, strict=True)
    ]


def _loads(pool: PoolState, pending: PendingQueue) -> Iterator[QueueLoad]:
    def named(amounts: Sequence[float]) -> dict[str, float]:
        in_units = (amount / unit for amount, unit in zip(amounts, UNITS, strict=True))
        return dict(zip(("cpu_mhz", "memory_mb", "gpus"), in_units, strict=True))

    accounts = pool.queues.accounts
    by_leaf = pending.backlog(pool.view, pool.queues.pool_name).demand(pool.context)
    pool.queues.divide(by_leaf)
    waiting = dict.fromkeys(accounts, NO_CHARGE)
    for leaf, account in accounts.items():
        for each in account.path:
            waiting[each.name] = waiting[each.name].plus(by_leaf.get(leaf, NO_CHARGE))
    for name, own in accounts.items():
        yield QueueLoad(
            queue=name, share=named(own.share), held=named(own.held), waiting=named(waiting[name])
        )


def _resources(
    account: Account, queues: QueueUsage, whole: Sequence[int]
) -> dict[str, ResourceStatus]:
    """Give a queue's figures. `whole` is what the pool's ready nodes have."""
    allotments = zip(RESOURCES, account.queue.allotments, strict=True)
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
            unqueued=whole[at] // UNITS[at] - queues.capacity[at] // UNITS[at],
            usage=float(account.use[at]),
        )
        for at, (resource, terms) in enumerate(allotments)
    }


def _of_model(account: ModelAccount, capacity: int) -> ModelStatus:
    quota = account.guaranteed
    return ModelStatus(
        quota=UNLIMITED if quota == math.inf else int(quota) // WHOLE_DEVICE,
        limit=account.queue.allotments[2].limit,
        held=account.held.whole[2],
        non_preemptible=account.non_preemptible.whole[2],
        capacity=capacity,
    )


def _since(entry: PendingJob, pool: PoolState) -> datetime | None:
    """Say when a job began to wait. Its blocked evaluation knows, even while a newer one is due."""
    own = entry.evaluation
    opened = [own] if own.waiting_since else pool.view.open_evaluations(entry.job.key)
    return min(filter(None, (each.began for each in opened)), default=None)


def _told(entry: PendingJob, pool: PoolState, booting: BootingNodes) -> Waiting | None:
    """The reason on record, with the figures of the present."""
    if (waiting := entry.evaluation.waiting) is None:
        return None
    if waiting.until and waiting.until <= pool.now:
        waiting = amended(waiting, until=None)
    if account := pool.queues.account_of(waiting):
        return amended(waiting, **account.figures(waiting.reason, waiting.resource))
    return booting.corrected(entry.job.key, waiting)


def _in_order(queues: QueueUsage, backlog: PoolBacklog) -> list[PendingJob]:
    """As they would be served if each got all that it wants. It spoils `queues`."""
    lines = backlog.lines(everyone := np.ones(len(backlog.units.items), bool), everyone)
    order, entries = ServiceOrder(queues, lines), dict[JobKey, PendingJob]()
    while turn := order.head():
        want = turn.unit
        entries.setdefault(want.entry.job.key, want.entry)
        queues.shift(want.entry.job.queue, backlog.charge(want, DEMAND), NO_CHARGE)
        order.advance(want)
    return [*entries.values()]


def _domains(snapshot: Snapshot, name: str) -> list[Domain]:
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
