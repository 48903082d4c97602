"""The queued jobs that wait, in lines of units that would succeed or fail alike."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import attrs

from ...state import passes
from ...state.fleet import Fleet
from ...state.setbacks import Setbacks
from ...state.snapshot import JobKey, Snapshot
from ...structs import Evaluation, Job, NodePool, Queue, Reservation, Topology, Waiting
from ...structs.charge import NO_CHARGE, Charge
from ...structs.frozen import EMPTY
from ..ask import Ask
from ..changes import Slot
from ..draft import Draft
from ..gangs import CORE, has_topology
from ..interface import Context
from ..placer import Part, could_ever_fit
from ..slots import charge_for
from ..stack import Stack

_READ_AHEAD = 256
_ORDER = attrgetter("order")


@attrs.define(eq=False)
class Entry:
    """A job with an evaluation that is due or blocked."""

    job: Job
    evaluation: Evaluation
    """The one to serve."""
    setbacks: Setbacks
    since: datetime
    spec: tuple[bytes, Job]
    """The job's version as it is stored, with its digest."""
    wants: list[tuple["Want", "Line"]] = attrs.Factory(list)


class Want(NamedTuple):
    """A gang's minimum, or the single allocations that one group lacks."""

    order: tuple[Any, ...]
    entry: Entry
    group: str
    """`CORE` for a gang's minimum."""
    lacking: tuple[int, ...]
    """For each part of its line, extras included."""
    told: Hashable
    """The gist of the reason that its evaluation has on record, if it is the job's first want."""


SPOKEN_FOR = "another want of its job gives the reason"


def gist(waiting: Waiting | None) -> Hashable:
    """Figures change with every placement, so they are not worth a write."""
    if waiting is None:
        return None
    return waiting.reason, waiting.queue, waiting.resource, waiting.detail, bool(waiting.until)


class Line:
    """Its `parts` are the place of each group in the job, and how many of it make one unit."""

    def __init__(self, key: Hashable, job: Job, parts: Sequence[tuple[int, int]]) -> None:
        self.key, self.queue, self.pool, self.parts = key, job.queue, job.node_pool, parts
        self.replaces = _may_replace(job)
        """Whether its one job may give up room, so that only its run knows what it asks for."""
        self.wants: list[Want] = []
        self.lacking = [0] * len(parts)
        self.told = Counter[Hashable]()
        self.charge, self.could_fit = NO_CHARGE, True
        """Of one unit, and whether it would fit in an empty pool. `measure` sets them."""
        self.reserved_on: tuple[int, datetime, Reservation | None] | None = None
        """When nodes were last chosen for it: the fleet's index, the time, the reservation."""
        self._each: list[Charge] = []
        self._measured_on: Fleet | None = None

    def count(self, want: Want, times: int) -> None:
        self.lacking = [a + b * times for a, b in zip(self.lacking, want.lacking, strict=True)]
        self.told[want.told] += times

    def following(self, want: Want, count: int) -> list[Entry]:
        start = bisect_left(self.wants, want.order, key=_ORDER)
        return [each.entry for each in self.wants[start : start + count]]

    def measure(self, context: Context) -> None:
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
        draft = Draft(context)
        parts = [Part(Stack(draft, job, job.groups[at]), [Slot(0)] * n) for at, n in self.parts]
        self._each = [charge_for(part.stack) for part in parts]
        self.charge = self._sum([n for _, n in self.parts])
        self.could_fit = could_ever_fit([part for part in parts if part.slots])
        self._measured_on = draft.fleet

    def _sum(self, counts: Sequence[int]) -> Charge:
        total = NO_CHARGE
        for charge, count in zip(self._each, counts, strict=True):
            total = total.plus(charge, count)
        return total

    def demand(self, want: Want | None = None) -> Charge:
        """Of all that wait in it, or of one."""
        return self._sum(want.lacking if want else self.lacking) if self.could_fit else NO_CHARGE


