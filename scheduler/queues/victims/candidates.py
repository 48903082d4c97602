"""Running work as it can be evicted: single allocations, and gangs' minimums."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from operator import attrgetter

import numpy as np

from ....state.columns.fleet import NO_LIMIT, Fleet, Ints, per_fleet
from ....state.tables import queued
from ....state.tables.alloc_reads import JobKey
from ....state.tables.rows import BACKFILL, RESIZED, AllocRow
from ....state.times import to_column
from ....structs import TaskGroup
from ....structs.limits import WHOLE_DEVICE
from ....structs.resources import Charge, gpus_by_model
from ....structs.settings import is_for_gpus
from ...feasibility.checks import NodeTerms, meeting
from ...reconcile.gangs import ruling_version, split_gang
from ...resources.ask import shape_of
from ...state import State
from ..columns import AMOUNTS, ItemColumns, as_words

_ORDER = attrgetter("order")
_MOST_STALE = 20_000
NODE, QUEUE, PRIORITY, STARTED, ENDS, IS_BACKFILL, TERMS = range(7)
"""The columns of the running allocations. A gang's extras, which nothing protects, started at 0.

`TERMS` is the hash of its `NodeTerms`.
"""
FREES, NEEDS = slice(7, 7 + AMOUNTS), slice(7 + AMOUNTS, 7 + 2 * AMOUNTS)
"""The most that it gives up on its node, and the least that it would take of another."""


class Piece:
    """One allocation of a candidate, in the columns."""

    __slots__ = ("at", "terms")
    at: int
    terms: NodeTerms


class VictimCandidate:
    """A unit that runs, and so could be evicted. In `order`, the lowest goes first."""

    def __init__(self, rows: Sequence[AllocRow], *, extra: bool = False) -> None:
        latest = max(rows, key=attrgetter("seq")) if rows[1:] else rows[0]
        self.rows, self.job, self.extra = rows, latest.job, extra
        self._latest = latest
        self.order: tuple[int, ...] = self.job.priority, not extra, -latest.seq
        self.extras: Sequence[VictimCandidate] = ()
        """Those that go when it does."""
        self.pieces = [Piece() for _ in rows]
        self.charge = rows[0].charge
        self.on = {rows[0].node_id: self.charge}
        """By node ID."""
        for row in rows[1:]:
            own = row.charge
            self.on[row.node_id] = own.plus(self.on[row.node_id]) if row.node_id in self.on else own
            self.charge = self.charge.plus(own)

    @cached_property
    def shape(self) -> str:
        """The shape of its first allocation's group."""
        group = self.job.group(self.rows[0].group)
        return shape_of(self.job, group) if group else ""

    @cached_property
    def cards(self) -> Counter[str]:
        """The millicores that it holds of each kind of card."""
        return sum((gpus_by_model(row.footprint) for row in self.rows), Counter[str]())

    @property
    def started(self) -> datetime:
        return self._latest.create_time

    @property
    def ends(self) -> datetime | None:
        """When it has surely ended, if each of its allocations has a time limit."""
        limits = [own for row in self.rows if (own := row.job.time_limit(row.group))]
        return self.started + max(limits) if len(limits) == len(self.rows) else None


def candidates_of(view: State, rows: Sequence[AllocRow]) -> list[VictimCandidate]:
    """Divide all the live allocations of one job into units."""
    if not (ruling_version(rows) if rows[1:] else rows[0].job).gang:
        return [VictimCandidate([row]) for row in rows]
    core, others = split_gang(view, rows)
    extras = [VictimCandidate([row], extra=True) for row in others]
    latest = max([row.seq for row in others], default=0)
    for each in extras:
        each.order = each.job.priority, False, -latest, -each.rows[0].index, -each.rows[0].seq
    if not core:
        return extras
    whole = VictimCandidate(core)
    whole.extras = extras
    return [*extras, whole]


def stays_put(row: AllocRow) -> bool:
    """Say whether it is never moved: a successor would be a second run, or lose its size."""
    return row.job.run_once or bool(row.flags & RESIZED)


def _amounts(row: AllocRow, group: TaskGroup) -> tuple[int, ...]:
    """What it frees and needs. Whole cores, and some shares of a card, cost less on other nodes."""
    cpu, memory, gpu = row.charge
    wants, disk = [task.resources for task in group.tasks], group.disk.size
    asks = [each for own in wants for each in own.devices if is_for_gpus(each.name)]
    cards = sum([each.count for each in asks])
    is_fixed = gpu == sum([each.count * (each.millicores or WHOLE_DEVICE) for each in asks])
    least = gpu * is_fixed
    needs = (
        NO_LIMIT if stays_put(row) else cpu * all(not each.cores for each in wants),
        memory,
        least,
        disk,
        1,
        least // (cards or 1),
    )
    return cpu, memory, gpu, disk, 1, gpu, *needs


@per_fleet
def _suited(fleet: Fleet, terms: NodeTerms) -> Ints:
    return as_words(meeting(fleet, terms))


