"""Deciding which nodes have been silent for their TTL while somebody was listening.

A heartbeat's timer only says when to look. The node is silent once both of these hold:

1. Its TTL has passed, not counting the gaps, nor the time before this process opened the store.
2. Every heartbeat that had arrived by then, in this process or in any live server, is stored.

While a server is alive, only servers look. Any other process that takes heartbeats has a beacon,
which shows its pauses before it can store them.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from time import sleep

from ...state.db import servers
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables.gaps import EVER, SKEW, Gap, add_gaps, after_listening, past_gaps
from ...state.tables.timers import HEARTBEAT, Timer, due_timers, next_timer_after
from ...state.transaction import Transaction
from ...structs import Node, StoreError
from .heartbeats import GRACE

_AGAIN = timedelta(seconds=1)
"""When to look again while a decision waits for a server."""
_YIELD = 0.1
"""Seconds in which a process that waits for the write lock is sure to try for it."""
_NO_SCAN = Gap(EVER, EVER), EVER

Flush = Callable[[], bool]
"""Waits until all that has reached a server is written. False if it no longer listens."""


class Listener:
    """Takes note of heartbeats and of servers, and says which nodes are silent."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._peers = engine, Peers(engine)
        self.looks = True
        """Whether this process looks for silent nodes when it is no server."""
        self._opened = engine.clock.now()
        self._looking_back: list[None] = []
        """An entry for each thread that does."""
        self._flushes: list[Flush] = []
        """One for each server of this process."""
        self._guard = threading.Lock()
        self._heard = EVER
        """Every heartbeat that had reached this process by then is stored."""
        self._last_scan = _NO_SCAN
        """The span for which the latest search for the first silent node holds, and its result."""
        engine.gaps.watch_for_pauses()

    # Looking

    def next_look(self, snapshot: Snapshot, now: datetime) -> datetime | None:
        """Say when the first of the nodes whose timers are due by `now` may be found silent."""
        if not (self.looks or self._flushes or self._looking_back):
            return None
        others = self._peers.alive(snapshot)
        if others and not self._flushes:
            return now + _AGAIN
        first = self._first_silence(snapshot, now)
        if first and first <= now and self._must_wait(first, others, now):
            return now + _AGAIN
        return first

    def _must_wait(self, silence: datetime, others: Mapping[int, datetime], now: datetime) -> bool:
        """Whether a server can do no more about it: it is in a batch, or others must speak."""
        if self._flushes and self._engine.in_transaction:
            return True
        slowest = min(others.values(), default=silence)
        return slowest < silence <= self._heard <= now < silence + GRACE

    def silent_nodes(self, now: datetime) -> list[Timer]:
        """Hear out whoever is waiting, and return the timers of the nodes that are still silent."""
        self._hear_out(now)
        with self._engine.snapshot() as snapshot:
            others = self._peers.alive(snapshot)
            if others and not self._flushes:
                return []
            heard = min(now, self._heard, *others.values())
            return [each for each in self._silences(snapshot, now) if each.due <= heard]

    @contextmanager
    def looking_back(self) -> Iterator[None]:
        """Count the time before the store was opened, in which others could take heartbeats."""
        self.note_stopped_servers()
        self._looking_back.append(None)
        self._last_scan = _NO_SCAN
        try:
            self._hear_out_if_due()
            yield
        finally:
            self._looking_back.pop()

    def follow_clock_back(self, now: datetime) -> None:
        self._opened = min(self._opened, now)

    def _silences(self, snapshot: Snapshot, now: datetime) -> list[Timer]:
        """List the heartbeats' timers that are due, each put off by what does not count."""
        own = self._engine.gaps.known(writing=self._engine.in_transaction)
        closed = [] if self._looking_back else [Gap(EVER, self._opened)]
        more = [*closed, *own, *self._pauses_of_others(snapshot)]
        gaps, timers = past_gaps(snapshot, self._engine.clock.now(), more), []
        for each in due_timers(snapshot, now, heartbeats=True):
            node = snapshot.fleet.get(each.key)
            ttl = (node and node.heartbeat_ttl) or timedelta(0)
            timers.append(Timer(HEARTBEAT, each.key, after_listening(ttl, each.due - ttl, gaps)))
        return timers

    def _pauses_of_others(self, snapshot: Snapshot) -> list[Gap]:
        """List them. A process that takes heartbeats waits only so long for another."""
        pauses = self._engine.gaps.of_others(snapshot)
        if self._engine.gaps.takes_heartbeats:
            return [Gap(start, min(end, start + GRACE)) for start, end in pauses]
        return pauses

    def _first_silence(self, snapshot: Snapshot, now: datetime) -> datetime | None:
        """Find the earliest, and keep it until it could change: every timer may be due."""
        holds, first = self._last_scan
        if holds.start <= now < holds.end:
            return first
        if first := min((each.due for each in self._silences(snapshot, now)), default=None):
            end = min(first, now + _AGAIN, next_timer_after(snapshot, now) or first)
            self._last_scan = Gap(now, end), first
        return first

    # Hearing

    def hear(self, tx: Transaction, nodes: Iterable[Node]) -> None:
        """Note a write that is a heartbeat for those of these nodes that have a TTL."""
        if any(node.heartbeat_ttl for node in nodes):
            self._engine.gaps.takes_heartbeats = True
            if self.looks and not self._flushes:  # a command is too brief, and a server has a row
                self._engine.gaps.light_beacon()
        self._engine.gaps.count_wait()
        if self._peers.stopped:
            self._peers.forget_stopped(tx)

    def note_stopped_servers(self) -> None:
        """Store a gap that ends now, if a server has stopped or the store is a copy."""
        with self._engine.snapshot() as snapshot:
            self._peers.alive(snapshot)
        if self._peers.stopped:
            with self._engine.operation() as tx:
                self._peers.forget_stopped(tx)

    def _hear_out_if_due(self) -> None:
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            look = self.next_look(snapshot, now)
        if look and look <= now:
            self._hear_out(now)

    def _hear_out(self, now: datetime) -> None:
        """Let every heartbeat that waits be stored. In a batch, none can be."""
        in_batch, flushes = self._engine.in_transaction, [*self._flushes]
        if flushes and (in_batch or not sum(flush() for flush in flushes)):
            return
        with self._engine.operation() as tx:
            self._engine.gaps.count_wait()
            self._peers.forget_stopped(tx)
            add_gaps(tx, [], tx.now)  # it cuts those that end in the future
            if flushes:
                self._peers.tell(tx, now)
                self._give_up_on_others(tx, now)
        if self._engine.gaps.is_real and not in_batch:
            sleep(_YIELD)
        self._heard = now

    def _give_up_on_others(self, tx: Transaction, now: datetime) -> None:
        """Take a server for stopped if it has kept a decision waiting for minutes."""
        others = self._peers.alive(tx)
        if others and (first := self._first_silence(tx, now)) and first + GRACE <= now:
            self._peers.forget(tx, {each: now for each, heard in others.items() if heard < first})

    # Serving

    @contextmanager
    def serving(self, flush: Flush) -> Iterator[None]:
        """Listen as a server does, which must also `join` and often `answer_other_servers`."""
        self._engine.gaps.takes_heartbeats = True
        with self._guard:
            self._flushes.append(flush)
        self._engine.gaps.beacon.put_out()
        try:
            yield
        finally:
            with self._guard:
                self._flushes.remove(flush)
                if not self._flushes:
                    self._peers.leave()

    def join(self, tx: Transaction) -> None:
        with self._guard:
            if self._flushes:
                self._peers.join(tx)

    def answer_other_servers(self) -> None:
        """Hear out this server if their decisions wait for it, whether or not it schedules."""
        with self._engine.snapshot() as snapshot:
            has_joined, others = self._peers.has_joined(snapshot), self._peers.alive(snapshot)
        if not has_joined:
            with self._engine.operation() as tx:
                self.join(tx)
        elif self._peers.stopped:
            self.note_stopped_servers()
        elif others:
            self._hear_out_if_due()


