"""A hosted cluster's threads: they write, schedule, keep the lease, watch the log and scale.

On PostgreSQL one server schedules at a time; on a file each does.
"""

import logging
import math
import os
import socket
import threading
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import partial
from time import monotonic

import attrs

from ...capacity import Provider
from ...state.db.database import Database, Servers
from ...state.due import is_anything_due
from ...state.log import entries
from ...state.tables.timers import first_overdue_deadline
from ...state.tables.tokens import has_had_tokens
from ...state.topics import CommitNews, Topic, touched
from ...structs import Commit, StoreError
from ...structs.access import ANONYMOUS, acting
from ..autoscaling.autoscaler import Autoscaler
from ..broker.broker import Broker
from ..log_relay import LogRelay
from ..watchers import heartbeats
from .front_ends import FrontEnd
from .scaling import CapacityLoop
from .writer import Writer

log = logging.getLogger("steppe")
_POLL = 0.1
"""Seconds between looks for timers that are due, and for what other processes wrote."""
_LONGEST_TURN = 1
"""Seconds after which scheduling looks at the clock again, so that a busy hour delays no timer."""
_GARBAGE_POLL = 60
_AFTER_FAILURE = 1
_RENEWAL = 1
_PATIENCE_AT_EXIT = 10


@attrs.define
class HostCounts:
    """How much a host has scheduled, and for how long."""

    evaluations: int = 0
    seconds: float = 0


