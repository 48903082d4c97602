"""The feasibility stack: every rule that decides whether a group may go on a node.

All types of job use this one stack. A built-in check is listed in `VARYING`, or else is part of
`checks.screen`, which may read no field that is declared `ANY_NODE`.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

import numpy as np

from ...state.columns.fleet import Ints, Mask
from ...state.columns.table import NodeTable
from ...state.tables.rows import AllocRow
from ...structs.job import Job, TaskGroup
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import Charge, free_on, how_many
from ..interface import Verdict, passing
from ..plan.builder import PlanBuilder
from ..resources.ask import Ask
from . import checks, distinct
from .counts import charges_on, count_copies
from .neighbours import Neighbourhood
from .query import GroupQuery, Hooks, vetted
from .volumes import csi_volumes, host_volumes
from .windows import closing, has_windows, reopening

GroupCheck = Callable[[GroupQuery], Iterable[Verdict]]

VARYING: tuple[GroupCheck, ...] = (
    host_volumes,
    csi_volumes,
    distinct.distinct_hosts,
    distinct.distinct_property,
)
"""Asked for each allocation of a group that has volumes or distinct rules."""


class Stack:
    """The checks' answers for one group of one job, on the cluster that a plan is building on."""

    def __init__(self, builder: PlanBuilder, job: Job, group: TaskGroup) -> None:
        self.builder, self.ask = builder, Ask(job, group, builder.config)
        self.query = query = GroupQuery(builder, self.ask)
        self.screening = screening = checks.screen(builder.fleet, self.ask)
        self.candidacy, self.candidates = screening.candidacy, screening.candidates.rows
        """The verdicts on, and the ready nodes in, the job's pool and datacenters."""
        self._hooks = hooks = (
            Hooks(query, builder.context.checks, partial(_as_masks, len(builder.fleet)))
            if builder.context.checks
            else None
        )
        self.own: list[Verdict] = hooks.fixed if hooks else []
        """The verdicts of an embedder's checks, but for those that read allocations."""
        self.reads_allocations = bool(hooks and hooks.readers)
        if self.reads_allocations:
            builder.context.on_reading()
        devices = [*checks.devices(query)] if self.ask.itemised else []
        self.fixed = [*screening.verdicts, *devices, *screening.networks, *self.own]
        """The verdicts that are the same for all of the group's allocations."""
        sieve = screening.connected
        if devices:
            sieve = screening.passed.through([*devices, *screening.networks])
        self.sieve = sieve.through(self.own) if self.own else sieve
        self.closing = closing(builder.fleet, job, group.name, builder.context.now)
        if in_time := self.closing.verdict:
            self.fixed, self.sieve = [*self.fixed, in_time], self.sieve.through([in_time])
        self.allowed = self.sieve.rows
        """The candidates that pass every fixed check."""
        may_vary = group.volumes or self.ask.distinct
        self._varying = [check for check in VARYING if any(check(query))] if may_vary else []
        self.is_tied = bool(self._varying) or self.reads_allocations
        """Whether the job's own allocations can change a verdict."""
        self.neighbourhood = Neighbourhood.of(builder, self.ask)
        self.varies = self.is_tied or self.neighbourhood is not None
        self.may_preempt = builder.config.preempts(job.type) and not job.queue
        """By Nomad's rules. A queue has its own."""

    def without_windows(self) -> "Stack":
        """Give the stack as if no node had a maintenance window. It is this one, if that is so."""
        if not has_windows(fleet := self.builder.fleet):
            return self
        others = (each for each in self.fixed if each is not self.closing.verdict)
        allowed = passing(fleet.ready | reopening(fleet), (*self.candidacy[:-1], *others))
        if np.array_equal(allowed, self.allowed):
            return self
        other = Stack(self.builder, self.ask.job, self.ask.group)
        other.allowed = allowed
        return other

    @property
    def looks_elsewhere(self) -> bool:
        """Whether what happens on one node can change the answer for another."""
        return self.reads_allocations or any(
            c is not distinct.distinct_hosts for c in self._varying
        )

    def varying(self, number: int = 0, *, evicting: bool = False) -> list[Verdict]:
        """Ask the varying checks about the allocation with some index, as the plan now stands.

        If `evicting`, the rules about other jobs that victims on a node would meet are left out.
        """
        others = self.neighbourhood.verdicts(evicting=evicting) if self.neighbourhood else []
        return [*self._tied(number), *others] if self.is_tied else others

    def _tied(self, number: int) -> list[Verdict]:
        query = GroupQuery(self.builder, self.ask, number)
        return [*(each for check in self._varying for each in check(query)), *self.own_varying()]

    def own_varying(self) -> list[Verdict]:
        """Return the verdicts of an embedder's checks that read allocations. None of them lasts."""
        verdicts = self._hooks.varying() if self._hooks else ()
        return [each._replace(lasting=False) for each in verdicts]

    def open_to(self, number: int, *, evicting: bool = False) -> Mask:
        """Find the nodes that pass every check for the allocation with some index."""
        if not self.varies:
            return self.allowed
        if self.neighbourhood and not (self.is_tied or evicting):
            return self.neighbourhood.narrow(self.allowed)
        return passing(self.allowed, self.varying(number, evicting=evicting))

    def copies(self, table: NodeTable | None = None) -> Ints:
        """Count how many fit on each node: in the plan, or on a table that has none of them."""
        return count_copies(self.query, self.allowed, table)

    @cached_property
    def copies_if_empty(self) -> Ints:
        """How many would fit on each node, if nothing ran there."""
        return self.copies(NodeTable.unused(self.builder.fleet))

    @cached_property
    def charge(self) -> Charge:
        """The least that a queue is charged for one. Cores and cards cost more on some nodes."""
        ask = self.ask
        if (ask.cores or ask.gpus) and self.allowed.any():
            charges = charges_on(self.builder.fleet, ask)
            return Charge(*charges[:, self.allowed].min(axis=1).tolist())
        gpu = sum(each.count * (each.millicores or WHOLE_DEVICE) for each in ask.gpus)
        return Charge(ask.cpu, ask.memory, gpu)

    @cached_property
    def _may_stay_on(self) -> Mask:
        """An allocation keeps the devices it has, whatever their health, and needs no readiness."""
        kept = [*self.candidacy[:-1], *self.screening.verdicts, *self.screening.networks, *self.own]
        return passing(self.builder.fleet.everywhere, kept)

    def may_stay(self, stored: AllocRow) -> bool:
        """Say whether an allocation's node would still take it, were it set aside."""
        builder = self.builder
        row = builder.fleet.rows.get(stored.node_id)
        if row is None or not self._may_stay_on[row]:
            return False
        others = builder.usage[row].booked.minus(stored.footprint)
        if not how_many(free_on(builder.fleet.nodes[row], others), stored.footprint[:4]):
            return False
        if self.neighbourhood and not self.neighbourhood.may_stay(stored, row):
            return False
        if not self.is_tied:
            return True
        with builder.setting_aside([stored]):
            return all(verdict.fits[row] for verdict in self._tied(stored.index))


def _as_masks(nodes: int, answers: Iterable[Verdict]) -> list[Verdict]:
    return [_as_mask(each, nodes) for each in vetted(answers, Verdict)]


def _as_mask(verdict: Verdict, nodes: int) -> Verdict:
    fits = np.asarray(verdict.fits, bool)
    if fits.shape != (nodes,):
        raise ValueError(f'the check "{verdict.rule}" must give one answer for each node')
    rule_at = verdict.rule_at
    return verdict._replace(fits=fits, rule_at=rule_at and (lambda row: str(rule_at(row))))
