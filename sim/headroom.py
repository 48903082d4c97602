"""Placing jobs without storing them, for as long as each one fits at once.

Until a job has to wait, all that the scheduler needs from earlier jobs is the room that they hold.
Storing them, their evaluations and their ends would take most of a run's time.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from ..control import Cluster
from ..control.broker.worker import SCHEDULERS
from ..state.columns.table import WritableTable
from ..state.snapshot import Snapshot
from ..state.tables.jobs import next_version
from ..state.tables.listing import any_open_evaluation
from ..structs import Algorithm, Allocation, Arrival, EvalStatus, Job, Plan, Trigger
from ..structs.evaluation import evaluation_for
from ..structs.resources import Usage

_ROOMY = 2 / 3
"""In a fuller cluster some job is likely to wait, for a whole node or for its model."""


class NoHeadroom(Exception):
    """A job has to wait or to evict, so the run needs the store after all."""


def only_room_matters(cluster: Cluster, jobs: Iterable[Job]) -> bool:
    """Whether nothing would read the stored jobs, and the store has nothing of its own to do."""
    rules, config = cluster._worker.rules, cluster.scheduler_config()
    algorithms = {config.for_pool(each).algorithm for each in cluster.node_pools()}
    with cluster._engine.snapshot() as snapshot:
        is_busy = any_open_evaluation(snapshot) or cluster.next_due()
    return not (
        is_busy
        or rules.checks
        or rules.scorers
        or rules.schedulers != SCHEDULERS
        or Algorithm.FRAGMENTATION in algorithms
        or config.usage
        or cluster.capacity.config().arrays
        or any(job.queue for job in jobs)
    )


def looks_roomy(cluster: Cluster, workload: Sequence[Arrival], compress: float) -> bool:
    """A guess that no job will wait. A wrong one costs only time."""
    changes = []
    for each in workload:
        ask = np.array([each.cpu, each.memory, each.gpus * each.millicores], float) * each.count
        start = each.submit.total_seconds() / compress
        changes += [(start, ask), (start + each.duration.total_seconds(), -ask)]
    in_order = [ask for _, ask in sorted(changes, key=lambda change: change[0])]
    peak = np.reshape(in_order, (-1, 3)).cumsum(axis=0).max(axis=0, initial=0)
    with cluster._engine.snapshot() as snapshot:
        return bool((peak <= snapshot.fleet.chargeable.sum(axis=1) * _ROOMY).all())


class Headroom:
    """The scheduler's plans are booked on a node table of its own, as those of a round are."""

    def __init__(self, cluster: Cluster, snapshot: Snapshot) -> None:
        self._worker, self._ledger = cluster._worker, WritableTable(snapshot.table)
        self.table = self._ledger.table
        self._snapshot = snapshot.with_table(self.table)
        self._new_id = self._worker.ids(snapshot.index)
        self._live: dict[str, Allocation] = {}

    def place(self, jobs: Sequence[Job], now: datetime) -> list[Allocation]:
        """In the broker's order: highest priority first, then oldest."""
        placed = []
        for job in sorted(jobs, key=lambda each: -each.priority):
            plan = self._plan(next_version(None, job, self._snapshot.index, now), now)
            if not _is_whole(plan):
                raise NoHeadroom
            self._ledger.book(own := plan.placed)
            placed += own
        self._live.update((each.id, each) for each in placed)
        return placed

    def _plan(self, job: Job, now: datetime) -> Plan:
        evaluation = evaluation_for(job, self._new_id(), Trigger.JOB_REGISTER)
        context = self._worker.context(self._snapshot, evaluation, now, job)
        return self._worker.propose(context)

    def release(self, alloc_ids: Iterable[str]) -> None:
        eased: dict[int, Usage] = {}
        for alloc in map(self._live.pop, alloc_ids):
            row = self.table.fleet.rows[alloc.node_id]
            booked, releasing = eased.get(row) or self.table.usage[row]
            eased[row] = Usage(booked.minus(alloc.resources.footprint), releasing)
        if eased:
            self._ledger.book((), eased)


def _is_whole(plan: Plan) -> bool:
    evaluation = plan.evaluation
    lacks = evaluation.failed or any(evaluation.queued.values()) or plan.follow_ups
    return evaluation.status is EvalStatus.COMPLETE and not (lacks or plan.node_preemptions)