class ClusterHost:
    """Does a cluster's work as it falls due, for as long as it is `running`."""

    def __init__(
        self,
        broker: Broker,
        autoscaler: Autoscaler,
        relay: LogRelay,
        front_end: FrontEnd,
        address: str | None,
        provider: Provider | None,
        writer: Writer | None = None,
    ) -> None:
        """Without a `writer` that runs already, it runs one of its own."""
        self._owns_writer, self._relay = writer is None, relay
        self._engine, self._broker, self._front_end = autoscaler.engine, broker, front_end
        self._stopping, self._collect_at = threading.Event(), float("-inf")
        self._has_commits, self._is_behind = threading.Event(), threading.Event()
        """They wake the threads that schedule, and that read the log."""
        self._telling = threading.Lock()
        self._capacity = None
        if provider is not None:
            self._capacity = CapacityLoop(autoscaler, provider, self._stopping)
        self.awaited = threading.Event()
        """The front end keeps it set while any request waits for a change."""
        self.counts = HostCounts()
        self.writer = writer or Writer(self._engine)
        self.threads: list[threading.Thread] = []
        self.failing: dict[str, float] = {}
        """Since when each thread has failed at every try, by its name."""
        with self._engine.snapshot() as snapshot:
            self.index = snapshot.index
            """The latest that the front end has been told of."""
            self.has_had_tokens = has_had_tokens(snapshot)
            """As of the last look at the log."""
            self._has_rules = broker.guard.may_schedule(snapshot)
        self.leadership = Leadership(
            self._engine.database, address, self._ask_for_grace, lambda: self._has_rules
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the threads for the length of a block."""
        tasks = {
            "schedule": lambda: self._repeat(self._schedule, self._has_commits),
            "watch": lambda: self._repeat(self._announce, self._is_behind),
            "listen": lambda: self._repeat(self._answer_other_servers),
        }
        if self._owns_writer:
            tasks["write"] = self.writer.run
        if self.leadership.servers is not None:
            tasks["lease"] = lambda: self.leadership.keep(self._stopping)
        if self._capacity:
            tasks["scale"] = lambda: self._repeat(self._scale)
        threads = [threading.Thread(None, t, f"steppe-{n}", daemon=True) for n, t in tasks.items()]
        with (
            self._broker.listener.serving(self._front_end.flush),
            self._relay.announcing(self._front_end.announce),
            self._engine.hearing(self._hear),
        ):
            for thread in threads:
                thread.start()
            self.threads = threads
            self._broker.awaited_threads.append(self._front_end.thread)
            self._broker.refilling = self._refilling
            try:
                yield
            finally:
                self._broker.refilling = nullcontext
                self._broker.awaited_threads.remove(self._front_end.thread)
                self._stop()

    def require_usable(self) -> None:
        """Raise StoreError, with the cause, if the store cannot be used. It waits for no writer."""
        self._engine.require_usable()

    def read_log(
        self, since: int, skip: int, kinds: Collection[str], *, limit: int, size: int
    ) -> Generator[tuple[Commit, int], None, None]:
        """Yield up to `limit` commits after an index, in slices of `size` events.

        With each comes where the next slice of its commit starts, or 0. That may be given as `skip`
        to go on in the commit after `since`. An index that is too old stands for the oldest.
        """
        with self._engine.snapshot() as snapshot:
            start = min(max(since, snapshot.trimmed_index), snapshot.index)
            for entry in entries(snapshot, start, kinds, limit):
                for at in range(skip if entry.index == since + 1 else 0, entry.size, size):
                    yield entry.commit(at, end := at + size), end if end < entry.size else 0

    def _stop(self) -> None:
        """End the threads. One that waits for a lock has promised nothing, and is left behind."""
        self._stopping.set()
        if self._owns_writer:
            self.writer.stop()
        self._engine.wake_listeners()
        deadline = monotonic() + _PATIENCE_AT_EXIT
        for thread in [*self.threads, *(self._capacity.threads if self._capacity else ())]:
            thread.join(max(0, deadline - monotonic()))

    def _repeat(self, step: Callable[[], None], stirred: threading.Event | None = None) -> None:
        """Take a step at each poll, and when `stirred`, or else after each commit of this process.

        It outlasts failures.
        """
        name = threading.current_thread().name
        waking = nullcontext(stirred) if stirred else self._engine.listening()
        with waking as stirred, acting(ANONYMOUS):
            while not (self._stopping.is_set() or self._engine.closed):
                if _try(step, name):
                    self.failing.pop(name, None)
                else:
                    self.failing.setdefault(name, monotonic())
                    self._stopping.wait(_AFTER_FAILURE)
                stirred.wait(_POLL)
                stirred.clear()

    def _ask_for_grace(self) -> None:
        def grant() -> None:
            with self._engine.operation() as tx:
                self._broker.listener.join(tx)
                heartbeats.grant_grace(tx)
                self._broker.guard.remember(tx)

        self._grace = self.writer.submit(grant, Future())

    def _may_begin(self) -> bool:
        """Whether this server leads and has granted grace, without which nodes would go down."""
        if not (self.leadership.is_ours and (grace := self._grace).done()):
            return False
        if error := grace.exception():
            self._ask_for_grace()
            raise error
        return True

    def _may_go_on(self) -> bool:
        return self.leadership.is_ours and not self._stopping.is_set()

    def _may_run_cycle(self, end_of_turn: float) -> bool:
        self.writer.precedence.after_cycle()
        if monotonic() >= end_of_turn:
            return False
        self.writer.precedence.before_cycle()
        return self._may_go_on()

    def _schedule(self) -> None:
        if not self._may_begin():
            return
        with self._engine.snapshot() as snapshot:
            due, now = self._broker.next_due_in(snapshot), self._engine.clock.now()
            deadline = (is_due := due and due <= now) and first_overdue_deadline(snapshot, now)
        if deadline:  # a verdict that came in time must count, however long it has queued
            self._front_end.flush()
        if is_due:
            started = monotonic()
            self.counts.evaluations += self._broker.settle(
                partial(self._may_run_cycle, started + _LONGEST_TURN),
                now,
                before_plan=self.writer.precedence.before_plan,
            )
            self.writer.precedence.after_cycle()
            self.counts.seconds += monotonic() - started
        if monotonic() >= self._collect_at and self._may_go_on():
            self._collect_at = monotonic() + _GARBAGE_POLL
            self._broker.collect_if_due()

    @contextmanager
    def _refilling(self) -> Iterator[None]:
        """Follow a block's writes with one cycle in their transaction, unless other work was due.

        That might be large, and would hold up every write.
        """
        with self._engine.transaction() as tx:
            now = self._engine.clock.now()
            is_idle = self._has_rules and self._may_go_on() and not is_anything_due(tx, now)
            yield
            if is_idle and not self._broker.note_if_idle(tx):
                self._add_cycle(now)
                self._broker.note_if_idle(tx)

    def _add_cycle(self, now: datetime) -> None:
        """Run a cycle in the open transaction. One that fails is left to the scheduling thread."""
        started, once = monotonic(), partial(next, iter([True]), False)
        try:
            with self._engine.attempt():
                self.counts.evaluations += self._broker.settle(once, now, collect=False)
        except StoreError:
            raise
        except Exception as error:
            log.info("a cycle in a report's commit was rolled back", exc_info=error)
        self.counts.seconds += monotonic() - started

    def _scale(self) -> None:
        if self._capacity and self._has_rules and self._may_begin():
            if self._engine.gaps.unstored(writing=False):  # a boot is timed by the stored gaps
                self._front_end.flush()
            self._capacity.step()

    def _answer_other_servers(self) -> None:
        if not self._stopping.wait(_POLL):
            self._broker.listener.answer_other_servers()
            with self._engine.snapshot() as snapshot:
                self._has_rules = self._broker.guard.may_schedule(snapshot)

    def _hear(self, news: CommitNews | None) -> None:
        """Pass on a commit of this process from its own thread, unless the log must be read."""
        if not (news and news.last_index == self._broker.idle_index):
            self._has_commits.set()
        if news and news.since <= self.index:
            self._tell(news.last_index, lambda: news.topics)
        else:
            self._is_behind.set()

    def _announce(self) -> None:
        """Tell of what the log has that `_hear` has not passed on, such as others' commits."""
        since = self.index
        with self._engine.snapshot() as snapshot:
            self._tell(snapshot.index, partial(touched, snapshot, since))
            self.has_had_tokens = has_had_tokens(snapshot)

    def _tell(self, index: int, topics: Callable[[], Collection[Topic]]) -> None:
        """Tell of the changes up to an index. Whoever waits later reads the store first."""
        if index > self.index and self.awaited.is_set():
            self._front_end.announce(topics())
        with self._telling:
            self.index = max(self.index, index)


def _try(step: Callable[[], None], thread: str) -> bool:
    """Take a thread's step, log its failure, and say whether it succeeded."""
    try:
        step()
    except StoreError as error:
        log.error("%s will try again: %s", thread, error)
    except Exception:
        log.exception("%s failed, and will try again", thread)
    else:
        return True
    return False


class Leadership:
    """Takes and keeps the lease while it `is_fit`, and calls `on_taking` before each spell."""

    def __init__(
        self,
        database: Database,
        address: str | None,
        on_taking: Callable[[], object],
        is_fit: Callable[[], bool],
    ) -> None:
        self._level = logging.WARNING if address else logging.INFO  # only a server has an address
        address = address or f"process {os.getpid()} on {socket.gethostname()}"
        self._lease, self._on_taking, self._until = database.lease(address), on_taking, 0.0
        self._is_fit = is_fit
        if self._lease:
            self._renew()
        else:
            on_taking()
            self._until = math.inf

    @property
    def is_ours(self) -> bool:
        return monotonic() < self._until

    @property
    def servers(self) -> Servers | None:
        return self._lease.servers if self._lease else None

    def keep(self, stopping: threading.Event) -> None:
        """Renew the lease until stopped. It waits for no writer, which could cost the lease."""
        if self._lease:
            while not stopping.wait(_RENEWAL):
                self._renew()
            self._lease.close()

    def _renew(self) -> None:
        assert self._lease is not None
        try:
            until = self._lease.renew(wanted=self._is_fit())
        except StoreError as error:
            log.warning("%s%s", "this server has lost the lease: " * bool(self._until), error)
            until = 0.0
        if until and not self.is_ours:
            log.log(self._level, "this server has taken the lease, and now schedules")
            self._on_taking()
        self._until = until
