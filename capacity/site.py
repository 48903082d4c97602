"""The cluster with a template node for each bucket, as the scheduler's own stack judges it."""

from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from ..scheduler.feasibility.barriers import Barrier, BarrierKind
from ..scheduler.feasibility.distinct import distinct_property
from ..scheduler.feasibility.neighbours import Neighbourhood
from ..scheduler.feasibility.query import GroupQuery
from ..scheduler.feasibility.stack import Stack
from ..scheduler.feasibility.volumes import csi_volumes, host_volumes, plugin_column
from ..scheduler.feasibility.windows import has_windows
from ..scheduler.interface import Context, Verdict, passing
from ..scheduler.plan.builder import PlanBuilder
from ..scheduler.resources.ask import distinct_rules, fit_key
from ..state.columns.fleet import Fleet, Mask, per_fleet
from ..state.columns.table import NodeTable
from ..state.tables.capacity import Inventory
from ..structs import CapacityConfig, Job, NodePlugin, TaskGroup
from ..structs.neighbours import has_job_rules
from ..structs.resources import Usage
from ..structs.syntax.operators import DISTINCT
from ..structs.volume import CSIPlugin
from .buckets import Bucket, templates
from .daemons import Daemons, lasting_use
from .lacking import context_for, store_of
from .rules import Mounts
from .slot import Requirement

_UNIQUE = ("${node.unique.", "${attr.unique.", "${meta.unique.")


