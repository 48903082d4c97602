"""What a job's queue and topology have to say to an update in place."""

from collections.abc import Mapping
from functools import cached_property

from ...state.columns.fleet import Mask
from ...state.tables.holdings import net_charges
from ...state.tables.rows import AllocRow
from ...structs import Job, TopologyRule
from ...structs.frozen import amended
from ...structs.resources import Charge
from ..placement.topology import Scope
from ..plan.builder import PlanBuilder
from .usage import QueueUsage


class InPlace:
    def __init__(self, builder: PlanBuilder, job: Job) -> None:
        self._builder, self._job = builder, job
        self._homes: dict[str | None, Mask] = {}
        self.shifts: list[Mapping[tuple[str, bool], Charge]] = []
        """What those that it has admitted do to their queues."""

    def admits(self, row: AllocRow) -> bool:
        """One that it admits counts against the next."""
        return self._is_at_home(row) and self._keeps_limits(row)

    def _is_at_home(self, row: AllocRow) -> bool:
        """Whether it is in the required domain of most members, if the rule is new to it."""
        group, was = self._job.group(row.group), row.job.group(row.group)
        rules = [(None, self._job.topology, row.job.topology)]
        rules += [(row.group, group.topology, was.topology)] if group and was else []
        return all(
            self._home(name, rule)[self._builder.fleet.rows[row.node_id]]
            for name, rule, earlier in rules
            if rule and rule.required and rule != earlier
        )

    def _home(self, group: str | None, rule: TopologyRule) -> Mask:
        if group not in self._homes:
            builder, everywhere = self._builder, self._builder.fleet.everywhere
            live = builder.counts(group, live=True)
            home = Scope.of(builder.snapshot, rule).anchored(everywhere, live)
            self._homes[group] = ~everywhere if home is None else home
        return self._homes[group]

    @cached_property
    def _queues(self) -> QueueUsage:
        return QueueUsage(self._builder.snapshot, self._job.node_pool)

    def _keeps_limits(self, row: AllocRow) -> bool:
        job = self._job
        if not job.queue or (row.job.queue, row.job.evictable) == (job.queue, job.evictable):
            return True
        net = net_charges([amended(row.full, job=job)], [row])
        if self._queues.refusal(net):
            return False
        self._queues.shift_all(net)
        self.shifts.append(net)
        return True
