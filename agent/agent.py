"""`Agent`: the threads that talk to the cluster, around a `Runner` that does not."""

from __future__ import annotations

import logging
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self, TypeVar

from ..devices import discover
from ..structs import (
    Conflict,
    Node,
    NotFound,
    PermissionDenied,
    Report,
    SteppeError,
    StoreError,
    TimedOut,
)
from ..structs.agents import NodeWork, require_token
from ..structs.frozen import EMPTY
from ..structs.node import derived_id
from .folder import AgentFolder
from .janitor import Janitor
from .logs import LogReader
from .node import Entry, Machine, is_registered_as
from .runner import Runner, uptime
from .supervisor.record import TaskAttempt

if TYPE_CHECKING:
    from ..client import Client
    from ..control import Cluster

T = TypeVar("T")
log = logging.getLogger("steppe.agent")
_LONGEST_BEAT = 10
_ROUND = 60
"""Seconds between scans of the cards, and between looks for what can be cleared away."""
_WHILE_IN_TROUBLE = 2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2
_PATIENCE_AT_EXIT = 1


class _Stopping(Exception):
    """Ends a thread that was waiting for the cluster."""


class Agent:
    """Registers this machine as a node, and runs its work. Making one locks its `folder`.

    `node` is an entry of a node file, whose fields override what is discovered; `scan` lists the
    cards, as `discover` does. An ended allocation's folder is deleted after `keep`.
    """

    def __init__(
        self,
        cluster: Client | Cluster,
        folder: str | os.PathLike[str],
        *,
        node: Entry = EMPTY,
        any_user: bool = False,
        keep: timedelta = timedelta(days=3),
        scan: Callable[..., Entry] = discover,
    ) -> None:
        if sys.platform != "linux":
            raise SteppeError("the agent needs Linux")
        self._cluster, self._folder = cluster, AgentFolder(folder)
        try:
            self._machine = Machine(self._folder, node, scan, any_user=any_user)
            self._runner = runner = Runner(self._folder, self._machine.node)
        except BaseException:
            self._folder.close()
            raise
        self._logs = LogReader(self._folder, runner)
        self._janitor = Janitor(self._folder, keep.total_seconds(), self._busy_folders)
        runner.on_change, runner.on_full_disk = self._logs.stir, self._make_room
        self._stopping, self._chores = threading.Event(), threading.Event()
        self._stop_asked = SimpleQueue[None]()
        """Unlike an event, a signal's handler may use it."""
        self._knows_work = False
        self._trouble, self._error = "", list[BaseException]()

    @property
    def node(self) -> Node:
        """Its node, as it last saw that."""
        return self._runner.node

    def run(self) -> None:
        """Work until `stop` is called, once. Raises what ends it sooner, such as a wrong token."""
        supervising, _ = self._thread(self._runner.serve), self._thread(self._follow_work)
        others = [*map(self._thread, (self._send_reports, self._send_output, self._do_chores))]
        with closing(self._folder), closing(self._runner):
            try:
                self._stop_asked.get()
            finally:
                self._stopping.set()
                with self._runner.lock:
                    self._runner.stop()
                self._logs.close()
                self._chores.set()
                supervising.join()
                for each in others:
                    each.join(_PATIENCE_AT_EXIT)
        if self._error:
            raise self._error[0]

    def stop(self) -> None:
        """Have `run` return. Tasks go on, and the next agent on the folder takes them over."""
        self._stop_asked.put(None)

    @contextmanager
    def running(self, on_end: Callable[[], object] = lambda: None) -> Iterator[Self]:
        """`run` on a thread, for the length of a block. `on_end` is called once it has ended."""

        def run() -> None:
            with suppress(BaseException):  # it is raised at the end of the block
                self.run()
            on_end()

        thread = threading.Thread(None, run, "steppe-agent")
        thread.start()
        try:
            yield self
        finally:
            self.stop()
            thread.join()
        if self._error:
            raise self._error[0]

    def _thread(self, loop: Callable[[], None]) -> threading.Thread:
        """Start a loop. If it fails the agent stops, as its tasks are safer with a fresh one."""

        def guarded() -> None:
            try:
                loop()
            except BaseException as error:
                if not self._stopping.is_set():
                    self._error.append(error)
                    self.stop()

        name = "steppe-agent-" + loop.__name__.strip("_")
        (thread := threading.Thread(None, guarded, name, daemon=True)).start()
        return thread

    def _persist(self, call: Callable[[], T], *also: type[SteppeError]) -> T:
        """Make a call again and again until the cluster takes it. Each trouble is logged once."""
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            try:
                result = call()
            except (StoreError, *also) as error:
                if str(error) != self._trouble and not self._stopping.is_set():
                    log.warning("%s; the agent keeps trying", error)
                self._trouble = str(error)
                self._stopping.wait(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                if self._trouble and pause > _FIRST_PAUSE:
                    self._trouble = ""
                    log.info("the agent is in contact again")
                return result
        raise _Stopping

    # Work

    def _follow_work(self) -> None:
        while True:
            self._persist(self._register)
            with suppress(NotFound):  # its node has been purged
                while True:
                    self._persist(self._beat_and_listen)

    def _register(self) -> None:
        require_token(self._cluster.whoami())
        stored, own = None, self._machine.node
        with suppress(NotFound, PermissionDenied):  # a new token may look once it has registered
            stored = self._cluster.node(own.name if own.id == derived_id(own.name) else own.id)
        if stored and stored.status not in ("down", "disconnected"):
            self._machine.require_unclaimed(stored)
        node = self._update_node(stored)
        log.info('the agent serves the node "%s", in %s', node.name, self._folder.path)
        with self._runner.lock:
            self._runner.node = node

    def _update_node(self, stored: Node | None) -> Node:
        wanted = self._machine.describe(stored)
        if stored and is_registered_as(stored, wanted):
            return stored
        try:
            return self._cluster.register_nodes([wanted])[0]
        except Conflict as error:
            if not (stored and (self._knows_work or self._machine.has_claimed(stored))):
                raise
            log.warning("the node stays as it was registered: %s", error)
            return stored

    def _beat_and_listen(self) -> None:
        """Send a heartbeat, and follow the node's work until the next is due."""
        asked_at, ttl = uptime(), self.node.heartbeat_ttl
        self._take(self._cluster.check_in(*self._knowledge()), asked_at)
        due = asked_at + min(_LONGEST_BEAT, ttl.total_seconds() / 3 if ttl else _LONGEST_BEAT)
        serial = 0  # the server may be another by now, and readers that still wait are renewed
        with suppress(TimedOut):
            while (left := due - uptime()) > 0:
                work = self._cluster.node_work(*self._knowledge(), serial, timeout=left)
                self._take(work)
                serial = work.log_serial

    def _knowledge(self) -> tuple[str, dict[str, str], int]:
        with self._runner.lock:
            return self.node.id, self._runner.known(), self.node.modify_index

    def _take(self, work: NodeWork, asked_at: float | None = None) -> None:
        if work.node:
            self._machine.require_unclaimed(work.node)
        with self._runner.lock:
            if self._stopping.is_set():
                raise _Stopping
            self._runner.apply(work, asked_at)
        for request in work.log_requests:
            self._logs.ask(request)
        if not self._knows_work or (work.node and not self._machine.has_claimed(work.node)):
            self._knows_work = True
            self._chores.set()

    # Reports and output

    def _send_reports(self) -> None:
        while True:
            with self._runner.lock:
                if not (reports := self._runner.outbox.take()):
                    return
            # A node that was taken for down may report once its next heartbeat has come.
            self._persist(partial(self._report, reports), Conflict)

    def _report(self, reports: Sequence[Report]) -> None:
        while reports:
            try:
                self._cluster.report(reports, refill=True)
                return
            except NotFound as error:
                if (rest := [each for each in reports if each.alloc_id != error.key]) == reports:
                    return
                reports = rest

    def _send_output(self) -> None:
        while answers := self._logs.take():
            with suppress(StoreError, NotFound):  # whoever still waits will ask again
                self._cluster.answer_logs(self.node.id, answers)

    # Chores

    def _do_chores(self) -> None:
        """Once the node's work is known, tidy up in rounds, and sooner if something asks for it."""
        self._chores.wait()
        scan_at = uptime() + _ROUND
        while not self._stopping.is_set():
            self._chores.clear()
            try:
                self._janitor.sweep()
            except OSError as error:
                log.warning("old folders cannot be deleted now: %s", error)
            is_news = (trouble := self._machine.look()) != self.node.trouble
            if is_news or uptime() >= scan_at or not self._machine.has_claimed(self.node):
                scan_at = uptime() + _ROUND
                self._rescan()
            with self._runner.lock:
                self._runner.pool.dismiss_idle(_ROUND)
            self._chores.wait(_WHILE_IN_TROUBLE if trouble else max(0, scan_at - uptime()))

    def _rescan(self) -> None:
        with suppress(StoreError, NotFound):
            self._machine.require_unclaimed(stored := self._cluster.node(self.node.id))
            self._update_node(stored)

    def _busy_folders(self) -> set[str]:
        with self._runner.lock:
            return self._runner.busy_folders()

    def _make_room(self, hog: TaskAttempt | None) -> None:
        self._janitor.hogs += filter(None, [hog])
        self._chores.set()
