"""The server's threads: one schedules, one writes, one watches the store, one scales, some read.

The event loop itself never touches the store, so nothing that is slow there can hold it up.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from datetime import datetime
from time import monotonic
from typing import Any, TypeVar

from ..capacity import Provider
from ..control import Cluster
from ..control.hosting.leadership import Leadership
from ..control.hosting.scaling import Scaler
from ..control.hosting.writer import Writer
from ..control.watchers import heartbeats
from ..state.snapshot import Snapshot
from ..state.tables import listing
from ..state.tables.timers import first_overdue_deadline
from ..structs import StoreError
from .acceptor import Door
from .health import Health
from .metrics import Metrics
from .repeats import Repeats
from .spool import Spools
from .waiters import Waiters

T = TypeVar("T")
log = logging.getLogger("steppe")

_POLL = 0.1
"""Seconds between looks for timers that are due, and for what other processes wrote."""
_LONGEST_TURN = 1
"""Seconds after which scheduling looks at the clock again, so that a busy hour delays no timer."""
_LINGER, _GLANCE = 0.2, 0.01
"""The most seconds that scheduling waits for a burst of writes to end, and how often it looks."""
_TURNS_TO_ARRIVE = 12
"""Of the event loop, which take a request from a new connection to the writer's queue."""
_GARBAGE_POLL = 60
_AFTER_FAILURE = 1
_PATIENCE_AT_EXIT = 10


