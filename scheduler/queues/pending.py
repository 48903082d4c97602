"""The pending queue: every queued job that waits, sorted into equivalence classes."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import attrs

from ...state.columns.fleet import Fleet
from ...state.tables import queued
from ...state.tables.alloc_reads import JobKey
from ...state.tables.queued import Backoff
from ...structs import Evaluation, Job, NodePool, Queue, Topology
from ...structs.fields.declaration import placement_key
from ...structs.frozen import EMPTY
from ...structs.queues import Reservation
from ...structs.resources import NO_CHARGE, Charge
from ..feasibility.stack import Stack
from ..interface import Context
from ..placement.placer import Part, could_ever_fit
from ..placement.reasons import gist
from ..plan.builder import PlanBuilder
from ..reconcile.changes import Slot
from ..reconcile.gangs import CORE, has_topology
from ..reconcile.rollout import has_canaries
from ..resources.ask import depends_on_others
from ..state import State

ORDER = attrgetter("order")


@attrs.define(eq=False)
class PendingJob:
    """A job with an evaluation that is due or blocked."""

    job: Job
    evaluation: Evaluation
    """The one to serve."""
    backoff: Backoff
    since: datetime
    wants: list[tuple["PendingUnit", "EquivalenceClass"]] = attrs.Factory(list)


class PendingUnit(NamedTuple):
    """A gang's minimum, or the single allocations that one group lacks."""

    order: tuple[Any, ...]
    entry: PendingJob
    group: str
    """`CORE` for a gang's minimum."""
    lacking: tuple[int, ...]
    """For each part of its class, extras included."""
    told: Hashable
    """The gist of the reason that its evaluation has on record, if it is the job's first want."""


SPOKEN_FOR = "another want of its job gives the reason"


class EquivalenceClass:
    """Waiting units that ask for the same on the same terms, in their order of service."""

    def __init__(self, key: Hashable, job: Job, parts: Sequence[tuple[int, int]]) -> None:
        # Each part is the place of a group in the job, and how many of it make one unit.
        self.key, self.queue, self.pool_name, self.parts = key, job.queue, job.node_pool, parts
        self.replaces = may_replace(job)
        """Whether its one job may give up room, so that only its `QueuedJob` knows its ask."""
        self.wants: list[PendingUnit] = []
        self.lacking = [0] * len(parts)
        self.told = Counter[Hashable]()
        self.charge, self.could_fit = NO_CHARGE, True
        """Of one unit, and whether it would fit in an empty pool. `measure` sets them."""
        self.varies = False
        """Whether volumes or distinct rules have a say. `measure` sets it too."""
        self.reserved_on: tuple[int, datetime, Reservation | None] | None = None
        """When nodes were last chosen for it: the fleet's index, the time, the reservation."""
        self._each: list[Charge] = []
        self._measured_on: Fleet | None = None

    def count(self, want: PendingUnit, times: int) -> None:
        self.lacking = [a + b * times for a, b in zip(self.lacking, want.lacking, strict=True)]
        self.told[want.told] += times

    def following(self, want: PendingUnit, count: int) -> list[PendingJob]:
        """List the jobs of a unit and of the next few after it."""
        start = bisect_left(self.wants, want.order, key=ORDER)
        return [each.entry for each in self.wants[start : start + count]]

    def measure(self, context: Context) -> None:
        """Work out what one unit costs and whether it could ever fit, once for a fleet."""
        if self._measured_on is context.snapshot.fleet:
            return
        entry = self.wants[0].entry
        context = attrs.evolve(context, evaluation=entry.evaluation, job=entry.job)
        try:
            self._measure(context, entry.job)
        except Exception:
            # An embedder's check must not stop the others. It raises again in the job's own turn.
            self._measure(attrs.evolve(context, checks=()), entry.job)

    def _measure(self, context: Context, job: Job) -> None:
        builder = PlanBuilder(context)
        parts = [Part(Stack(builder, job, job.groups[at]), [Slot(0)] * n) for at, n in self.parts]
        self._each = [part.stack.charge for part in parts]
        self.charge = self._sum([n for _, n in self.parts])
        self.could_fit = could_ever_fit([part for part in parts if part.slots])
        self.varies = any(part.stack.varies for part in parts)
        self._measured_on = builder.fleet

    def _sum(self, counts: Sequence[int]) -> Charge:
        total = NO_CHARGE
        for charge, count in zip(self._each, counts, strict=True):
            total = total.plus(charge, count)
        return total

    def demand(self, want: PendingUnit | None = None) -> Charge:
        """Add up what all its units would be charged, or one."""
        return self._sum(want.lacking if want else self.lacking) if self.could_fit else NO_CHARGE


def may_replace(job: Job) -> bool:
    """Whether it may replace what runs, or while canaries wait, repair an earlier version."""
    return job.version > 0 and (job.status == "running" or has_canaries(job))


_READ_AHEAD = 256


