"""One allocation on its node: which tasks start and stop when, its health, and its report."""

import math
from collections.abc import Iterator

from ..structs import Report
from ..structs.agents import Assignment
from ..structs.alloc import ClientStatus
from ..structs.policies import MigrateStrategy, UpdateStrategy
from .orders import memory_limit
from .task_run import TaskRun

_TIME_IS_UP = "stopped: its max_run_duration is up"


class AllocRun:
    """Decides for one allocation. Times are seconds since 1970."""

    def __init__(self, given: Assignment, now: float) -> None:
        alloc, group = given.alloc, given.alloc.task_group
        assert group is not None
        self.id, self.given, self._group = alloc.id, given, group
        is_batch = alloc.job.type.finishes
        self.tasks = {each.name: TaskRun(each, is_batch=is_batch) for each in group.tasks}
        self._watched_since = now
        self._healthy: bool | None = None

    def update(self, given: Assignment, now: float) -> None:
        """Take a new revision. Its processes stay, and another version is judged afresh."""
        old, alloc, group = self.given.alloc, given.alloc, given.alloc.task_group
        assert group is not None
        self.given, self._group = given, group
        if (old.job.version, old.deployment_id) != (alloc.job.version, alloc.deployment_id):
            self._watched_since, self._healthy = now, None
        for task in group.tasks:
            (run := self.tasks[task.name]).task = task
            if run.link:
                run.link.send("memory", memory_limit(alloc.resources.tasks[task.name]))

    @property
    def has_ended(self) -> bool:
        return all(each.is_dead for each in self.tasks.values())

    def fail(self, message: str) -> None:
        for each in self.tasks.values():
            each.end(message, failed=True)

    # Stopping

    def stop_what_must_end(self, now: float, cut_off_at: float) -> None:
        """Stop the leader first and sidecars last. `poststop` tasks follow, if any has run."""
        if now >= cut_off_at:
            self.fail("stopped: its node was out of contact for its stop_on_client_after")
        if reason := self._reason_to_end(now):
            ordinary = [each for each in self.tasks.values() if each.hook != "poststop"]
            turn = min((_turn_to_stop(each) for each in ordinary if each.link), default=0)
            has_run = any(each.attempts for each in ordinary)
            for each in ordinary if has_run else self.tasks.values():
                if not each.link or _turn_to_stop(each) == turn:
                    each.end(reason)

    def _reason_to_end(self, now: float) -> str:
        if self.given.alloc.desired_status != "run":
            return "stopped"
        for name, each in self.tasks.items():
            if each.failed or (each.task.leader and each.is_dead):
                return f'stopped, as the task "{name}" has {"failed" if each.failed else "ended"}'
        if now >= self._time_limit():
            return _TIME_IS_UP
        working = (e for e in self.tasks.values() if not e.is_sidecar and e.hook != "poststop")
        return "stopped, as the main tasks have ended" if all(e.is_dead for e in working) else ""

    def _time_limit(self) -> float:
        if not (limit := self._group.max_run_duration):
            return math.inf
        starts = (each.attempts[0].started for each in self.tasks.values() if each.attempts)
        return min(starts, default=math.inf) + limit.total_seconds()

    @property
    def stops_when_cut_off(self) -> bool:
        return self.cut_off_at(0, 0) < math.inf

    def cut_off_at(self, heard_at: float, ttl: float) -> float:
        """Say when it must stop by itself, if the cluster is not heard from again."""
        after = self._group.disconnect and self._group.disconnect.stop_on_client_after
        return heard_at + max(after.total_seconds(), ttl) if after else math.inf

    # Starting

    def due(self, now: float) -> list[TaskRun]:
        """List the tasks whose turn it is to start."""
        waiting = (e for e in self.tasks.values() if e.start_at is not None and e.start_at <= now)
        return [] if self.given.waits else [each for each in waiting if self._may_start(each)]

    def _may_start(self, task: TaskRun) -> bool:
        others = [each for each in self.tasks.values() if each is not task]
        if task.hook == "main":
            earlier = (each for each in others if each.hook == "prestart")
            return all(each.has_started if each.is_sidecar else each.is_dead for each in earlier)
        if task.hook == "poststart":
            return all(each.has_started for each in others if each.hook == "main")
        if task.hook == "poststop":
            return all(each.is_dead for each in others if each.hook != "poststop")
        return True

    # Health

    def judge(self, now: float) -> None:
        """Give a verdict, if one is wanted and its time has come."""
        if policy := self._health_policy():
            healthy_at, deadline = self._health_times(policy)
            if any(each.failed for each in self.tasks.values()):
                self._healthy = False
            elif now >= min(healthy_at, deadline):
                self._healthy = healthy_at <= deadline

    def _health_policy(self) -> UpdateStrategy | MigrateStrategy | None:
        alloc = self.given.alloc
        if alloc.job.type.finishes or alloc.terminal or self.given.waits:
            return None
        policy = self._group.update if alloc.deployment_id else self._group.migrate
        is_open = alloc.healthy is None and self._healthy is None
        return policy if is_open and policy and policy.health_check != "manual" else None

    def _health_times(self, policy: UpdateStrategy | MigrateStrategy) -> tuple[float, float]:
        """Say when it is healthy if all goes on running, and when it is too late for that."""
        lasting = (each for each in self.tasks.values() if not each.may_finish)
        since = max([self._watched_since, *(each.running_since or math.inf for each in lasting)])
        first = (each.attempts[0].started for each in self.tasks.values() if each.attempts)
        began = max(self._watched_since, min(first, default=math.inf))
        deadline = began + (policy.healthy_deadline.total_seconds() or math.inf)
        return since + policy.min_healthy_time.total_seconds(), deadline

    def alarms(self) -> Iterator[float]:
        """Yield the times at which it must be looked at, though nothing else happens."""
        yield self._time_limit()
        yield from (each.start_at for each in self.tasks.values() if each.start_at)
        if policy := self._health_policy():
            yield min(self._health_times(policy))

    def report(self) -> Report:
        """Say how it stands. It has ended, and frees its room, once its last process has gone."""
        tasks = self.tasks.values()
        if self.has_ended:
            failed = any(each.failed for each in tasks)
            status = ClientStatus.FAILED if failed else ClientStatus.COMPLETE
        else:
            status = (
                ClientStatus.RUNNING if any(e.attempts for e in tasks) else ClientStatus.PENDING
            )
        verdict = self._healthy if self.given.alloc.healthy is None else None
        states = {name: each.state() for name, each in self.tasks.items()}
        timed_out = self.has_ended and any(each.message.startswith(_TIME_IS_UP) for each in tasks)
        return Report(self.id, status, verdict, states, timed_out=timed_out)


def _turn_to_stop(task: TaskRun) -> int:
    return 0 if task.task.leader else 2 if task.is_sidecar else 1
