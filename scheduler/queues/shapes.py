"""The shape of a waiting unit: all that decides its fit and its rights, but for its size."""

from collections.abc import Hashable, Sequence
from functools import reduce

import attrs
import numpy as np

from ...state.columns.fleet import Ints
from ...structs import Job, TaskGroup, Waiting
from ...structs.fields.declaration import placement_key
from ...structs.frozen import amended
from ...structs.job import EphemeralDisk
from ...structs.waits import job_changed
from ..feasibility.offers import Test
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..feasibility.wait_rules import NOWHERE, compile_rules, node_rules, pack_rules
from ..feasibility.waits import wait_of
from ..interface import Context
from ..placement.placer import Part
from ..plan.builder import PlanBuilder
from ..reconcile.changes import Slot
from ..reconcile.gangs import has_topology
from ..reconcile.rollout import has_canaries
from ..resources.ask import depends_on_others
from .columns import AMOUNTS, as_words

Members = Sequence[tuple[int, int]]
"""For each part of a unit, the place of its group in the job, and how many it has of it."""
_NO_DISK = EphemeralDisk(size=0)


def may_replace(job: Job) -> bool:
    """Whether it may replace what runs, or while canaries wait, repair an earlier version."""
    return job.version > 0 and (job.status == "running" or has_canaries(job))


def shape_key(job: Job, members: Members, *, alone: bool) -> Hashable:
    """Name a unit's shape. What a job runs already may be replaced, or tie it to some nodes."""
    groups = [job.groups[at] for at, _ in members]
    is_tied = may_replace(job) or (job.status == "running" and has_topology(job))
    if alone or is_tied or any(depends_on_others(job, group) for group in groups):
        return job.key, *members
    groups = groups if groups[1:] else [_without_size(groups[0])]
    return *members, *(placement_key(job, group, precedence=True) for group in groups)


def _without_size(group: TaskGroup) -> TaskGroup:
    tasks = (amended(t, resources=amended(t.resources, cpu=0, memory=0)) for t in group.tasks)
    return amended(group, tasks=tuple(tasks), disk=_NO_DISK)


def parts_of(context: Context, job: Job, members: Members) -> list[Part]:
    """Make a unit's parts without reconciling its job."""

    def parts(context: Context) -> list[Part]:
        builder = PlanBuilder(context)
        return [Part(Stack(builder, job, job.groups[at]), [Slot(0)] * n) for at, n in members]

    try:
        return parts(context)
    except Exception:
        # An embedder's check must not stop the others. It raises again in the job's own turn.
        return parts(attrs.evolve(context, checks=()))


class UnitShape:
    """Of the units of one shape, none fits where a smaller one does not."""

    def __init__(self, key: Hashable, number: int, job: Job) -> None:
        self.key, self.number, self.units = key, number, 0
        self.replaces = may_replace(job)
        """Whether its one job may give up room, so that only its `QueuedJob` knows its ask."""
        self.is_measured = False
        """Whether `measure` has set what follows, for the nodes and volumes as they are."""
        self.words: Ints = np.zeros(0, np.int64)
        """The nodes on which any member could run, given room."""
        self._allowed = b""
        """Those that pass the fixed checks, a bit for each."""
        self.added: Ints = np.zeros((0, AMOUNTS), np.int64)
        """By part, what a member needs beyond its cpu, memory and disk."""
        self.largest: Ints = np.zeros((AMOUNTS, 0), np.int64)
        """Needs that are known to fit on the empty pool."""
        self.rules: Sequence[Sequence[Test]] = ()
        """By part, tests that a node must pass to be of use."""
        self.keys: Sequence[str] = ()
        """The capacity events that outdate it."""
        self.is_fickle = False
        """Whether a change on one node, or in its claims, can open another unannounced."""
        self.is_intricate = False
        """Whether its reason for waiting can take more than sums to tell."""
        self.refusals: dict[int, Waiting] = {}
        """By action, what the last search that failed has said."""

    def measure(self, parts: Sequence[Part]) -> None:
        """Learn from one unit's parts what holds for all."""
        stacks, job = [part.stack for part in parts], parts[0].stack.ask.job
        waits = [wait_of(FilterResult(s), range(s.ask.group.count)) for s in stacks if s.varies]
        self.words = as_words(reduce(np.logical_or, [each.allowed for each in stacks]))
        self._allowed = self.words.tobytes()
        for wait in () if stacks[1:] else waits:
            if wait.only_on is not None or wait.rules == NOWHERE:
                self.words = as_words(stacks[0].builder.fleet.mask(wait.only_on or ()))
        self.added = np.array([_added(each) for each in stacks], np.int64)
        self.largest = self.largest[:, :0]
        self.rules = [compile_rules(pack_rules(node_rules(each.ask))) for each in stacks]
        is_anchored = has_topology(job) and job.status == "running"
        self.keys = [key for each in waits for key in each.keys]
        self.keys += [job_changed(job.key)] * is_anchored
        self.is_fickle = any(not each.rules for each in waits)
        self.is_intricate = self.replaces or bool(waits or (has_topology(job) and stacks[1:]))
        self.is_measured = True

    def allows(self, row: int) -> bool:
        """Say whether a node passed the fixed checks, when it was measured."""
        return row < 8 * len(self._allowed) and bool(self._allowed[row >> 3] >> (row & 7) & 1)


def _added(stack: Stack) -> list[int]:
    ask, (cpu, _, gpu) = stack.ask, stack.charge
    cards = sum([each.count for each in ask.gpus])
    return [cpu - ask.cpu, 0, gpu, 0, 1, gpu // (cards or 1)]