class Peers:
    """Tells which other servers are alive, and keeps this one's row and lock."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._locks = engine, engine.database.server_locks()
        self._number = servers.new_number()
        """This process's own, for when it serves."""
        self.stopped: dict[int, datetime] = {}
        """When each server that still has a row was first seen to have stopped."""
        with suppress(StoreError), engine.snapshot() as snapshot:
            self.alive(snapshot)

    def alive(self, snapshot: Snapshot) -> dict[int, datetime]:
        """Say up to when each other live server has stored what it heard, and note the rest."""
        others, now = servers.heard_until(snapshot.link), self._engine.clock.now()
        others.pop(self._number, None)
        alive = self._locks.held(snapshot.link, others) if others else set()
        self.stopped = {each: self.stopped.get(each, now) for each in others.keys() - alive}
        return {each: others[each] if others[each] <= now + SKEW else EVER for each in alive}

    def has_joined(self, snapshot: Snapshot) -> bool:
        """Whether this server has a row, which it loses if the others take it for stopped."""
        return self._number in servers.heard_until(snapshot.link)

    def join(self, tx: Transaction) -> None:
        self._locks.hold(self._number)
        self.tell(tx, EVER)
        self.forget_stopped(tx)

    def tell(self, tx: Transaction, heard_until: datetime) -> None:
        servers.save_server(tx.link, self._number, heard_until)

    def leave(self) -> None:
        """Give up the lock. The row stays, and tells whoever looks that a server has stopped."""
        self._locks.drop(self._number)
        self.stopped = self.stopped | {self._number: self._engine.clock.now()}
        self._number = servers.new_number()

    def forget_stopped(self, tx: Transaction) -> None:
        self.alive(tx)
        self.forget(tx, self.stopped)

    def forget(self, tx: Transaction, stopped: Mapping[int, datetime]) -> None:
        """Replace servers' rows by a gap. Nobody knows since when their nodes have gone unheard."""
        if stopped:
            add_gaps(tx, [Gap(EVER, max(stopped.values()))], tx.now)
            servers.delete_servers(tx.link, stopped)
            for each in stopped:
                self._locks.drop(each)
