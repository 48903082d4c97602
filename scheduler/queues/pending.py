"""The pending queue: every queued job that waits, with its units in its pool's backlog."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime

from ...state.tables import queued
from ...state.tables.alloc_reads import JobKey
from ...state.tables.jobs import JobRow, unpack_summary
from ...state.tables.queued import Backoff
from ...structs import Evaluation, Job, NodePool, Queue, Topology
from ...structs.frozen import EMPTY
from ...structs.neighbours import has_job_rules
from ...structs.queues import Reservation
from ..feasibility.barriers import RuleForm, forms_in_force
from ..feasibility.windows import has_windows
from ..interface import Context
from ..placement.throttle import why_held
from ..reconcile.gangs import CORE
from ..state import State
from .backlog import PendingJob, PoolBacklog
from .shapes import Members

_READ_AHEAD, _MOST_FORMS_KEPT = 256, 64


class PendingQueue:
    """The waiting jobs. It stays in memory, and reads only those that have changed."""

    def __init__(self) -> None:
        self._index, self._terms = 0, None
        self._holders: set[JobKey] = set()
        """Of reservations. Each has rights that its equals lack, and so a shape of its own."""
        self._forms: list[RuleForm] = []
        """Of the rules by which work keeps others away. They decide which meta is in a shape."""
        self.work_index = 0
        """The index at which it last saw a change to anything but jobs that never ran."""
        self._clear()

    @classmethod
    def of(cls, context: Context, borrowed: ExitStack) -> "PendingQueue":
        """Borrow the cached one until `borrowed` closes, and bring it up to date."""
        pending = borrowed.enter_context(context.caches.lend(cls, context.snapshot.index))
        pending.catch_up(context)
        return pending

    def _clear(self) -> None:
        self.entries: dict[JobKey, PendingJob] = {}
        self.backlogs: dict[str, PoolBacklog] = {}
        """By pool."""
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
        forms = forms_in_force(view.residents()) if view.has_binding_rules() else []
        if not {*self._forms}.issuperset(forms):
            # Those that have gone stay for a while, or one that comes and goes would clear all.
            self._forms = sorted({*forms, *self._forms[:_MOST_FORMS_KEPT]})
        terms = (
            *settings,
            view.scheduler_config(),
            bool(context.checks),
            context.foreign,
            context.order,
            self._forms,
            has_windows(view.fleet),
        )
        if terms != self._terms or self._index < view.trimmed_index:
            self._clear()
            keys = view.pending_jobs()
        else:
            keys = view.changed_jobs(queued.PENDING_JOBS, self._index)
            keys.update(key for key, time in self.delayed.items() if time <= context.now)
            events = view.capacity_events(self._index)
            for backlog in self.backlogs.values():
                backlog.note(context, events)
            if any(events) or view.changed_jobs(queued.RUNNING_JOBS, self._index):
                self.work_index = view.index
        holders = {each.job_key for each in view.named(Reservation).values()}
        listed = sorted(keys | (holders ^ self._holders))
        self._index, self._terms, self._holders = view.index, terms, holders
        for start in range(0, len(listed), _READ_AHEAD):
            view.read_ahead(some := listed[start : start + _READ_AHEAD])
            for key in some:
                for kept in (self.unreconciled, self.outside, self.delayed):
                    kept.pop(key, None)
                if not self._read(context, key) and (entry := self.entries.pop(key, None)):
                    self._unlist(entry)

    def backlog(self, view: State, pool_name: str) -> PoolBacklog:
        """Return a pool's backlog, which may be empty."""
        if pool_name not in self.backlogs:
            names = [name for name, own in view.queue_tree().pools.items() if own == pool_name]
            self.backlogs[pool_name] = PoolBacklog(names, view.fleet, self._forms)
        return self.backlogs[pool_name]

    def _unlist(self, entry: PendingJob) -> None:
        for unit in entry.wants:
            self.backlogs[unit.pool_name].remove(unit)
        entry.wants, entry.terms = [], None

    def _read(self, context: Context, key: JobKey) -> bool:
        """Enter a job as it now is, and say whether it waits in a queue."""
        view, due = context.snapshot, []
        row = view.job_row(key)
        if row is None or row.plan_index:
            self.work_index = view.index
        for each in view.open_evaluations(key):
            if each.queue and each.wait_until and each.wait_until > context.now:
                self.delayed[key] = min(each.wait_until, self.delayed.get(key, each.wait_until))
            elif each.queue:
                due.append(each)
        if not due:
            return False
        evaluation = next((each for each in due if each.status == "pending"), due[-1])
        if evaluation.status == "blocked" and evaluation.waiting and evaluation.waiting.is_withheld:
            return False
        job = view.find_job(key)
        if not (job and row and is_served(view, job)) or job.type in context.foreign:
            self.outside[key] = evaluation
            return False
        blocked = next((each for each in due if each.status == "blocked" and each.waiting), None)
        waiting = blocked and blocked.waiting
        since = (waiting and waiting.since) or evaluation.create_time or context.now
        entry = self.entries.setdefault(key, PendingJob(job, evaluation, Backoff(), since))
        entry.job, entry.evaluation, entry.since = job, evaluation, since
        entry.backoff = Backoff.of(row.backoff)
        has_past = row.plan_index or job.version or row.live  # a purged namesake's may still run
        has_past = has_past or why_held(job)
        if not has_past:
            needed = {group.name: group.minimum for group in job.groups} if job.gang else EMPTY
            lacking = {g.name: min(g.count, g.max_concurrent or g.count) for g in job.groups}
            self.enlist(context, entry, lacking, needed)
        elif blocked and waiting:
            self.enlist(context, entry, blocked.queued, waiting.needed)
        else:
            self._unlist(entry)
        if not entry.wants or (evaluation is not blocked and has_past):
            self.unreconciled[key] = entry
        return True

    def enlist(
        self,
        context: Context,
        entry: PendingJob,
        lacking: Mapping[str, int],
        needed: Mapping[str, int],
    ) -> None:
        """Put a job's units in its backlog, given what each group lacks and what its gang needs.

        If they are what they were, they keep what has been proved about them.
        """
        job, view = entry.job, context.snapshot
        self.unreconciled.pop(job.key, None)
        backlog, row = self.backlog(view, job.node_pool), view.job_row(job.key)
        alone = bool(context.checks) or job.key in self._holders
        if row and row.plan_index and not alone:
            # A rule about other jobs leaves out what the job itself runs, in whichever version.
            alone = has_job_rules(job) or bool(self._forms and job.version)
        inherits = bool(row and row.live and not job.version and _runs_namesake(row))
        units = [*_units(job, lacking, needed)]
        past = row and (row.plan_index, row.backoff)
        terms = job.job_modify_index, job.status, past, alone, inherits, units, {**lacking}
        if terms != entry.terms:
            self._unlist(entry)
            entry.wants = [
                backlog.add(context, entry, *u, lacking, alone=alone, inherits=inherits)
                for u in units
            ]
            entry.terms = terms
        backlog.follow(entry)


def is_served(view: State, job: Job) -> bool:
    """Say whether a job's queue takes jobs, and is in the job's pool."""
    tree = view.queue_tree()
    return not job.stop and tree.is_leaf(job.queue) and tree.pools[job.queue] == job.node_pool


def _runs_namesake(row: JobRow) -> bool:
    """Whether some of a job's live allocations are those of a purged job with the same ID."""
    groups = unpack_summary(row.summary).values()
    return row.live > sum(each.starting + each.running + each.unknown for each in groups)


def _units(
    job: Job, lacking: Mapping[str, int], needed: Mapping[str, int]
) -> Iterator[tuple[str, Members]]:
    short = [(at, group.name) for at, group in enumerate(job.groups) if lacking.get(group.name)]
    if any(needed.get(name) for _, name in short):
        yield CORE, [(at, needed.get(name, 0)) for at, name in short]
    else:
        yield from ((name, [(at, 1)]) for at, name in short)