class Site:
    """The real nodes and then the templates, as one fleet. Releasing room counts as free."""

    def __init__(self, context: Context, inventory: Inventory, buckets: Sequence[Bucket]) -> None:
        self._context, self.buckets, self.now = context, buckets, context.now
        view, config = store_of(context), inventory.config
        real = view.fleet
        self.first_template = len(real)
        self.fleet = _with_templates(real, config)
        for bucket in buckets:
            bucket.row = self.first_template + bucket.number
        self._slots: dict[Hashable, Requirement] = {}
        self.mounts, self._no_allocs = Mounts(), None
        self._set_table(NodeTable.unused(self.fleet, view.index))
        self.daemons = Daemons(self.view, buckets, self.mounts, self._system_stack)
        managed = {node.registered_id for node in inventory.nodes.values()}
        held = [*lasting_use(view, managed), *(each.base for each in buckets)]
        usage = {row: Usage(each) for row, each in enumerate(held) if each.allocs}
        self._set_table(self.table.with_usage(usage))

    def _set_table(self, table: NodeTable) -> None:
        self.table, self.view = table, store_of(self._context).with_table(table)

    def context_of(self, job: Job) -> Context:
        """The context in which a job's scheduler would see the templates as nodes."""
        return context_for(self._context, self.view, job)

    def _bare_stack(self, job: Job, group: TaskGroup) -> Stack:
        """A stack that does not read the job's allocations."""
        context = attrs.evolve(self._context, snapshot=self.view, job=job)
        builder = PlanBuilder(context, self._no_allocs)
        self._no_allocs = builder.allocs
        return Stack(builder, job, group)

    def _system_stack(self, job: Job, group: TaskGroup) -> Stack:
        if distinct_rules(job, group):
            return Stack(PlanBuilder(self.context_of(job)), job, group)
        return self._bare_stack(job, group)

    def slot(
        self,
        job: Job,
        group: TaskGroup,
        closed: Sequence[str] = (),
        builder: PlanBuilder | None = None,
        index: int = 0,
    ) -> Requirement:
        """Judge one allocation of a group. `closed` has the IDs of nodes that it may not use.

        Its volumes are those of `index`, with the claims that they have in `builder`.
        """
        slot = self._judge(job, group, closed, builder, index)
        # If system jobs leave it too little, it may yet be placed before those that it outranks.
        # Not so in a queue or a gang, which waits for its turn or for more nodes while they land.
        if slot.buckets or job.queue or job.gang or not slot.usable[self.first_template :].any():
            return slot
        if (known := self._slots.get(key := (slot, job.priority))) is None:
            ahead = slot.with_bases(self.daemons.bases_before(job.priority))
            known = self._slots[key] = ahead if ahead.buckets else slot
        return known

    def _judge(
        self,
        job: Job,
        group: TaskGroup,
        closed: Sequence[str],
        builder: PlanBuilder | None,
        index: int,
    ) -> Requirement:
        kind = fit_key(job, group)
        has_neighbours = self.view.has_binding_rules() or has_job_rules(job)
        is_special = closed or group.volumes or self._context.checks or has_neighbours
        is_special = is_special or has_windows(self.fleet)
        if not is_special and (known := self._slots.get(kind)):
            return known
        stack = self._bare_stack(job, group)
        verdicts = [*stack.candidacy, *stack.fixed, *stack.own_varying(), *self._unique(stack)]
        if has_neighbours:
            verdicts += self._neighbours(Neighbourhood(builder or stack.builder, stack.ask))
        if group.volumes:
            verdicts += self._volumes(GroupQuery(builder or stack.builder, stack.ask, index))
        verdicts += distinct_property(GroupQuery(stack.builder, stack.ask))
        if closed:
            verdicts.append(Verdict("reserved", ~self.fleet.mask(closed), "", str))
        if is_special:
            # Groups that are kept from the same nodes by different rules are each told theirs.
            causes = (
                each.wanted for each in verdicts if not each.fits[self.first_template :].all()
            )
            kind = kind, passing(self.fleet.everywhere, verdicts).tobytes(), *causes
        if kind not in self._slots:
            self._slots[kind] = Requirement(stack, verdicts, self.buckets)
        return self._slots[kind]

    def _neighbours(self, neighbourhood: Neighbourhood) -> list[Verdict]:
        """What is stopping is taken as gone, and a new node holds its system jobs."""
        judged, own = neighbourhood.judge(lambda _: True), neighbourhood.own
        verdicts = [each._replace(fits=each.fits | self._met_by_daemons(b)) for b, each in judged]
        for other, rows in self.daemons.neighbours:
            if own.clashes(other):
                words = f'system job "{other.job[1]}"'
                verdicts.append(
                    Verdict("apart", ~rows, f"to be apart from {words}", lambda _: "it")
                )
        return verdicts

    def _met_by_daemons(self, barrier: Barrier) -> Mask:
        met = ~self.fleet.everywhere
        for other, rows in self.daemons.neighbours if barrier.kind is BarrierKind.NEAR else ():
            met |= rows & barrier.concerns(other)
        return met

    def _volumes(self, query: GroupQuery) -> list[Verdict]:
        builder, find = query.builder, self.view.find_csi_volume
        self.daemons.claim_volumes(builder)
        sources = (source for _, source in query.volumes("csi"))
        found = (builder.claims.once(find, query.job.namespace, each) for each in sources)
        plugins = dict.fromkeys(each.plugin_id for each in found if each)
        return [*host_volumes(query), *csi_volumes(query), *map(self._controller, plugins)]

    def _controller(self, name: str) -> Verdict:
        """The stack takes every template for a running node, and so for a plugin's controller."""
        real = self._context.snapshot.csi_plugins().get(name) or CSIPlugin(id=name)

        def is_served(own: NodePlugin | None) -> bool:
            needs_one = real.controller_required or (own and own.requires_controller)
            return bool(not needs_one or real.controllers_healthy or (own and own.controller))

        plugins = plugin_column(self.fleet, name)
        wanted = f"a controller of the CSI plugin {name}"
        return Verdict(wanted, plugins.where(is_served), wanted, lambda _: "none running")

    def driverless_slot(self, job: Job) -> Requirement:
        """For a job that stands for a request, which runs nothing."""
        stack = self._bare_stack(job, job.groups[0])
        fixed = [each for each in stack.fixed if each.rule not in ("missing drivers", "user")]
        verdicts = [*stack.candidacy, *fixed, *self._unique(stack)]
        return Requirement(stack, verdicts, self.buckets, is_request=True)

    def _unique(self, stack: Stack) -> list[Verdict]:
        """No one can say what a node that does not exist will have under such a key."""
        rules = (*stack.ask.job.constraints, *stack.ask.constraints)
        is_real = np.arange(len(self.fleet)) < self.first_template
        return [
            Verdict(str(rule), is_real, str(rule).strip(), lambda _: "no unique values yet")
            for rule in rules
            if rule.operator not in DISTINCT
            if rule.attribute.startswith(_UNIQUE) or rule.value.startswith(_UNIQUE)
        ]


@per_fleet
def _with_templates(fleet: Fleet, config: CapacityConfig) -> Fleet:
    return Fleet([*fleet.nodes, *templates(config)], fleet.index)
