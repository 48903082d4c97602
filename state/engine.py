"""Snapshots and transactions on one store, and the node table that they share."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Self

from ..structs import StoreError
from ..structs.caches import MIB
from ..structs.clock import Clock, SystemClock
from ..structs.errors import NEWS
from ..structs.frozen import keep_newest
from .caches import Caches
from .columns.fleet import Fleet
from .columns.table import NodeTable
from .db.backup import copy_store
from .db.host_database import HostDatabase
from .db.location import Location, open_database
from .db.schema import Head
from .loan import Lender
from .snapshot import Snapshot
from .tables.gaps import Gaps
from .topics import CommitNews, news_at_hand
from .transaction import JoinedTransaction, Transaction
from .turns import Turns
from .view import CachedRows, Columns, Specs

SPECS_KEPT, SPEC_BYTES = 16_384, 16 * MIB
FEW_SPECS = 1024
"""A job is a dozen objects or more, and a full pass of Python's cycle collector visits each."""
_ROWS_KEPT = 128, 2048
"""The least and the most that each cache keeps past a commit. The next transaction copies them."""
Hear = Callable[[CommitNews | None], object]
"""It gets None if anything may have changed. It runs on the thread that has committed."""


class Engine:
    """An open store. It gives snapshots and transactions, and keeps what they have read."""

    def __init__(
        self,
        location: Location | HostDatabase,
        clock: Clock | None,
        *,
        create: bool,
        migrate: bool = True,
    ) -> None:
        self.clock = clock or SystemClock()
        self.database = open_database(location, create=create, migrate=migrate)
        self._columns = Columns(fleet := Fleet(), NodeTable.unused(fleet))
        self._specs = Specs(SPECS_KEPT, SPEC_BYTES)
        self._cached: tuple[int, CachedRows] = 0, defaultdict(dict)
        """With the index at which it holds. So another process's write makes it void."""
        # Re-entrant, as the cycle collector may end a forgotten listener while it is held.
        self._publishing = threading.RLock()
        self.turns = Turns(self.database.identity)
        self._listeners: frozenset[Hear] = frozenset()
        self.caches = Caches()
        self.gaps = Gaps(self.clock, self.database.beacon())
        self.closed = False
        self.is_copy = False
        """Whether it is a throwaway one, in which nothing really happens."""

    def close(self) -> None:
        self.closed = True
        self.gaps.close()
        self.database.close()
        self.wake_listeners()

    def keep_few_specs(self) -> None:
        """Decode jobs more often, so that the cycle collector stops an event loop for less long."""
        self._specs = Specs(FEW_SPECS, SPEC_BYTES)

    @cached_property
    def lender(self) -> Lender:
        return Lender(self.database.dialect_name, self.database.host)

    def require_usable(self) -> None:
        """Raise StoreError, with the cause, if the store cannot be used. It waits for no writer."""
        self.database.require_usable()

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        """Read the store at its present index; inside the caller's transaction, as that left it."""
        return JoinedTransaction(tx) if (tx := self.turns.own) else self._snapshot()

    @contextmanager
    def _snapshot(self) -> Iterator[Snapshot]:
        # Taken before the transaction begins, the columns cannot be newer than what it sees.
        columns = self._columns
        with self.database.transaction(write=False) as (link, head):
            snapshot = Snapshot(
                link, head, columns, self._specs, self._cached_at(head), self.caches
            )
            yield snapshot
            self._publish(snapshot.columns)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Take the write lock, and commit at the end. In one task, inner ones join the outer."""
        return JoinedTransaction(tx) if (tx := self.turns.own) else self._transaction()

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with (
            self.turns.writing(),
            self.gaps.timing(self.database.transaction(write=True)) as (link, head),
        ):
            before, pid = head["last_index"], os.getpid()
            own = {cache: rows.copy() for cache, rows in self._cached_at(head).copy().items()}
            cached = defaultdict(dict, own)
            tx = Transaction(link, head, self._columns, self._specs, cached, self.caches)
            try:
                with self.turns.holding(tx):
                    yield tx
                if pid != os.getpid():
                    raise StoreError("a batch that was open at a fork is the parent's to commit")
                self._commit(tx, before)
            except BaseException as error:
                self.caches.roll_back_to(before)
                if isinstance(error, GeneratorExit) and tx.index != before:
                    cause = "a generator was dropped while it had a batch open"
                    raise StoreError(f"the batch's writes were not stored: {cause}") from None
                raise
        self._publish(tx.columns)
        if self._listeners:
            self.wake_listeners(news_at_hand(tx, before))
        for level, message, arguments in () if self.is_copy else tx.news:
            NEWS.log(level, message, *arguments)

    def _commit(self, tx: Transaction, index_before: int) -> None:
        tx.require_whole()
        self.gaps.store(tx)
        tx.commit()
        if tx.index != index_before:
            self.database.note_written(tx.head)
        least, most = _ROWS_KEPT
        keep = min(max(least, 2 * tx.jobs_written), most)  # the next cycle reads what this wrote
        for rows in tx.cached.values():
            if len(rows) >= 2 * keep:
                keep_newest(rows, keep)
        self._cached = tx.index, tx.cached

    @contextmanager
    def attempt(self) -> Iterator[Transaction]:
        """Open a transaction that fails alone, even inside another."""
        nested = self.in_transaction
        with self.transaction() as tx, tx.savepoint() if nested else nullcontext():
            yield tx

    @contextmanager
    def operation(self, cause: str = "") -> Iterator[Transaction]:
        """Open a transaction, or join the caller's, for writes that share one index."""
        with self.transaction() as tx, tx.operation(self.clock.now(), cause):
            yield tx

    @property
    def in_transaction(self) -> bool:
        return self.turns.own is not None

    def copy_to(self, other: Self, *, ledger: bool = True) -> None:
        """Fill a new store with what is committed. It need not decode again what this one has."""
        columns = self._columns  # taken first, they cannot be newer than the copy
        copy_store(self.database, other.database, ledger=ledger)
        other._columns, other._specs, other.is_copy = columns, self._specs, True

    def lend_decoded(self, other: Self, copied: Snapshot) -> None:
        """Make a store that was filled from a snapshot of this one a throwaway copy, as above."""
        other._columns, other._specs, other.is_copy = copied.columns, self._specs, True

    @contextmanager
    def listening(self, event: threading.Event | None = None) -> Iterator[threading.Event]:
        """Give an event that each commit sets, as does closing. Other processes must be polled."""
        stirred = event or threading.Event()
        with self.hearing(lambda _: stirred.set()):
            yield stirred

    @contextmanager
    def hearing(self, hear: Hear) -> Iterator[None]:
        """Have a function told of each commit of this process, and of closing."""
        with self._publishing:
            self._listeners |= {hear}
        try:
            yield
        finally:
            with self._publishing:
                self._listeners -= {hear}

    def wake_listeners(self, news: CommitNews | None = None) -> None:
        for hear in self._listeners:
            hear(news)

    def _cached_at(self, head: Head) -> CachedRows:
        index, cached = self._cached
        if index != head["last_index"]:
            cached = defaultdict(dict)
            if index < head["last_index"]:
                self._cached = head["last_index"], cached
        return cached

    def _publish(self, columns: Columns) -> None:
        with self._publishing:
            if columns.is_as_new_as(self._columns):
                self._columns = columns
