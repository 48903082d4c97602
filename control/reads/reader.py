"""`Reader`: all the reads put together, and those of the store as a whole."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from datetime import datetime
from typing import Self

from ...state import due, log
from ...state.db.location import Location
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables import listing, own_rules, timers
from ...structs import StoreError, TimedOut
from ...structs.events import KINDS, EventKind
from ...structs.validation.typecheck import require_type
from ..values import Activity, Totals
from .allocations import AllocationReads
from .endings import JobWaits
from .jobs import JobReads
from .ledger import LedgerReads
from .lookups import Lookups
from .nodes import NodeReads
from .pages import PageReads
from .totals import totals_of
from .waiting import wait_until


class Reader(Lookups, JobReads, JobWaits, AllocationReads, NodeReads, PageReads, LedgerReads):
    """The part of a `Cluster` that needs only the store. Alone, it is quicker to import.

    A method named for one thing raises NotFound. In a list, the namespace `*` means all.
    """

    _own_rules = frozenset[str]()

    @classmethod
    def open(cls, location: Location) -> Self:
        """Open a store that exists, and is of the current format."""
        return cls(Engine(location, None, create=False, migrate=False))

    @contextmanager
    def reading(self) -> Iterator[Self]:
        """Give a view whose reads all agree, whatever others write during the block.

        Inside a batch it sees that batch's writes. Keep it short: SQLite's log grows meanwhile.
        A write through it acts on the store as it is now, and does not show in the view.
        """

        def pinned() -> AbstractContextManager[Snapshot]:
            if not is_open:
                raise StoreError("a view can be read only inside its `reading` block")
            return nullcontext(snapshot)

        view: Self = copy(self)
        view._snapshot, is_open = pinned, True
        try:
            with self._snapshot() as snapshot:
                yield view
        finally:
            is_open = False

    def store_name(self) -> str:
        """Return the store's path or URL, without any password."""
        return self._engine.database.name

    def now(self) -> datetime:
        """Return the time on the cluster's clock."""
        return self._engine.clock.now()

    def is_overdue(self) -> bool:
        """Whether `settle` has work to do now, other than looking for silent nodes."""
        with self._snapshot() as snapshot:
            schedules = not self._missing_rules(snapshot)
            return due.next_due(snapshot, now := self.now(), schedules=schedules) == now

    def missing_rules(self) -> list[str]:
        """Name the embedder's rules that the store is scheduled with, and that this one lacks."""
        with self._snapshot() as snapshot:
            return sorted(self._missing_rules(snapshot))

    def _missing_rules(self, snapshot: Snapshot) -> frozenset[str]:
        return own_rules.required_rules(snapshot) - self._own_rules

    def has_missed_deadline(self) -> bool:
        """Whether a timer that is no heartbeat's is due, and has yet to be fired."""
        with self._snapshot() as snapshot:
            return timers.first_overdue_deadline(snapshot, self.now()) is not None

    def last_change(self, kinds: Iterable[str]) -> int:
        """Return an index after which nothing of these kinds has changed."""
        with self._snapshot() as snapshot:
            return max((log.last_change(snapshot, each) for each in kinds), default=snapshot.index)

    def wait_for_change(
        self,
        since: int,
        *,
        kinds: Collection[EventKind] | None = None,
        timeout: float | None = None,
    ) -> int:
        """Wait until something of these kinds, or of any, has changed after an index.

        It returns the index of that change, or raises TimedOut after `timeout` seconds.
        """
        require_type(kinds, Collection[EventKind] | None, "the list of kinds")
        awaited = {*(KINDS if kinds is None else kinds)}

        def look() -> int:
            if (index := self.last_change(awaited) if awaited else 0) <= since:
                raise TimedOut(f"nothing has changed since {since}", [(e, "") for e in awaited])
            return index

        return wait_until(self._engine, look, timeout)

    def oldest_index(self) -> int:
        """Return the index after which every commit is still kept."""
        with self._snapshot() as snapshot:
            return snapshot.trimmed_index

    def activity(self, since: int) -> Activity:
        """Say what has happened to allocations and nodes after an index."""
        with self._snapshot() as snapshot:
            return Activity(
                index=snapshot.index,
                allocations=[row.full for row in listing.allocs_written_after(snapshot, since)],
                nodes_changed=snapshot.nodes_index > since,
                anything_waits=listing.any_open_evaluation(snapshot),
            )

    def totals(self) -> Totals:
        """Count what is stored by status, and add up the room and the cards."""
        with self._snapshot() as snapshot:
            return totals_of(snapshot)