class Runtime:
    def __init__(self, cluster: Cluster, address: str, provider: Provider | None) -> None:
        self.cluster, self._engine = cluster, cluster._engine
        self.waiters, self.spools = Waiters(), Spools()
        self.door = Door(self.waiters)
        self.metrics = Metrics(self._engine, self.waiters)
        self._writer = Writer(self._engine, self.metrics.note_commit)
        self.health = Health(self._engine, self._writer)
        self._readers = ThreadPoolExecutor(8, "steppe-read")
        self._lone_reader = ThreadPoolExecutor(1, "steppe-list")
        self._workers = ThreadPoolExecutor(4, "steppe-work")
        self._stopping = threading.Event()
        self._listener, self._is_listening = cluster._listener, True
        self._scaler = None if provider is None else Scaler(cluster, provider, self._stopping)
        self._collect_at = float("-inf")
        self.index = cluster.index
        """The latest that waiters have been told of."""
        self.leadership = Leadership(self._engine.database, address, self._ask_for_grace)

    def _ask_for_grace(self) -> None:
        def grant() -> None:
            with self._engine.operation() as tx:
                self._listener.join(tx)
                heartbeats.grant_grace(tx)

        self._grace = self._writer.submit(grant)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter it on the event loop."""
        self._loop = asyncio.get_running_loop()
        tasks = {
            "write": self._writer.run,
            "schedule": lambda: self._repeat(self._as_leader(self._schedule)),
            "lease": lambda: self.leadership.keep(self._stopping),
            "watch": lambda: self._repeat(self._announce),
            "listen": lambda: self._repeat(self._answer_other_servers),
        }
        if self.leadership.servers is None:
            del tasks["lease"]
        if self._scaler:
            tasks["scale"] = lambda: self._repeat(self._as_leader(self._scale))
        threads = [threading.Thread(None, t, f"steppe-{n}", daemon=True) for n, t in tasks.items()]
        with Repeats().thinning(), self._listener.serving(self._flush):
            for thread in threads:
                thread.start()
            self.health.threads = threads
            try:
                yield
            finally:
                self._stop(threads)

    def stop_listening(self) -> None:
        """Answer whoever waits for a change, and take no further node for silent."""
        self._is_listening = False
        self.door.close()
        self.waiters.release_all()

    def _stop(self, threads: list[threading.Thread]) -> None:
        """One that still waits for another's lock has promised nothing, and ends with the store."""
        self._is_listening = False
        self._stopping.set()
        self._writer.stop()
        self._engine.wake_listeners()
        for pool in (self._readers, self._lone_reader, self._workers):
            pool.shutdown(wait=False, cancel_futures=True)
        deadline = monotonic() + _PATIENCE_AT_EXIT
        for thread in [*threads, *(self._scaler.threads if self._scaler else ())]:
            thread.join(max(0, deadline - monotonic()))

    def _repeat(self, step: Callable[[], None]) -> None:
        """After each commit of this process, and at each poll. A full disk is outlasted."""
        with self._engine.listening() as stirred:
            while not self._stopping.is_set():
                self.health.note_step(failed=(failed := not _try(step)))
                if failed:
                    self._stopping.wait(_AFTER_FAILURE)
                stirred.wait(_POLL)
                stirred.clear()

    def _as_leader(self, step: Callable[[], None]) -> Callable[[], None]:
        return lambda: step() if self.leadership.is_ours else None

    def _may_go_on(self) -> bool:
        return self.leadership.is_ours and not self._stopping.is_set()

    def _has_granted_grace(self) -> bool:
        """Until then nothing is scheduled, or every node that could not be heard would go down."""
        grace = self._grace
        if grace.done() and (error := grace.exception()):
            self._ask_for_grace()
            raise error
        return grace.done() and not grace.exception()

    def _schedule(self) -> None:
        if not self._has_granted_grace():
            return
        broker = self.cluster._broker
        self._let_burst_pass()
        if (due := broker.next_due()) and due <= (now := self._engine.clock.now()):
            self._hear_out_writers(now)
            started = monotonic()
            with self._writer.held_back() if self._writer.in_burst else nullcontext():
                count = broker.settle(
                    lambda: self._may_go_on() and monotonic() < started + _LONGEST_TURN, now
                )
            self.metrics.note_settle(count, monotonic() - started)
        if monotonic() >= self._collect_at and self._may_go_on():
            self._collect_at = monotonic() + _GARBAGE_POLL
            broker.collect_if_due()

    def _scale(self) -> None:
        """A machine's boot is timed by the stored gaps, so this process's are stored first."""
        if self._scaler and self._has_granted_grace():
            if self._engine.gaps.unstored(writing=False):
                self._flush()
            self._scaler.step()

    def _let_burst_pass(self) -> None:
        """One round of many evaluations costs far less than many of a few."""
        deadline = monotonic() + _LINGER
        while self._writer.in_burst and monotonic() < deadline and not self._stopping.wait(_GLANCE):
            pass

    def _hear_out_writers(self, now: datetime) -> None:
        """A verdict that came in time must count, however long it has queued."""
        with self._engine.snapshot() as snapshot:
            deadline = first_overdue_deadline(snapshot, now)
        if deadline:
            self._flush()

    def _answer_other_servers(self) -> None:
        if not self._stopping.wait(_POLL):
            self._listener.answer_other_servers()

    def _flush(self) -> bool:
        """Wait until every request that has arrived is written. False if the server is stopping."""
        if self._is_listening:
            last = asyncio.run_coroutine_threadsafe(self._write_after_all(), self._loop)
            while self._is_listening and not wait([last], _POLL).done:
                pass
        return self._is_listening

    async def _write_after_all(self) -> None:
        await self.door.admit_all()
        for _ in range(_TURNS_TO_ARRIVE):
            await asyncio.sleep(0)
        await self.write(lambda: None)

    def _announce(self) -> None:
        """Whoever starts to wait later reads the store first, and so misses nothing."""
        if not self.waiters and self._writer.in_burst:
            return
        with self._engine.snapshot() as snapshot:
            if snapshot.index != self.index:
                if self.waiters:
                    topics = listing.touched(snapshot, self.index)
                    self._loop.call_soon_threadsafe(self.waiters.announce, topics)
                self.index = snapshot.index

    async def read(self, reader: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        """Run it in a snapshot. Those that take much memory go `alone`, one after another."""

        def in_snapshot() -> T:
            with self._engine.snapshot() as snapshot:
                return reader(snapshot)

        pool = self._lone_reader if alone else self._readers
        return await self._loop.run_in_executor(pool, in_snapshot)

    async def work(self, worker: Callable[[], T]) -> T:
        return await self._loop.run_in_executor(self._workers, worker)

    async def write(self, act: Callable[[], Any]) -> tuple[Any, int]:
        return await asyncio.wrap_future(self._writer.submit(act))


def _try(step: Callable[[], None]) -> bool:
    """Take a thread's step, log its failure, and say whether it succeeded."""
    try:
        step()
    except StoreError as error:
        log.error("%s will try again: %s", threading.current_thread().name, error)
    except Exception:
        log.exception("%s failed, and will try again", threading.current_thread().name)
    else:
        return True
    return False
