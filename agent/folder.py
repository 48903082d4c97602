"""An agent's folder: who may use it, and where things are in it."""

import fcntl
import os
import stat
import uuid
from pathlib import Path

from ..structs import Conflict, SteppeError
from .supervisor.launch import SHARED
from .supervisor.output import LOGS
from .supervisor.record import RECORD

_TAKEN = (".", "..", LOGS, RECORD, SHARED)


class AgentFolder:
    """The folder of one agent at a time. It is locked until `close`, or this process's end."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        for each in (*reversed(self.path.parents), self.path):
            _make(each, 0o755)
            _require_safe(each, is_own=each == self.path)
        self.allocs, self.sockets = self.path / "allocs", self.path / "supervisors"
        self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise Conflict(f"another agent is using {self.path}; give each its own --dir") from None
        _make(self.allocs, 0o711 if os.geteuid() == 0 else 0o700)
        _make(self.sockets, 0o700)
        self.is_new = not os.fstat(self._lock).st_size
        if self.is_new:
            os.write(self._lock, str(uuid.uuid4()).encode())
            os.fsync(self._lock)
        self.id = os.pread(self._lock, 64, 0).decode()
        """It tells this folder's agent from any other that has the same node's name."""

    def of(self, alloc_id: str) -> str:
        """Return an allocation's folder."""
        return f"{self.allocs}/{alloc_id}"

    def close(self) -> None:
        os.close(self._lock)


def home_of(task: str) -> str:
    """Name a task's folder within its allocation's."""
    return f"_{task}" if task.lstrip("_") in _TAKEN else task


def _make(path: Path, mode: int) -> None:
    if not path.is_dir():
        path.mkdir(mode, exist_ok=True)
        path.chmod(mode)  # whatever the umask


def _require_safe(path: Path, *, is_own: bool) -> None:
    """Refuse a folder in which another account could put its own in place of the agent's."""
    status, account = path.lstat(), os.geteuid()
    is_open = status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if account == 0 else 0))
    if is_own:
        is_safe = status.st_uid == account and not is_open
    else:
        is_sticky = status.st_mode & stat.S_ISVTX
        is_safe = account != 0 or (status.st_uid == 0 and (is_sticky or not is_open))
    if not is_safe:
        raise SteppeError(f"another account can change {path}; give the agent another --dir")