class PendingQueue:
    """The waiting jobs. It stays in memory, and reads only those that have changed."""

    def __init__(self) -> None:
        self._index, self._terms = 0, None
        self._holders: set[JobKey] = set()
        """Of reservations. Each has rights that its equals lack, and so a class of its own."""
        self._clear()

    @classmethod
    def of(cls, context: Context, borrowed: ExitStack) -> "PendingQueue":
        """Borrow the cached one until `borrowed` closes, and bring it up to date."""
        pending = borrowed.enter_context(context.caches.lend(cls, context.snapshot.index))
        pending.catch_up(context)
        return pending

    def _clear(self) -> None:
        self.entries: dict[JobKey, PendingJob] = {}
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.unreconciled: dict[JobKey, PendingJob] = {}
        """Only a scheduler can tell what these want."""
        self.outside: dict[JobKey, Evaluation] = {}
        """Their jobs are in no queue that takes jobs, or have a scheduler of an embedder's."""
        self.delayed: dict[JobKey, datetime] = {}
        """When each job's next evaluation is due."""

    def catch_up(self, context: Context) -> None:
        """Read the jobs that have changed, or all if a queue, pool or setting has."""
        view = context.snapshot
        settings = view.named(Queue), view.named(NodePool), view.named(Topology)
        terms = *settings, view.scheduler_config(), bool(context.checks), context.foreign
        if terms != self._terms or self._index < view.trimmed_index:
            self._clear()
            keys = view.pending_jobs()
        else:
            keys = view.changed_jobs(queued.PENDING_JOBS, self._index)
            keys.update(key for key, time in self.delayed.items() if time <= context.now)
        holders = {each.job_key for each in view.named(Reservation).values()}
        listed = sorted(keys | (holders ^ self._holders))
        self._index, self._terms, self._holders = view.index, terms, holders
        for start in range(0, len(listed), _READ_AHEAD):
            view.read_ahead(some := listed[start : start + _READ_AHEAD])
            for key in some:
                self._forget(key)
                self._read(context, key)

    def _forget(self, key: JobKey) -> None:
        for kept in (self.unreconciled, self.outside, self.delayed):
            kept.pop(key, None)
        if entry := self.entries.pop(key, None):
            self._unlist(entry)

    def _unlist(self, entry: PendingJob) -> None:
        for want, unit_class in entry.wants:
            del unit_class.wants[bisect_left(unit_class.wants, want.order, key=ORDER)]
            unit_class.count(want, -1)
            if not unit_class.wants:
                del self.classes[unit_class.key]
        entry.wants = []

    def _read(self, context: Context, key: JobKey) -> None:
        view, due = context.snapshot, []
        for each in view.open_evaluations(key):
            if each.queue and each.wait_until and each.wait_until > context.now:
                self.delayed[key] = min(each.wait_until, self.delayed.get(key, each.wait_until))
            elif each.queue:
                due.append(each)
        if not due:
            return
        evaluation = next((each for each in due if each.status == "pending"), due[-1])
        job, row = view.find_job(key), view.job_row(key)
        if not (job and row and is_served(view, job)) or job.type in context.foreign:
            self.outside[key] = evaluation
            return
        blocked = next((each for each in due if each.status == "blocked" and each.waiting), None)
        waiting = blocked and blocked.waiting
        since = (waiting and waiting.since) or evaluation.create_time or context.now
        entry = self.entries[key] = PendingJob(job, evaluation, Backoff.of(row.backoff), since)
        if not (row.plan_index or job.version):
            needed = {group.name: group.minimum for group in job.groups} if job.gang else EMPTY
            self.enlist(context, entry, {group.name: group.count for group in job.groups}, needed)
        elif blocked and waiting:
            self.enlist(context, entry, blocked.queued, waiting.needed)
        if not entry.wants or (evaluation is not blocked and (row.plan_index or job.version)):
            self.unreconciled[key] = entry

    def enlist(
        self,
        context: Context,
        entry: PendingJob,
        lacking: Mapping[str, int],
        needed: Mapping[str, int],
    ) -> None:
        """Put a job in its classes, given what each group lacks and what its gang needs."""
        self._unlist(entry)
        job, evaluation = entry.job, entry.evaluation
        self.unreconciled.pop(job.key, None)
        told = gist(evaluation.waiting) if evaluation.status == "blocked" else None
        for name, parts in _units(job, lacking, needed):
            groups = [job.groups[at] for at, _ in parts]
            shapes = [placement_key(job, group, precedence=True) for group in groups]
            varies = any(depends_on_others(job, group) for group in groups)
            own = context.checks or varies or job.key in self._holders or _stands_alone(job)
            growing = bool(job.gang) and name != CORE
            key = (job.key, name) if own else (*_terms_of(entry), growing, *parts, *shapes)
            unit_class = self.classes.get(key) or self.classes.setdefault(
                key, EquivalenceClass(key, job, parts)
            )
            order = (-job.priority, growing, job.job_modify_index, job.id, job.namespace, parts[0])
            want = PendingUnit(
                order, entry, name, tuple([lacking.get(g.name, 0) for g in groups]), told
            )
            insort(unit_class.wants, want, key=ORDER)
            unit_class.count(want, 1)
            entry.wants.append((want, unit_class))
            told = SPOKEN_FOR

    def classes_of(self, pool_name: str) -> Sequence[EquivalenceClass]:
        return [
            unit_class for unit_class in self.classes.values() if unit_class.pool_name == pool_name
        ]


def is_served(view: State, job: Job) -> bool:
    """Say whether a job's queue takes jobs, and is in the job's pool."""
    tree = view.queue_tree()
    return not job.stop and tree.is_leaf(job.queue) and tree.pools[job.queue] == job.node_pool


def _units(
    job: Job, lacking: Mapping[str, int], needed: Mapping[str, int]
) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    short = [(at, group.name) for at, group in enumerate(job.groups) if lacking.get(group.name)]
    if any(needed.get(name) for _, name in short):
        yield CORE, [(at, needed.get(name, 0)) for at, name in short]
    else:
        yield from ((name, [(at, 1)]) for at, name in short)


def _stands_alone(job: Job) -> bool:
    """What it runs already may be replaced, or tie it to a domain."""
    return may_replace(job) or (job.status == "running" and has_topology(job))


def _terms_of(entry: PendingJob) -> tuple[Hashable, ...]:
    return entry.backoff.barred_index, entry.backoff.barred_until, entry.backoff.rests_until
