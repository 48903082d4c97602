"""The tools for writing a scheduler of your own."""

from collections import defaultdict
from collections.abc import Sequence

from ..state.tables.rows import OUT_OF_CONTACT
from ..structs import Allocation, Node, NotFound, Plan, TaskGroup, Waiting
from ..structs.alloc import Phase
from ..structs.waiting import Reason
from ..structs.waits import ALLOCATIONS_CHANGED, Wait
from .feasibility.result import FilterResult
from .feasibility.stack import Stack
from .interface import Context
from .placement.evaluation import EvalState, salt_of
from .placement.trial import Spot
from .ranking.ranking import Ranking
from .reconcile.changes import UNNEEDED, Changes, Slot, node_status


class Planner:
    """Builds a plan with the built-in feasibility stack. Each step sees those before it."""

    def __init__(self, context: Context) -> None:
        self._state = EvalState(context)
        self._state.begin(Changes())
        self._reasons: dict[str, str] = {}
        """By group, why it is left waiting."""
        self._rows = {row.id: row for row in context.snapshot.job_rows(context.evaluation.job_key)}
        self._holders: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """By name, the IDs of the allocations that have it. One of this plan's has no ID here."""
        for row in self._rows.values():
            if not (row.terminal or row.flags & OUT_OF_CONTACT):
                self._holders[self._key(row.name, row.node_id)].add(row.id)

    @property
    def allocations(self) -> Sequence[Allocation]:
        """The job's stored allocations, oldest first, the terminal ones included."""
        return [row.full for row in self._rows.values()]

    def candidates(self, group: str, index: int = 0, *, limit: int | None = None) -> list[Node]:
        """The nodes on which one more allocation fits without preemption, best first."""
        nodes = self._state.builder.fleet.nodes
        ranking = Ranking(FilterResult(self._stack(group), index))
        best = ranking.top(len(nodes) if limit is None else limit, Slot(index))
        return [nodes[fit.row] for fit in best]

    def place(self, group: str, index: int, node: Node | None = None) -> Node | None:
        """Place `<job>.<group>[<index>]` on a given node, or else on the best, and return it.

        None means that it does not fit. It is then counted as queued, and the job is evaluated
        again when room appears.
        """
        state, stack = self._state, self._stack(group)
        fleet, alloc_id = state.builder.fleet, state.context.new_id()
        if node and node.id not in fleet.rows:
            raise NotFound(f'there is no node "{node.name}" ({node.id})', "node", node.id)
        filtered = FilterResult(stack, index, among=node and fleet.mask([node.id]))
        metrics, ranking, salt = filtered.metrics(), Ranking(filtered), salt_of(alloc_id)
        fit = (
            ranking.at(fleet.rows[node.id], Slot(index), salt)
            if node
            else ranking.choose(Slot(index), salt)
        )
        if fit is None:
            state.queued[group] = state.queued.get(group, 0) + 1
            state.fail(filtered, state.queued[group])
            # Only this scheduler knows what would suit it, so any change is worth a try.
            if stack.reads_allocations or not state.waits:
                state.waits = [Wait(keys=[ALLOCATIONS_CHANGED] * stack.reads_allocations)]
            return None
        name, chosen = f"{state.job.id}.{group}[{index}]", fleet.nodes[fit.row]
        self._claim(name, chosen.id)
        state.place(Spot(stack, Slot(index), alloc_id, fit, metrics), name)
        state.changes.counts[group]["place"] += 1
        return chosen

    def wait(self, group: str, reason: str) -> None:
        """Leave what a group lacks of its count waiting, for a reason that `explain` will give.

        The job is evaluated again whenever a node, a volume or an allocation changes.
        """
        self._group(group)
        if not (isinstance(reason, str) and reason.strip()):
            raise ValueError(f"a wait needs a reason in words, got {reason!r}")
        self._reasons[group] = reason

    def _key(self, name: str, node_id: str) -> tuple[str, str]:
        """A system job uses each name once on every node."""
        return name, node_id if self._state.context.evaluation.type.on_every_node else ""

    def _claim(self, name: str, node_id: str) -> None:
        key = self._key(name, node_id)
        if self._holders[key]:
            raise ValueError(f'"{name}" is placed already; stop that allocation first')
        self._holders[key].add("")

    def stop(self, alloc: Allocation, reason: str = UNNEEDED) -> None:
        """Stop one of the job's allocations. On a node that is down or gone, it is lost."""
        row, builder = self._rows[alloc.id], self._state.builder
        lost = node_status(builder.fleet, row) == "down" and row.phase != Phase.GONE
        builder.stop(row, reason, lost=lost)
        self._holders[self._key(row.name, row.node_id)].discard(row.id)
        self._state.changes.counts[row.group]["stop"] += 1

    def finish(self) -> Plan:
        """The plan, which also completes the evaluation."""
        for row in self._rows.values():
            if row.id not in self._state.builder.released:
                self._state.changes.lose_if_stranded(row, self._state.builder.fleet)
        for row, description, lost in self._state.changes.stops:
            self._state.builder.stop(row, description, lost=lost)
        return self._state.finish(waiting=self._waiting() if self._reasons else None)

    def _waiting(self) -> Waiting:
        state, evaluation = self._state, self._state.context.evaluation
        for name in self._reasons:
            lacking = self._group(name).count - int(state.builder.counts(name, live=True).sum())
            state.queued[name] = max(lacking, state.queued.get(name, 0), 1)
        state.waits = [Wait(keys=[ALLOCATIONS_CHANGED])]
        since = (evaluation.waiting and evaluation.waiting.since) or state.context.now
        detail = "; ".join(dict.fromkeys(self._reasons.values()))
        return Waiting(reason=Reason.SCHEDULER, detail=detail, since=since)

    def _group(self, name: str) -> TaskGroup:
        job = self._state.job
        if (group := job.group(name)) is None:
            raise NotFound(f'job "{job.id}" has no group "{name}"', "group", name, job.namespace)
        return group

    def _stack(self, group: str) -> Stack:
        return self._state.stack(self._group(group).name)
