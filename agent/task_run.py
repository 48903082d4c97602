"""One task of an allocation: its attempts so far, and whether it gets another."""

from datetime import UTC, datetime

from ..structs import Task, TaskState
from ..structs.errors import printable
from ..structs.policies import RestartPolicy
from .orders import kill_signal
from .pool import SupervisorLink
from .supervisor.record import TaskAttempt

_LONGEST = 1000
"""Characters of a message, which may quote a job's own text."""


class TaskRun:
    """A task as its agent sees it. All of that follows from its attempts, which are on record."""

    def __init__(self, task: Task, *, is_batch: bool) -> None:
        self.task, lifecycle = task, task.lifecycle
        self.hook = lifecycle.hook if lifecycle else "main"
        self.is_sidecar = bool(lifecycle and lifecycle.sidecar) and self.hook != "poststop"
        self.may_finish = not self.is_sidecar and (is_batch or self.hook != "main")
        self.attempts: list[TaskAttempt] = []
        self.link: SupervisorLink | None = None
        """Its supervisor, while it runs."""
        self.start_at: float | None = 0
        """The earliest time for its next attempt, or None if it gets none."""
        self.failed, self.message, self.has_started = False, "", False
        self.false_starts = 0
        """How many supervisors have died before they had begun an attempt."""
        self._is_stopping = False

    @property
    def is_dead(self) -> bool:
        return self.link is None and self.start_at is None

    @property
    def running_since(self) -> float | None:
        return self.attempts[-1].started if self.link else None

    def begin(self, attempt: TaskAttempt, link: SupervisorLink) -> None:
        link.attempt = attempt
        self.link, self.start_at, self.message = link, None, ""
        self.learn(attempt)

    def learn(self, attempt: TaskAttempt) -> None:
        """Take note of an attempt's latest state."""
        self.attempts[attempt.number :] = [attempt]
        self.has_started |= bool(attempt.pid)
        if attempt.finished is None:
            return
        self.link, self.message = None, attempt.message
        is_done = attempt.stopped or (attempt.code == 0 and self.may_finish)
        self.failed, self.start_at = attempt.failed or not is_done, None
        if self.failed and not (attempt.final or attempt.stopped or self._is_stopping):
            self.start_at = _restart_time(self.task.restart, self.attempts, attempt.finished)
            self.failed = self.start_at is None
            self.message += "" if self.failed else "; it will be restarted"

    def take_back(self) -> None:
        """Forget an attempt that was never begun."""
        self.attempts.pop()
        self.link, self.start_at, self.false_starts = None, 0, self.false_starts + 1

    def end(self, message: str, *, failed: bool = False) -> None:
        """Have its processes stopped, and start it no more."""
        if self.link and not self._is_stopping:
            terms = {"number": kill_signal(self.task), "message": message, "failed": failed}
            self.link.send("stop", terms | {"timeout": self.task.kill_timeout.total_seconds()})
            self._is_stopping = True
        elif self.start_at is not None:
            self.start_at, self.failed, self.message = None, failed, message

    def state(self) -> TaskState:
        last, is_dead = self.attempts[-1] if self.attempts else None, self.is_dead
        restarts = f"restarted {last.number}x" if last and last.number else ""
        return TaskState(
            state="running" if self.link else "dead" if is_dead else "pending",
            failed=self.failed,
            started_at=_time(last.started) if last and (self.link or self.has_started) else None,
            finished_at=_time(last.finished) if last and is_dead and last.finished else None,
            exit_code=last.code if last else None,
            message="; ".join(filter(None, (printable(self.message[:_LONGEST]), restarts))),
        )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _restart_time(
    policy: RestartPolicy | None, tried: list[TaskAttempt], end: float
) -> float | None:
    """Say when a task that has just failed starts again, if it does."""
    if policy is None:
        return None
    interval, soonest = policy.interval.total_seconds(), end + policy.delay.total_seconds()
    counted = tried[max(1, len(tried) - policy.attempts) :]
    if sum(each.started > end - interval for each in counted) < policy.attempts:
        return soonest
    if policy.mode == "delay":
        return max(soonest, (counted or tried[-1:])[0].started + interval)
    return None
