"""The nodes' use, as one plan in the making would leave it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...state.columns.table import NodeTable
from ...state.tables.allocs import shifted
from ...structs.resources import Footprint, Usage


class PlanUsage(dict[int, Usage]):
    """Each node's use by row. It stores those that the plan has changed, over a node table."""

    def __init__(self, table: NodeTable) -> None:
        self._base = self._table = table
        self.touched: list[int] = []
        """The row of each change so far, so that a ranking can catch up."""
        self.evicts = False
        """Whether releasing room is taken as free. `evicting` sets it."""
        self._table_is_at, self._journal_is_at = 0, len(table.journal)

    def __missing__(self, row: int) -> Usage:
        return self._base.usage[row]

    @property
    def table(self) -> NodeTable:
        """The same use, as columns."""
        if self._table_is_at < len(self.touched):
            changed = {row: self[row] for row in self.touched[self._table_is_at :]}
            self._table, self._table_is_at = self._table.with_usage(changed), len(self.touched)
        return self._table.once_released() if self.evicts else self._table

    def held_on(self, row: int) -> Footprint:
        """Return what a new allocation would find in use on a node."""
        booked, releasing = self[row]
        return booked.plus(releasing) if releasing.allocs and not self.evicts else booked

    def shift(self, row: int, footprint: Footprint, phase: int, times: int) -> None:
        """Add an allocation's room to a node, or with `times` -1, take it away."""
        self[row] = shifted(self[row], footprint, phase, times)
        self.touched.append(row)

    @contextmanager
    def evicting(self, evicts: bool = True) -> Iterator[None]:
        """Take releasing room as free for the length of a block, as a plan that evicts may."""
        before, self.evicts = self.evicts, evicts
        try:
            yield
        finally:
            self.evicts = before

    def rebase(self) -> None:
        """Follow the cycle's overlay, which has since booked this plan's changes and others'."""
        journal = self._base.journal
        self.touched += [*self, *journal[self._journal_is_at :]]
        self.clear()
        self._table = self._base
        self._table_is_at, self._journal_is_at = len(self.touched), len(journal)
