"""The shape of a waiting unit: all that decides its fit and its rights, but for its size."""

from collections.abc import Callable, Collection, Hashable, Sequence
from datetime import datetime
from functools import reduce
from itertools import count
from operator import ge, le

import attrs
import numpy as np

from ...state.columns.fleet import Fleet, Ints
from ...state.tables.waiting import CapacityEvents
from ...structs import Evaluation, Job, TaskGroup, Waiting
from ...structs.caches import MIB, Newest, size_of
from ...structs.frozen import amended
from ...structs.job import EphemeralDisk
from ...structs.neighbours import has_job_rules, neighbour_of
from ...structs.waits import EVERYTHING, called, job_changed
from ..feasibility.barriers import Barrier, RuleForm, barriers_of
from ..feasibility.offers import ANYONE, NodeOffer, Test
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..feasibility.wait_rules import NOWHERE, compile_rules, node_rules, pack_rules
from ..feasibility.waits import wait_of
from ..feasibility.windows import has_windows
from ..interface import Context
from ..placement.placer import Part, could_ever_fit
from ..plan.builder import PlanBuilder
from ..reconcile.changes import Slot
from ..reconcile.gangs import has_topology
from ..reconcile.rollout import has_canaries
from ..resources.ask import depends_on_others, fit_key
from ..state import State
from .columns import as_words
from .gpu_models import NO_MODELS, model_ask_of

Members = Sequence[tuple[int, int]]
"""For each part of a unit, the place of its group in the job, and how many it has of it."""
_MOST_KNOWN, _MOST_IDLE = 32, 256
_NO_DISK = EphemeralDisk(size=0)


def may_replace(job: Job) -> bool:
    """Whether it may replace what runs, or while canaries wait, repair an earlier version."""
    return job.version > 0 and (job.status == "running" or has_canaries(job))


def _is_tied(job: Job, groups: Sequence[TaskGroup]) -> bool:
    """Whether what it runs already may be replaced, or have a say in where the unit goes."""
    is_anchored = job.status == "running" and has_topology(job)
    return may_replace(job) or is_anchored or any(depends_on_others(job, g) for g in groups)


def _barriers(job: Job, groups: Sequence[TaskGroup], forms: Collection[RuleForm]) -> list[Barrier]:
    """The rules about other jobs that could bear on a unit, without the name of its job."""
    if not (forms or has_job_rules(job)):
        return []
    found = (each for group in groups for each in barriers_of(neighbour_of(job, group.name), forms))
    return [each._replace(job=None) for each in found]


def _without_size(group: TaskGroup) -> TaskGroup:
    tasks = (amended(t, resources=amended(t.resources, cpu=0, memory=0)) for t in group.tasks)
    return amended(group, tasks=tuple(tasks), disk=_NO_DISK)


def _key_of(job: Job, group: TaskGroup, *, is_timed: bool) -> Hashable:
    """Unless it `is_timed`, the time limit is left out, and counts as a part of the size."""
    if not is_timed and job.time_limit(group.name):
        job, group = amended(job, max_runtime=None), amended(group, max_run_duration=None)
    return fit_key(job, group, precedence=True)


def parts_of(context: Context, job: Job, evaluation: Evaluation, members: Members) -> list[Part]:
    """Make a unit's parts without reconciling its job."""

    def parts(context: Context) -> list[Part]:
        builder = PlanBuilder(context)
        return [Part(Stack(builder, job, job.groups[at]), [Slot(0)] * n) for at, n in members]

    context = attrs.evolve(context, evaluation=evaluation, job=job)
    try:
        return parts(context)
    except Exception:
        # An embedder's check must not stop the others. It raises again in the job's own turn.
        return parts(attrs.evolve(context, checks=()))


