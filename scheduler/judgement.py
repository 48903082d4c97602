"""All of the stack's verdicts on one allocation, and the metrics and the wait that follow."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b

import numpy as np

from ..state.fleet import Mask
from ..state.table import NodeTable
from ..structs import PlacementMetrics
from ..structs.evaluation import Wait
from ..structs.packing import pack
from .room import judge_room
from .stack import Stack
from .verdict import Verdict, passing


class Judgement:
    """It describes the draft at the moment when it was made; use it before placing anything."""

    def __init__(
        self, stack: Stack, number: int = 0, *, replacing: bool = False, among: Mask | None = None
    ) -> None:
        self.stack = stack
        self.number = number
        self.among = np.ones_like(stack.candidates) if among is None else among
        self.tried = stack.candidates & self.among
        self.filters = [*stack.fixed, *stack.varying(number, replacing=replacing)]
        self.room = judge_room(stack.ask, stack.draft.table, stack.allowed & self.among)
        self.feasible = passing(self.tried, self.filters)
        self.exhausted = self.feasible & ~passing(self.feasible, self.room.verdicts)

    @cached_property
    def _could_fit(self) -> bool:
        """Whether some node would do, if it were empty."""
        rows = self.stack.allowed & self.among
        empty = judge_room(self.stack.ask, NodeTable.unused(self.stack.draft.fleet), rows)
        return bool(passing(rows, empty.verdicts).any())

    def metrics(self, failures: int = 0) -> PlacementMetrics:
        stack, fleet = self.stack, self.stack.draft.fleet
        filtered = self.tried & ~self.feasible
        dimensions = _first_failures(self.feasible, self.room.verdicts)

        def by_class(rows: Mask) -> dict[str, int]:
            return {name: n for name, n in fleet.field("node_class").tally(rows).items() if name}

        def asked(task: object) -> dict[str, int]:
            return {
                name: getattr(task, name) * failures
                for name in ("cpu", "memory")
                if name in dimensions
            }

        tasks = {task.name: asked(task.resources) for task in stack.ask.group.tasks if failures}
        return PlacementMetrics(
            node_pool=stack.ask.job.node_pool,
            nodes_in_pool=int(stack.candidates.sum()),
            nodes_available=fleet.field("datacenter").tally(stack.candidates),
            nodes_evaluated=int(self.tried.sum()),
            nodes_filtered=int(filtered.sum()),
            class_filtered=by_class(filtered),
            constraint_filtered=_first_failures(self.tried, self.filters),
            nodes_exhausted=int(self.exhausted.sum()),
            class_exhausted=by_class(self.exhausted),
            dimension_exhausted=dimensions,
            resources_exhausted={name: amounts for name, amounts in tasks.items() if amounts},
            coalesced_failures=max(0, failures - 1),
        )

    def wait(self, *, frees_room: bool = False) -> Wait:
        """`frees_room` says that the allocation would take over the room of one that it stops."""
        stack, ask = self.stack, self.stack.ask
        shared = not (frees_room or stack.varies or stack.own or ask.job.type.on_every_node)
        shape = _shape(stack) if shared else ""
        if not self._could_fit:
            return Wait(needs_node=True, shape=shape)
        # Free room is not all there is to it: a victim or a claim elsewhere may decide.
        if frees_room or stack.looks_elsewhere or stack.may_preempt:
            return Wait(shape=shape)
        return Wait(cpu=ask.cpu, memory=ask.memory, disk=ask.disk, shape=shape)


def _first_failures(rows: Mask, verdicts: Sequence[Verdict]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for verdict in verdicts:
        refused, rows = rows & ~verdict.fits, rows & verdict.fits
        if verdict.rule_at:
            counts.update(map(verdict.rule_at, np.flatnonzero(refused).tolist()))
        else:
            counts[verdict.rule] += int(refused.sum())
    return dict(+counts)


def _shape(stack: Stack) -> str:
    """A digest of everything that decides whether the group fits somewhere."""
    job, group = stack.ask.job, stack.ask.group
    # A job cannot preempt itself, so jobs that may preempt each have a shape of their own
    # if any of their allocations, from a version of lower priority, could be another's victims.
    own_victims = any(row.job.priority < job.priority for row in stack.draft.rows)
    preempts = (job.priority, own_victims and job.key) if stack.may_preempt else None
    tasks = [(task.driver, task.lifecycle, task.resources) for task in group.tasks]
    rules = [*job.constraints, *stack.ask.constraints]
    parts = [
        job.node_pool,
        job.datacenters,
        preempts,
        rules,
        group.networks,
        group.disk.size,
        tasks,
    ]
    return blake2b(pack(parts), digest_size=12).hexdigest()
