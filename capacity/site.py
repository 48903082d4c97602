"""The cluster with a template node for each bucket, as the scheduler's own stack judges it."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import attrs
import numpy as np

from ..scheduler.ask import Ask
from ..scheduler.draft import Draft
from ..scheduler.grant import Grant, grant_on
from ..scheduler.interface import Context
from ..scheduler.room import judge_room
from ..scheduler.slots import charge_for, count_slots
from ..scheduler.stack import Stack
from ..scheduler.verdict import Verdict, passing
from ..state.fleet import Fleet, Mask
from ..state.table import NodeTable
from ..structs import CapacityConfig, Job, JobType, TaskGroup
from ..structs.charge import Charge
from ..structs.footprint import Footprint, Usage
from ..structs.frozen import amended
from .buckets import Bucket, templates

_UNIQUE = ("${node.unique.", "${attr.unique.", "${meta.unique.")


def fit(ask: Ask, fleet: Fleet, row: int, held: Footprint, most: int) -> tuple[int, Footprint]:
    """How many allocations, up to `most`, a node has room for; and its use with them."""
    node = fleet.nodes[row]
    cpu, memory, disk = node.usable
    for free, wanted in (
        (cpu - held.cpu, ask.cpu_on(node)),
        (memory - held.memory, ask.memory),
        (disk - held.disk, ask.disk),
        (node.max_allocs - held.allocs, node.max_allocs > 0),
    ):
        if wanted and free < wanted * most:
            most = free // wanted
    if most <= 0:
        return 0, held
    if not ask.itemised:
        return most, held.plus(ask.amounts.footprint, most)
    for count in range(most):
        if not isinstance(granted := grant_on(ask, fleet, row, held), Grant):
            return count, held
        held = held.plus(granted.resources.footprint)
    return most, held


class Slot:
    """One allocation's needs, and where they can be met. Groups that are alike share one."""

    def __init__(self, site: "Site", stack: Stack, verdicts: Sequence[Verdict]) -> None:
        self.ask, self._stack, self._verdicts = stack.ask, stack, verdicts
        self.allowed = stack.allowed = passing(site.fleet.everywhere, verdicts)
        counts = count_slots(stack, site.table)
        self.has_room: Mask = counts > 0
        by_bucket = zip(site.buckets, counts[site.first_template :].tolist(), strict=True)
        self.buckets = {bucket: count for bucket, count in by_bucket if count}
        """With about how many fit a new node."""
        self.is_priced = all(each.price is not None for each in self.buckets if not each.group)

    @cached_property
    def charge(self) -> Charge:
        return charge_for(self._stack)

    def mismatch(self, buckets: Sequence[Bucket]) -> str:
        """Why it fits none of these, by the one that passes the most rules."""
        verdicts = self._all_verdicts
        passed = np.array([each.fits for each in verdicts]).cumprod(axis=0).sum(axis=0)
        closest = max(buckets, key=lambda each: (passed[each.row], each.shape.cores))
        rule = verdicts[min(passed[closest.row], len(verdicts) - 1)]
        return f"it needs {rule.wanted}; the closest is {closest}, with {rule.found(closest.row)}"

    def lack_on(self, row: int) -> str:
        """Why a node has no room for it."""
        rule = next((each for each in self._all_verdicts if not each.fits[row]), None)
        return f"needs {rule.wanted}, and finds {rule.found(row)}" if rule else "does not fit"

    @cached_property
    def _all_verdicts(self) -> list[Verdict]:
        room = judge_room(self.ask, self._stack.draft.table, self.allowed)
        return [*self._verdicts, *room.verdicts]


class Site:
    """Real nodes keep their rows, and the templates follow. Releasing room counts as free."""

    def __init__(self, context: Context, config: CapacityConfig, buckets: Sequence[Bucket]) -> None:
        self._context, self.buckets, view = context, buckets, context.snapshot
        real = view.fleet
        self.first_template = len(real)
        self.fleet = real.remember(
            (Site, config), lambda: Fleet([*real.nodes, *templates(config)], real.index)
        )
        for bucket in buckets:
            bucket.row = self.first_template + bucket.number
        self._slots: dict[Hashable, Slot] = {}
        self._set_table(attrs.evolve(NodeTable.unused(self.fleet), index=view.index))
        self._land_system_jobs()
        held = [use.booked for use in view.table.usage] + [each.base for each in buckets]
        usage = {row: Usage(each) for row, each in enumerate(held) if each.allocs}
        self._set_table(self.table.with_usage(usage))

    def _set_table(self, table: NodeTable) -> None:
        self.table, self.view = table, self._context.snapshot.with_table(table)

    def _land_system_jobs(self) -> None:
        jobs = self.view.jobs(namespace="*", type=JobType.SYSTEM)
        for job in sorted((each for each in jobs if not each.stop), key=lambda j: -j.priority):
            for group in job.groups:
                stack = Stack(self.draft(job, placed=False), job, group)
                for bucket in (each for each in self.buckets if stack.allowed[each.row]):
                    bucket.base = fit(stack.ask, self.fleet, bucket.row, bucket.base, group.count)[
                        1
                    ]

    def draft(self, job: Job, *, placed: bool) -> Draft:
        """Unless it is `placed`, the job's allocations are not read."""
        evaluation = self._context.evaluation
        if placed:
            evaluation = amended(evaluation, namespace=job.namespace, job_id=job.id)
        return Draft(
            attrs.evolve(self._context, snapshot=self.view, evaluation=evaluation, job=job)
        )

    def slot(self, job: Job, group: TaskGroup, closed: Sequence[str] = ()) -> Slot:
        """`closed` has the IDs of nodes that it may not use."""
        kind = _kind(job, group)
        is_special = closed or group.volumes or self._context.checks
        if not is_special and (known := self._slots.get(kind)):
            return known
        stack = Stack(self.draft(job, placed=bool(group.volumes)), job, group)
        verdicts = [*stack.candidacy, *stack.fixed, *self._unique(stack), *stack.varying()]
        if closed:
            verdicts.append(Verdict("reserved", ~self.fleet.mask(closed), "", str))
        if is_special:
            kind = kind, passing(self.fleet.everywhere, verdicts).tobytes()
        return self._slots.get(kind) or self._slots.setdefault(kind, Slot(self, stack, verdicts))

    def driverless_slot(self, job: Job) -> Slot:
        """For a job that stands for a request, which runs nothing."""
        stack = Stack(self.draft(job, placed=False), job, job.groups[0])
        fixed = [each for each in stack.fixed if each.rule != "missing drivers"]
        return Slot(self, stack, [*stack.candidacy, *fixed, *self._unique(stack)])

    def _unique(self, stack: Stack) -> list[Verdict]:
        """No one can say what a node that does not exist will have under such a key."""
        rules = (*stack.ask.job.constraints, *stack.ask.constraints)
        is_real = np.arange(len(self.fleet)) < self.first_template
        return [
            Verdict(str(rule), is_real, str(rule).strip(), lambda _: "no unique values yet")
            for rule in rules
            if rule.attribute.startswith(_UNIQUE) or rule.value.startswith(_UNIQUE)
        ]


def _kind(job: Job, group: TaskGroup) -> Hashable:
    """All that decides whether a group fits, and none of its names."""
    tasks = tuple([(t.driver, t.lifecycle, t.resources, t.constraints) for t in group.tasks])
    own = group.constraints, group.networks, group.disk.size, tasks
    return job.node_pool, job.datacenters, job.constraints, own