class UnitShape:
    """Of the units of one shape, none fits where a smaller one does not."""

    def __init__(self, key: Hashable, number: int, job: Job, barriers: Sequence[Barrier]) -> None:
        self.key, self.number, self.units = key, number, 0
        self._barriers = barriers
        self.replaces = may_replace(job)
        """Whether its one job may give up room, so that only its `QueuedJob` knows its ask."""
        self.is_measured = False
        """Whether `measure` has set what follows, for the nodes and volumes as they are."""
        self.words: Ints = np.zeros(0, np.int64)
        """The nodes on which any member could run, given room."""
        self._allowed = 0
        """Those that pass the fixed checks, a bit for each."""
        self.added: Sequence[Sequence[int]] = ()
        """By part, what a member needs beyond its cpu, memory and disk."""
        self.models = NO_MODELS
        """What a unit would take of the GPU models that its pool's queues govern."""
        self._fitting: list[Sequence[int]] = []
        self._too_large: list[Sequence[int]] = []
        """The largest needs that are known to fit on the empty pool, and the least that do not."""
        self._rules: Sequence[Sequence[Test]] = ()
        """By part, tests that a node must pass to be of use."""
        self.keys: set[str] = set()
        """The capacity events that outdate it."""
        self.expires: datetime | None = None
        """When its units would run into one more maintenance window, which outdates it too."""
        self.is_fickle = False
        """Whether a change on one node, or in its claims, can open another unannounced."""
        self.is_intricate = False
        """Whether its reason for waiting can take more than sums to tell."""
        self.refusals: dict[int, Waiting] = {}
        """By action, what the last search that failed has said."""

    def measure(self, parts: Sequence[Part]) -> None:
        """Learn from one unit's parts what holds for all."""
        stacks, job = [part.stack for part in parts], parts[0].stack.ask.job
        waits = [wait_of(FilterResult(s), range(s.ask.group.count)) for s in stacks if s.is_tied]
        self.words = as_words(reduce(np.logical_or, [each.allowed for each in stacks]))
        self._allowed = int.from_bytes(self.words.tobytes(), "little")
        for wait in () if stacks[1:] else waits:
            if wait.only_on is not None or wait.rules == NOWHERE:
                self.words = as_words(stacks[0].builder.fleet.mask(wait.only_on or ()))
        self.added = [_added(each) for each in stacks]
        governed = stacks[0].builder.snapshot.queue_tree().models.get(job.node_pool, ())
        self.models = model_ask_of(parts, governed)
        self._fitting, self._too_large = [], []
        self._rules = [compile_rules(pack_rules(node_rules(each.ask))) for each in stacks]
        is_anchored = has_topology(job) and job.status == "running"
        self.keys = {key for each in waits for key in each.keys}
        self.keys.update(key for each in self._barriers for key in each.events())
        self.keys.update([job_changed(job.key)] * is_anchored)
        self.is_fickle = any(not each.rules for each in waits)
        self.expires = min(filter(None, (each.closing.grows_at for each in stacks)), default=None)
        is_ruled = bool(waits or self._barriers) or any(
            s.without_windows() is not s for s in stacks
        )
        self.is_intricate = self.replaces or is_ruled or bool(has_topology(job) and stacks[1:])
        self.is_measured = True

    def could_fit(self, need: Sequence[int], parts: Callable[[], Sequence[Part]]) -> bool:
        """Say whether a unit would fit on the empty pool. Its `parts` are seldom asked for."""
        if any(all(map(le, need, each)) for each in self._fitting):
            return True
        if any(all(map(ge, need, each)) for each in self._too_large):
            return False
        fits = could_ever_fit([part for part in parts() if part.slots])
        known, implied = (self._fitting, le) if fits else (self._too_large, ge)
        others = [each for each in known if not all(map(implied, each, need))]
        known[:] = need, *others[:_MOST_KNOWN]
        return fits

    def is_touched(self, offers: Sequence[NodeOffer]) -> bool:
        """Say whether any of these changed nodes was of use to it, or now may be."""
        for offer in offers:
            if self._allowed >> offer.row & 1 or any(map(offer.passes, self._rules)):
                return True
        return False


