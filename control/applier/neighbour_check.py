"""The applier's check of `exclusive_by`, `near` and `apart`."""

from collections.abc import Iterator, Mapping, Sequence

from ...scheduler.feasibility.barriers import Barrier, BarrierKind, barriers_of, forms_in_force
from ...scheduler.plan.residents import PlannedResidents, as_change
from ...state.columns.fleet import Mask
from ...state.columns.residents import Resident, Residents
from ...state.tables.residents import WIDE
from ...state.tables.rows import AllocRow
from ...state.transaction import Transaction
from ...structs import Allocation, Plan
from ...structs.neighbours import Neighbour, neighbour_of
from .node_check import NodePlan


def residents_for(tx: Transaction) -> PlannedResidents | None:
    """Start to follow what a batch of plans puts on the nodes, unless no job has had a rule."""
    return PlannedResidents(tx.residents) if tx.has_binding_rules() or tx.has_near_rules() else None


class NeighbourCheck:
    """Judges the parts of one plan by what the nodes would hold if all of them committed.

    A new allocation may follow one that is stopping if the plan stops that itself, or evicts on the
    node. It then waits for its end. One that is updated in place cannot wait.
    """

    def __init__(
        self, tx: Transaction, plan: Plan, earlier: Residents, parts: Sequence[NodePlan]
    ) -> None:
        self._fleet, self._plan, self._earlier = tx.fleet, plan, earlier
        allocs = [each for part in parts for each in (*part.changed, *part.placed)]
        self._stopped = {each.id for part in parts for each in part.changed}
        self._after = earlier
        # New allocations of one version are never in each other's way.
        if self._stopped or len({id(each.job) for each in allocs}) > 1:
            self._after = earlier.changed([as_change(each, each.phase) for each in allocs], earlier)
        self._reaches_far = tx.has_logged(WIDE)
        self._forms = forms_in_force(self._after) if self._reaches_far else ()
        self._remote: dict[int, list[tuple[Barrier, Mask]]] = {}
        self.waits: dict[str, list[str]] = {}
        """By the ID of a new allocation, those that must end before it starts."""

    def rejection(self, part: NodePlan, before: Mapping[str, AllocRow]) -> str:
        """Say why a node's part is rejected, if it is."""
        if (row := self._fleet.rows.get(part.node_id)) is None:
            return ""
        for alloc in (each for each in part.changed if not each.terminal):
            own, was = neighbour_of(alloc.job, alloc.group), before[alloc.id]
            if own != neighbour_of(was.job, was.group) and (found := self._rivals(own, row)):
                return _clash(found[0])
        evicts, judged = part.node_id in self._plan.evicting_on, dict[int, list[str]]()
        for alloc in part.placed:
            if id(own := neighbour_of(alloc.job, alloc.group)) not in judged:
                for each in (rivals := self._rivals(own, row)):
                    if each.is_live or not (evicts or each.source.id in self._stopped):
                        return _clash(each)
                if own.near and (unmet := next(self._unmet(own, row), None)):
                    return f"there is no job with {unmet.selector.meta} {unmet.selector.place}"
                judged[id(own)] = [each.source.id for each in rivals]
            if judged[id(own)]:
                self.waits[alloc.id] = judged[id(own)]
        return ""

    def _rivals(self, own: Neighbour, row: int) -> list[Resident]:
        there = self._after.on(self._fleet.nodes[row].id).values()
        rivals = [each for each in there if own.clashes(each.neighbour)]
        for barrier, fits in self._beyond_node(own) if self._reaches_far else ():
            if barrier.kind is not BarrierKind.NEAR and not fits[row]:
                rivals += barrier.subjects(self._after, self._fleet, row)
        return rivals

    def _unmet(self, own: Neighbour, row: int) -> Iterator[Barrier]:
        """A partner that this very plan moves or evicts has left after the placement."""
        for barrier, fits in self._beyond_node(own):
            is_unmet = barrier.kind is BarrierKind.NEAR and not fits[row]
            if is_unmet and not barrier.subjects(self._earlier, self._fleet, row):
                yield barrier

    def _beyond_node(self, own: Neighbour) -> list[tuple[Barrier, Mask]]:
        if (known := self._remote.get(id(own))) is None:
            after, barriers = self._after, barriers_of(own, self._forms)
            known = self._remote[id(own)] = [
                (each, each.passing(after, self._fleet, each.hosts(after)))
                for each in barriers
                if not each.is_local
            ]
        return known


def _clash(rival: Resident) -> str:
    return f'exclusive_by or apart keeps it from job "{rival.neighbour.job[1]}"'


def note_written(residents: PlannedResidents, parts: Sequence[NodePlan]) -> None:
    """Add the accepted parts of a plan, for the later plans of its batch."""
    allocs: Iterator[Allocation] = (a for part in parts for a in (*part.changed, *part.placed))
    for each in allocs:
        residents.note(each, each.phase)
