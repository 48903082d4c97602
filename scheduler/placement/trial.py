"""Trying out changes to a plan in the making."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...state.tables.rows import AllocRow
from ...structs.alloc import Allocation, PlacementMetrics, allocation_from
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from ..ranking.node_fit import Fit
from ..reconcile.changes import Slot


class Spot(NamedTuple):
    """Where one allocation would go."""

    stack: Stack
    slot: Slot
    alloc_id: str
    fit: Fit
    metrics: PlacementMetrics

    def sketch(self) -> Allocation:
        """Make an allocation with just what its room and its claims depend on."""
        (job, group), fit = (self.stack.ask.job, self.stack.ask.group), self.fit
        fields = {"id": self.alloc_id, "name": f"{job.id}.{group.name}[{self.slot.number}]"}
        fields |= {"job": job, "group": group.name, "resources": fit.resources}
        return allocation_from(fields | {"node_id": self.stack.builder.fleet.nodes[fit.row].id})


class Trial:
    """Books and frees room in a way that can be taken back. None of it goes into a plan."""

    def __init__(self) -> None:
        self.spots: list[Spot] = []
        self._undo: list[Callable[[], object]] = []

    def mark(self) -> int:
        return len(self._undo)

    def undo(self, mark: int = 0) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo.append(step)

    def release(self, builder: PlanBuilder, rows: Iterable[AllocRow]) -> None:
        for row in rows:
            if row.id not in builder.released:
                builder.release(row)
                self._undo.append(lambda row=row: builder.restore(row))

    def note(self, spot: Spot) -> None:
        self.spots.append(spot)
        self._undo.append(self.spots.pop)

    def book(self, spot: Spot) -> None:
        builder, fit, alloc = spot.stack.builder, spot.fit, spot.sketch()
        self.release(builder, fit.victims or ())
        self.note(spot)
        has_volumes = bool(spot.stack.ask.group.volumes)
        builder.book(fit.row, alloc, 1, has_volumes)
        self._undo.append(lambda: builder.book(fit.row, alloc, -1, has_volumes))