class Roster:
    """It stays in memory from pass to pass, and reads only the jobs that have changed."""

    def __init__(self) -> None:
        self._index, self._terms = 0, None
        self._holders: set[JobKey] = set()
        """Of reservations. Each has rights that its equals lack, and so a line of its own."""
        self._clear()

    def _clear(self) -> None:
        self.entries: dict[JobKey, Entry] = {}
        self.lines: dict[Hashable, Line] = {}
        self.unreviewed: dict[JobKey, Entry] = {}
        """Only a scheduler can tell what these want."""
        self.strays: dict[JobKey, Evaluation] = {}
        """Their jobs are in no queue that takes jobs, or have a scheduler of an embedder's."""
        self.asleep: dict[JobKey, datetime] = {}
        """When each job's next evaluation is due."""

    def catch_up(self, context: Context) -> None:
        """Of the context, it reads neither the evaluation nor the job."""
        view = context.snapshot
        settings = view.named(Queue), view.named(NodePool), view.named(Topology)
        terms = *settings, view.scheduler_config(), bool(context.checks), context.foreign
        if terms != self._terms or self._index < view.head["trimmed_index"]:
            self._clear()
            keys = passes.jobs_in_line(view)
        else:
            keys = passes.changed_jobs(view, passes.LINE, self._index)
            keys.update(key for key, time in self.asleep.items() if time <= context.now)
        holders = {each.job_key for each in view.reservations()}
        listed = sorted(keys | (holders ^ self._holders))
        self._index, self._terms, self._holders = view.index, terms, holders
        for start in range(0, len(listed), _READ_AHEAD):
            view.read_ahead(some := listed[start : start + _READ_AHEAD])
            for key in some:
                self._forget(key)
                self._read(context, key)

    def _forget(self, key: JobKey) -> None:
        for kept in (self.unreviewed, self.strays, self.asleep):
            kept.pop(key, None)
        if entry := self.entries.pop(key, None):
            self._unlist(entry)

    def _unlist(self, entry: Entry) -> None:
        for want, line in entry.wants:
            del line.wants[bisect_left(line.wants, want.order, key=_ORDER)]
            line.count(want, -1)
            if not line.wants:
                del self.lines[line.key]
        entry.wants = []

    def _read(self, context: Context, key: JobKey) -> None:
        view, due = context.snapshot, []
        for each in view.open_evaluations(key):
            if each.queue and each.wait_until and each.wait_until > context.now:
                self.asleep[key] = min(each.wait_until, self.asleep.get(key, each.wait_until))
            elif each.queue:
                due.append(each)
        if not due:
            return
        evaluation = next((each for each in due if each.status == "pending"), due[-1])
        job, row = view.find_job(key), view.job_row(key)
        if not (job and row and _is_served(view, job)) or job.type in context.foreign:
            self.strays[key] = evaluation
            return
        blocked = next((each for each in due if each.status == "blocked" and each.waiting), None)
        waiting = blocked and blocked.waiting
        since = (waiting and waiting.since) or evaluation.create_time or context.now
        entry = self.entries[key] = Entry(
            job,
            evaluation,
            Setbacks.of(row.setbacks),
            since,
            (row.spec, view.spec(row.spec)),
        )
        if not (row.plan_index or job.version):
            needed = {group.name: group.minimum for group in job.groups} if job.gang else EMPTY
            self.list(context, entry, {group.name: group.count for group in job.groups}, needed)
        elif blocked and waiting:
            self.list(context, entry, blocked.queued, waiting.needed)
        if not entry.wants or (evaluation is not blocked and (row.plan_index or job.version)):
            self.unreviewed[key] = entry

    def list(
        self, context: Context, entry: Entry, lacking: Mapping[str, int], needed: Mapping[str, int]
    ) -> None:
        """Put an entry in its lines, given what each group lacks and what its gang needs."""
        self._unlist(entry)
        job, evaluation, view = entry.job, entry.evaluation, context.snapshot
        self.unreviewed.pop(job.key, None)
        config = view.scheduler_config().for_pool(view.find_setting(NodePool, job.node_pool))
        told = gist(evaluation.waiting) if evaluation.status == "blocked" else None
        for name, parts in _units(job, lacking, needed):
            groups = [job.groups[at] for at, _ in parts]
            asks = [Ask(job, group, config) for group in groups]
            own = bool(context.checks) or job.key in self._holders or _stands_alone(job, asks)
            growing = bool(job.gang) and name != CORE
            shapes = [(ask.needs, ask.group.topology) for ask in asks]
            key = (job.key, name) if own else (*_terms_of(entry), growing, *parts, *shapes)
            line = self.lines.get(key) or self.lines.setdefault(key, Line(key, job, parts))
            order = (-job.priority, growing, job.job_modify_index, job.id, job.namespace, parts[0])
            want = Want(order, entry, name, tuple([lacking.get(g.name, 0) for g in groups]), told)
            insort(line.wants, want, key=_ORDER)
            line.count(want, 1)
            entry.wants.append((want, line))
            told = SPOKEN_FOR

    def lines_of(self, pool: str) -> Sequence[Line]:
        return [line for line in self.lines.values() if line.pool == pool]


def _is_served(view: Snapshot, job: Job) -> bool:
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


def _may_replace(job: Job) -> bool:
    return job.version > 0 and job.status == "running"


def _stands_alone(job: Job, asks: Sequence[Ask]) -> bool:
    """What it runs already may be replaced, or tie it to a domain or a volume."""
    if _may_replace(job) or (job.status == "running" and has_topology(job)):
        return True
    return any(ask.distinct or ask.group.volumes for ask in asks)


def _terms_of(entry: Entry) -> tuple[Hashable, ...]:
    job, setbacks = entry.job, entry.setbacks
    waits = setbacks.barred_index, setbacks.barred_until, setbacks.rests_until
    return job.queue, job.priority, job.evictable, job.max_runtime, job.topology, *waits
