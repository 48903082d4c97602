"""Makes this machine's processes match a node's work. It never calls the cluster."""

import logging
import math
import os
import selectors
import threading
import time
from collections.abc import Callable

from ..structs import Node
from ..structs.agents import Assignment, NodeWork
from .alloc_run import AllocRun
from .folder import AgentFolder
from .orders import order_for
from .outbox import Outbox
from .pool import SupervisorLink, SupervisorPool, abandon
from .supervisor import disk
from .supervisor.launch import CannotStart
from .supervisor.record import TaskAttempt, attempt_from, read_record
from .task_run import TaskRun

log = logging.getLogger("steppe.agent")
_MOST_FALSE_STARTS = 3
_GIVEN_UP = "stopped: the cluster has given it up"
_LONGEST_GOODBYE = 30
"""Seconds after which such work is killed whatever its `kill_timeout`, as starts wait for it."""
_RETRY = 1
"""Seconds between looks at a disk that has no room for a start."""


def uptime() -> float:
    """Return a steady time that also counts while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Runner:
    """The allocations of one node, and their supervisors. Hold the `lock` for all but `serve`."""

    def __init__(self, folder: AgentFolder, node: Node) -> None:
        self.lock, self.node, self._folder = threading.RLock(), node, folder
        self.outbox = Outbox(self.lock)
        self.runs: dict[str, AllocRun] = {}
        self.on_change: Callable[[str], None] = lambda _: None
        """Told the ID of each allocation whose tasks have started, ended or written output."""
        self.on_full_disk: Callable[[TaskAttempt | None], None] = lambda _: None
        """Told that the disk may be full, and whose folders are to blame if that is known."""
        self.is_closed = False
        self._selector, self._bell = selectors.DefaultSelector(), os.eventfd(0)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self.pool = SupervisorPool(folder, self._selector)
        self._strays = set(self.pool.adopt())
        """The busy supervisors of no run: just found again, or ending what was given up."""
        self._adopted: dict[str, str] = {}
        """The revisions of the work that ran before the cluster knew of it. That is left alone."""
        self._held_back = set[str]()
        self._alarms: dict[str, float] = {}
        self._next_alarm = self._heard_at = math.inf
        self._lease = 0.0
        """The `uptime` until which the cluster cannot have given up the node."""

    def known(self) -> dict[str, str]:
        """List the revisions that it has."""
        return {key: run.given.revision for key, run in self.runs.items()} | self._adopted

    def busy_folders(self) -> set[str]:
        """List the IDs of the allocations whose folders may still be needed."""
        return {*self.runs, *(each.attempt.alloc_id for each in self._strays if each.attempt)}

    # The cluster's word

    def apply(self, work: NodeWork, asked_at: float | None = None) -> None:
        """Take in a change of work. `asked_at` is the `uptime` of a heartbeat that preceded it."""
        self.node = work.node or self.node
        for alloc_id in work.gone:
            if not self._adopted.pop(alloc_id, None):
                self._give_up(alloc_id)
        self._adopted |= {e.alloc.id: e.revision for e in work.changed if e.alloc.adopted}
        changed = [self._assign(each) for each in work.changed if not each.alloc.adopted]
        if asked_at is not None:
            self._end_strays()
            self._lease, self._heard_at = asked_at + self._ttl, time.time() - (uptime() - asked_at)
            changed += [each for each in self.runs.values() if each.id in self._held_back]
            changed += [each for each in self.runs.values() if each.stops_when_cut_off]
        for run in changed:
            self._advance(run)

    @property
    def _ttl(self) -> float:
        return self.node.heartbeat_ttl.total_seconds() if self.node.heartbeat_ttl else math.inf

    def _assign(self, given: Assignment) -> AllocRun:
        if run := self.runs.get(given.alloc.id):
            run.update(given, time.time())
            self.outbox.put(run, again=given.alloc.client_status == "unknown")
        else:
            self.runs[given.alloc.id] = run = AllocRun(given, time.time())
            self._recover(run)
        return run

    def _recover(self, run: AllocRun) -> None:
        """Go on from where an earlier agent, if there was one, has left an allocation."""
        links = [each for each in self._strays if each.attempt and each.attempt.alloc_id == run.id]
        self._strays.difference_update(links)
        live = {each.attempt.key: each for each in links if each.attempt}
        record = read_record(self._folder.of(run.id))
        attempts = {each.key: each for each in record if each.task in run.tasks}
        attempts |= {key: link.attempt for key, link in live.items() if link.attempt}
        for key, attempt in attempts.items():
            if key in live:
                run.tasks[attempt.task].begin(attempt, live[key])
                if attempt.finished:
                    self.pool.release(live[key])
            else:
                ended = attempt if attempt.finished else abandon(self._folder, attempt)
                run.tasks[attempt.task].learn(ended)
        if not attempts and (doubt := self._doubt_about(run.given)):
            run.fail(doubt)

    def _doubt_about(self, given: Assignment) -> str:
        """Say why an allocation with no record may have been started all the same."""
        alloc = given.alloc
        if alloc.client_status == "running" or any(
            s.started_at for s in alloc.task_states.values()
        ):
            return f"lost: it was started, but {self._folder.path} has no record of it"
        if self._lease or self._folder.is_new or given.waits or not alloc.job.type.finishes:
            return ""
        is_old = alloc.create_time and alloc.create_time.timestamp() < time.time() - uptime()
        return "lost: the machine has restarted, and it may have begun before" if is_old else ""

    def _give_up(self, alloc_id: str) -> None:
        """Forget an allocation that holds no room, and end whatever is left of it."""
        for task in self.runs.pop(alloc_id).tasks.values():
            if task.link:
                self._strays.add(task.link)
                task.end(_GIVEN_UP, failed=True)
                task.link.send("hurry", _LONGEST_GOODBYE)
        self._alarms.pop(alloc_id, None)
        self._held_back.discard(alloc_id)
        self.outbox.forget(alloc_id)
        self.on_change(alloc_id)

    def _end_strays(self) -> None:
        for link in [*self._strays]:
            if link.attempt and link.attempt.finished:
                self._hear_end(link, link.attempt)
            else:
                link.send("stop", {"message": _GIVEN_UP, "failed": True})
                link.send("hurry", _LONGEST_GOODBYE)

    # Moving on

    def _advance(self, run: AllocRun) -> None:
        now = time.time()
        cut_off_at = run.cut_off_at(self._heard_at, self._ttl)
        self._held_back.discard(run.id)
        run.stop_what_must_end(now, cut_off_at)
        while (due := run.due(now)) and self._may_start(run, due):
            self._start(run, due[0])
            run.stop_what_must_end(now, cut_off_at)
        run.judge(now)
        retry_at = now + _RETRY if run.id in self._held_back else math.inf
        alarms = () if run.has_ended else (*run.alarms(), cut_off_at, retry_at)
        self._set_alarm(run.id, min((each for each in alarms if each > now), default=math.inf))
        self.outbox.put(run)
        self.on_change(run.id)

    def _may_start(self, run: AllocRun, due: list[TaskRun]) -> bool:
        """Whether anything may start. The room of what was given up counts as free already."""
        if self._strays or uptime() >= self._lease:
            obstacle = "its node to end the work that the cluster may have given up"
        elif disk.is_full(str(self._folder.allocs)):
            obstacle = "room on its node's disk"
            self.on_full_disk(None)
        else:
            return True
        self._held_back.add(run.id)
        for task in due:
            task.message = f"waiting for {obstacle}"
        return False

    def _start(self, run: AllocRun, task: TaskRun) -> None:
        number, folder = len(task.attempts), self._folder.of(run.id)
        try:
            if task.false_starts >= _MOST_FALSE_STARTS:
                raise CannotStart(f"no supervisor starts; see {self._folder.path}/supervisors.log")
            order = order_for(run.given, task.task, number, self.node, folder)
            link = self.pool.take()
        except Exception as error:  # whatever a job has in it, the other jobs must go on
            if not isinstance(error, CannotStart):
                log.exception('the task "%s" of allocation %s cannot start', task.task.name, run.id)
            task.end(f"cannot start: {error}", failed=True)
            return
        task.begin(TaskAttempt(run.id, order.task, number, link.name, time.time()), link)
        link.send("start", order)

    def _set_alarm(self, alloc_id: str, at: float) -> None:
        self._alarms.pop(alloc_id, None)
        if at < math.inf:
            self._alarms[alloc_id] = at
        if at < self._next_alarm:
            self._next_alarm = at
            os.eventfd_write(self._bell, 1)

    # The supervisors' word

    def serve(self) -> None:
        """Hear the supervisors and keep the alarms, until it is closed."""
        while not self.is_closed:
            wait = min(self._next_alarm - time.time(), 3600)
            events = self._selector.select(max(0, wait))
            with self.lock:
                for key, _ in () if self.is_closed else events:
                    self._hear(key.data) if key.data else os.eventfd_read(self._bell)
                if not self.is_closed and self._next_alarm <= time.time():
                    self._ring_alarms()

    def _ring_alarms(self) -> None:
        for alloc_id in [key for key, at in self._alarms.items() if at <= time.time()]:
            self._advance(self.runs[alloc_id])
        self._next_alarm = min(self._alarms.values(), default=math.inf)

    def _hear(self, link: SupervisorLink) -> None:
        if link.socket.fileno() < 0:
            return  # another thread has dismissed it meanwhile
        if (messages := link.receive()) is None:
            self._hear_death(link)
        for message in messages or ():
            if message[0] == "attempt":
                attempt = attempt_from(message[1])
                self._hear_end(link, attempt) if attempt.finished else self._learn(link, attempt)
            elif message[0] == "output" and link.attempt:
                self.on_change(link.attempt.alloc_id)

    def _hear_end(self, link: SupervisorLink, attempt: TaskAttempt) -> None:
        self.pool.release(link)
        if attempt.final:  # it may have filled the disk
            self.on_full_disk(attempt if attempt.filled_disk else None)
        self._learn(link, attempt)

    def _hear_death(self, link: SupervisorLink) -> None:
        log.warning("supervisor %s has died", link.name)
        ordered, attempt = link.attempt, self.pool.bury(link)
        if ordered and (attempt or link in self._strays):
            self._learn(link, attempt or ordered._replace(finished=time.time()))
        elif ordered:
            (run := self.runs[ordered.alloc_id]).tasks[ordered.task].take_back()
            self._advance(run)

    def _learn(self, link: SupervisorLink, attempt: TaskAttempt) -> None:
        if link not in self._strays:
            (run := self.runs[attempt.alloc_id]).tasks[attempt.task].learn(attempt)
            self._advance(run)
        elif attempt.finished:
            self._strays.remove(link)
            for alloc_id in [] if self._strays else [*self._held_back]:
                self._advance(self.runs[alloc_id])

    def stop(self) -> None:
        """Have `serve` return, and start nothing more."""
        self.is_closed = True
        self.outbox.close()
        os.eventfd_write(self._bell, 1)

    def close(self) -> None:
        """Hang up on the supervisors, once `serve` has returned."""
        self.pool.close()
        self._selector.close()
        os.close(self._bell)
