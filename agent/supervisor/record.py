"""An allocation's record of its tasks' starts and ends. Only the agent's account can write it."""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

RECORD = "record"


class TaskAttempt(NamedTuple):
    """One start of a task. It is recorded before it is made, so it is never made twice."""

    alloc_id: str
    task: str
    number: int
    supervisor: str
    started: float
    pid: int = 0
    """That of its first process, or 0 if there has been none."""
    boot: str = ""
    tick: int = 0
    """A time at which that process had the ID, in clock ticks since that boot."""
    finished: float | None = None
    code: int | None = None
    message: str = ""
    stopped: bool = False
    """Whether it was told to end."""
    failed: bool = False
    """Whether it has failed whatever its code."""
    final: bool = False
    """Whether another attempt would be in vain."""
    filled_disk: bool = False
    """Whether it was killed for a full disk, and its folders exceed its `ephemeral_disk`."""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.alloc_id, self.task, self.number


def attempt_from(fields: dict[str, Any]) -> TaskAttempt:
    """Read an attempt that any version has written."""
    return TaskAttempt(**{name: fields[name] for name in TaskAttempt._fields if name in fields})


def open_record(folder: str) -> int:
    """Open an allocation's record for `note`."""
    return os.open(f"{folder}/{RECORD}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def note(record: int, attempt: TaskAttempt) -> None:
    """Add an attempt's present state. It starts its own line, in case the last was cut short."""
    line = b"\n" + json.dumps(attempt._asdict()).encode()
    while line:
        line = line[os.write(record, line) :]


def read_record(folder: str) -> list[TaskAttempt]:
    """List an allocation's attempts, oldest first, each in its latest state."""
    latest = {}
    with suppress(FileNotFoundError), open(f"{folder}/{RECORD}", "rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                attempt = attempt_from(json.loads(line))
                latest[attempt.key] = attempt
    return [*latest.values()]
