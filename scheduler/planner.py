"""The tools for writing a scheduler of your own."""

from collections.abc import Sequence

from ..structs import Allocation, Node, NotFound, Plan
from ..structs.alloc import Phase
from ..structs.evaluation import Wait
from .changes import UNNEEDED, node_status
from .interface import Context
from .judgement import Judgement
from .ranking import Ranking
from .run import Run, salt_of
from .stack import Stack


class Planner:
    """Builds a plan with the built-in feasibility stack. Each step sees those before it."""

    def __init__(self, context: Context) -> None:
        self._run = Run(context)
        self._rows = {row.id: row for row in self._run.draft.rows}

    @property
    def allocations(self) -> Sequence[Allocation]:
        """The job's stored allocations, oldest first, the terminal ones included."""
        return [row.full for row in self._rows.values()]

    def candidates(self, group: str, index: int = 0, *, limit: int | None = None) -> list[Node]:
        """The nodes on which one more allocation fits without preemption, best first."""
        nodes = self._run.draft.fleet.nodes
        ranking = Ranking(Judgement(self._stack(group), index))
        best = ranking.top(len(nodes) if limit is None else limit, index)
        return [nodes[choice.fit.row] for choice in best]

    def place(self, group: str, index: int, node: Node | None = None) -> Node | None:
        """Place `<job>.<group>[<index>]` on a given node, or else on the best, and return it.

        None means that it does not fit. It is then counted as queued, and the job is evaluated
        again when room appears.
        """
        run, stack = self._run, self._stack(group)
        fleet, alloc_id = run.draft.fleet, run.context.new_id()
        judgement = Judgement(stack, index, among=node and fleet.mask([node.id]))
        metrics, ranking, salt = judgement.metrics(), Ranking(judgement), salt_of(alloc_id)
        choice = (
            ranking.at(fleet.rows[node.id], index, salt) if node else ranking.choose(index, salt)
        )
        if choice is None:
            run.queued[group] += 1
            run.fail(judgement, run.queued[group])
            # Only this scheduler knows what would suit it, so any change is worth a try.
            run.waits = [Wait()]
            return None
        name = f"{run.job.id}.{group}[{index}]"
        run.place(stack, choice.fit, choice.scores, metrics, alloc_id, name, None)
        run.changes.counts[group]["place"] += 1
        return fleet.nodes[choice.fit.row]

    def stop(self, alloc: Allocation, reason: str = UNNEEDED) -> None:
        """Stop one of the job's allocations. On a node that is down or gone, it is lost."""
        row, draft = self._rows[alloc.id], self._run.draft
        lost = node_status(draft.fleet, row) == "down" and row.phase != Phase.GONE
        draft.stop(row, reason, lost=lost)
        self._run.changes.counts[row.group]["stop"] += 1

    def finish(self) -> Plan:
        """The plan, which also completes the evaluation."""
        for row in self._rows.values():
            if row.id not in self._run.draft.released:
                self._run.changes.lose_if_stranded(row, self._run.draft.fleet)
        for row, description, lost in self._run.changes.stops:
            self._run.draft.stop(row, description, lost=lost)
        return self._run.finish(link=True)

    def _stack(self, group: str) -> Stack:
        if self._run.job.group(group) is None:
            raise NotFound(f'job "{self._run.job.id}" has no group "{group}"')
        return self._run.stack(group)
