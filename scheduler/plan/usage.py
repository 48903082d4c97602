"""The nodes' use, as a plan in the making would leave it."""

from collections.abc import Sequence

from ...state.columns.table import NodeTable
from ...structs.resources import Footprint, Usage


class _Overlay(dict[int, Usage]):
    """By row, the use that differs from the table's. Reading any other row gives the table's."""

    __slots__ = ("_under",)

    def __init__(self, under: Sequence[Usage]) -> None:
        self._under = under

    def __missing__(self, row: int) -> Usage:
        return self._under[row]


class UsageOverlay:
    def __init__(self, table: NodeTable) -> None:
        self._base = self._table = table
        self.usage = _Overlay(table.usage)
        self.touched: list[int] = []
        """The row of each change so far, so that a ranking can catch up."""
        self.evicts = False
        """Whether releasing room is taken as free."""
        self.waits_for_ledger = False
        """Whether changes are left to the cycle to book, so that they show only after `rebase`."""
        self._table_is_at, self._journal_is_at = 0, len(table.journal)

    @property
    def table(self) -> NodeTable:
        if self._table_is_at < len(self.touched):
            changed = {row: self.usage[row] for row in self.touched[self._table_is_at :]}
            self._table, self._table_is_at = self._table.with_usage(changed), len(self.touched)
        return self._table.once_released() if self.evicts else self._table

    def held_on(self, row: int) -> Footprint:
        booked, releasing = self.usage[row]
        return booked.plus(releasing) if releasing.allocs and not self.evicts else booked

    def rebase(self) -> None:
        """Follow the cycle's table, which has since booked this plan's changes and others'."""
        journal = self._base.journal
        self.touched += [*self.usage, *journal[self._journal_is_at :]]
        self.usage.clear()
        self._table, self.waits_for_ledger = self._base, False
        self._table_is_at, self._journal_is_at = len(self.touched), len(journal)