class VictimCandidates:
    """The preemptible work of every queue. It is read only once something may have to go."""

    def __init__(self) -> None:
        self._index = 0
        self._clear()

    def _clear(self) -> None:
        self._by_job: dict[JobKey, list[VictimCandidate]] = {}
        self._stale: defaultdict[str, set[JobKey]] = defaultdict(set)
        self.by_queue: defaultdict[str, list[VictimCandidate]] = defaultdict(list)
        """In the order in which they would go."""
        self.by_node: defaultdict[str, dict[VictimCandidate, None]] = defaultdict(dict)
        self.backfill: dict[VictimCandidate, None] = {}
        self._charges: defaultdict[str, Counter[Charge]] = defaultdict(Counter)
        self.pieces = ItemColumns[Piece](NEEDS.stop)
        self.queues: dict[str, int] = {}
        """The number that stands for each in the columns, as for the nodes below."""
        self._nodes: dict[str, int] = {}
        self._rows: tuple[Fleet | None, Ints] = None, np.zeros(0, np.int64)

    def node_rows(self, fleet: Fleet) -> Ints:
        """Return the row of each piece's node. One that has left is past the last row."""
        if self._rows[0] is not fleet or len(self._rows[1]) < len(self._nodes):
            rows = [fleet.rows.get(each, len(fleet)) for each in self._nodes]
            self._rows = fleet, np.array(rows, np.int64)
        return self._rows[1][self.pieces.values[NODE]]

    def suited_nodes(self, fleet: Fleet, positions: Ints) -> Ints:
        """Return, as words, the nodes that meet the terms of each of some pieces."""
        _, first, kinds = np.unique(self.pieces.values[TERMS, positions], True, True)
        terms = (self.pieces.items[at].terms for at in positions[first].tolist())
        return np.array([_suited(fleet, each) for each in terms]).T[:, kinds]

    def catch_up(self, view: State) -> None:
        """Note which jobs have changed. `refresh` reads them."""
        if not self._index or self._index < view.trimmed_index:
            self._clear()
            self._add_all(view, view.live_rows(None))
        else:
            for namespace, job_id, queue in view.changed_jobs(queued.RUNNING_JOBS, self._index):
                self._stale[queue].add((namespace, job_id))
            if sum(map(len, self._stale.values())) > _MOST_STALE:
                self.refresh(view)
        self._index = view.index

    def refresh(self, view: State, queue: str | None = None) -> "VictimCandidates":
        """Read the changes of one queue, or of all. A reclaim can skip its own busy one."""
        names = [*self._stale] if queue is None else [queue]
        if keys := {key for name in names for key in self._stale.pop(name, ())}:
            for key in keys:
                for candidate in self._by_job.pop(key, ()):
                    self._remove(candidate)
            self._add_all(view, view.live_rows(keys))
        return self

    def _add_all(self, view: State, rows: Sequence[AllocRow]) -> None:
        for candidate in sorted(self._read(view, rows), key=_ORDER):
            self._add(candidate)

    def _read(self, view: State, rows: Sequence[AllocRow]) -> Iterator[VictimCandidate]:
        by_job: defaultdict[JobKey, list[AllocRow]] = defaultdict(list)
        for row in rows:
            by_job[row.job.key].append(row)
        for key, own in by_job.items():
            evictable = [each for each in candidates_of(view, own) if each.job.evictable]
            self._by_job[key] = evictable
            yield from evictable

    def _add(self, candidate: VictimCandidate) -> None:
        insort(self.by_queue[candidate.job.queue], candidate, key=_ORDER)
        self._charges[candidate.job.queue][candidate.charge] += 1
        for node_id in candidate.on:
            self.by_node[node_id][candidate] = None
        if any(row.flags & BACKFILL for row in candidate.rows):
            self.backfill[candidate] = None
        job, started = candidate.job, to_column(candidate.started)
        ends = to_column(end) if (end := candidate.ends) else NO_LIMIT
        terms = self.queues.setdefault(job.queue, len(self.queues)), job.priority
        terms += 0 if candidate.extra else started, min(ends, NO_LIMIT), candidate in self.backfill
        for piece, row in zip(candidate.pieces, candidate.rows, strict=True):
            node = self._nodes.setdefault(row.node_id, len(self._nodes))
            group = row.job.group(row.group)
            assert group is not None
            piece.terms = NodeTerms.of(row.job, group)
            self.pieces.add(piece, (node, *terms, hash(piece.terms), *_amounts(row, group)))

    def _remove(self, candidate: VictimCandidate) -> None:
        listed, charges = self.by_queue[candidate.job.queue], self._charges[candidate.job.queue]
        del listed[bisect_left(listed, candidate.order, key=_ORDER)]
        charges[candidate.charge] -= 1
        if not charges[candidate.charge]:
            del charges[candidate.charge]
        for node_id in candidate.on:
            del self.by_node[node_id][candidate]
        self.backfill.pop(candidate, None)
        for piece in candidate.pieces:
            self.pieces.remove(piece)

    def largest(self, queue: str, at: int) -> int:
        """The most of one resource that any one of a queue's holds."""
        return max([charge[at] for charge in self._charges[queue]], default=0)