def _added(stack: Stack) -> list[int]:
    ask, (cpu, _, gpu) = stack.ask, stack.charge
    cards = sum([each.count for each in ask.gpus])
    return [cpu - ask.cpu, 0, gpu, 0, 1, gpu // (cards or 1)]


class UnitShapes:
    """The shapes of a pool's waiting units, and the latest that no unit has any more."""

    def __init__(self, fleet: Fleet, forms: Collection[RuleForm]) -> None:
        self._forms = forms
        self._in_use: dict[Hashable, UnitShape] = {}
        self._idle = _idle_shapes()
        self._numbers, self._fleet = count(), fleet
        self._by_event: dict[str, set[UnitShape]] = {}
        self._expiring: dict[UnitShape, datetime] = {}

    @property
    def expires(self) -> datetime | None:
        """When time alone next outdates a shape."""
        return min(self._expiring.values(), default=None)

    def take(self, job: Job, members: Members, *, alone: bool) -> UnitShape:
        """Return the shape of a new unit. If that is `alone`, no other gets the same."""
        groups = [job.groups[at] for at, _ in members]
        key: Hashable = (number := next(self._numbers))
        barriers = _barriers(job, groups, self._forms)
        if not (alone or _is_tied(job, groups)):
            groups = groups if groups[1:] else [_without_size(groups[0])]
            is_timed = has_windows(self._fleet)  # they close nodes to some limits only
            key = *members, *(_key_of(job, group, is_timed=is_timed) for group in groups)
            key += tuple(barriers)
        if (shape := self._in_use.get(key)) is None:
            shape = self._in_use[key] = self._idle.get(key) or UnitShape(key, number, job, barriers)
        shape.units += 1
        return shape

    def give_back(self, shape: UnitShape) -> None:
        """Note that one unit less has a shape."""
        shape.units -= 1
        if not shape.units:
            del self._in_use[shape.key]
            self._unlist(shape)
            shape.refusals.clear()
            if shape.keys or shape.expires:  # an idle one hears of no event
                shape.keys, shape.is_measured = set(), False
            if isinstance(shape.key, tuple) and not self._idle.get(shape.key):
                self._idle.add(shape.key, shape, size_of(shape.key) + len(self._fleet))

    def measure(self, shape: UnitShape, parts: Sequence[Part]) -> None:
        """Have a shape learn from one unit's parts, and note which events outdate that."""
        self._unlist(shape)
        shape.measure(parts)
        if shape.expires:
            self._expiring[shape] = shape.expires
        for key in shape.keys:
            self._by_event.setdefault(key, set()).add(shape)

    def _unlist(self, shape: UnitShape) -> None:
        self._expiring.pop(shape, None)
        for key in shape.keys:
            self._by_event[key].remove(shape)
            if not self._by_event[key]:
                del self._by_event[key]

    def outdate(self, view: State, events: CapacityEvents, now: datetime) -> list[int]:
        """Have those measured again that some events concern, and return their numbers."""
        before, fleet, is_all = self._fleet, view.fleet, EVERYTHING in events.keys
        outdated = [
            shape for key in called(self._by_event, events.keys) for shape in self._by_event[key]
        ]
        outdated += [shape for shape, time in self._expiring.items() if time <= now]
        if fleet is not before or is_all:
            self._fleet, self._idle = fleet, _idle_shapes()
            rows = {key: fleet.rows[key] for key in events.changed if key in fleet.rows}
            offers = [NodeOffer(view, row, ANYONE) for row in rows.values()]
            # A node that leaves shifts the rows of those after it.
            is_all |= len(fleet) != len(before) + sum(key not in before.rows for key in rows)
            is_all |= any(before.rows.get(key, row) != row for key, row in rows.items())
            outdated += [s for s in self._in_use.values() if is_all or s.is_touched(offers)]
        for shape in outdated:
            shape.is_measured = False
        return [each.number for each in outdated]


def _idle_shapes() -> Newest[Hashable, UnitShape]:
    return Newest(_MOST_IDLE, MIB)
