"""Keeping a fault that repeats from filling the log."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_LOGGERS = ("steppe", "uvicorn.error")
_MOST_FAULTS = 1000
_FORGOTTEN_AFTER = 3600
"""Seconds without it, after which a fault is a new one."""


class Repeats(logging.Filter):
    """Passes a server's warning or error the 1st time, the 10th, the 100th and so on."""

    def __init__(self) -> None:
        super().__init__()
        self._loop_thread, self._guard = threading.get_ident(), threading.RLock()
        self._seen: dict[int, tuple[int, float]] = {}
        """By the fault's hash, how often and when last. The latest is at the end."""

    @contextmanager
    def thinning(self) -> Iterator[None]:
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self)
        try:
            yield
        finally:
            for name in _LOGGERS:
                logging.getLogger(name).removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        is_ours = record.thread == self._loop_thread or "steppe-" in (record.threadName or "")
        if record.levelno < logging.WARNING or not is_ours:
            return True
        # With a traceback, the same fault may name another request or evaluation each time.
        error = record.exc_info and record.exc_info[1]
        count = self._count(hash((str(record.msg), repr(error)) if error else record.getMessage()))
        if count > 1 and str(count).rstrip("0") == "1":
            record.msg = f"{record.msg} (this has happened {count:,} times)"
        return str(count).rstrip("0") == "1"

    def _count(self, fault: int) -> int:
        with self._guard:
            count, last = self._seen.pop(fault, (0, 0.0))
            count = count + 1 if monotonic() < last + _FORGOTTEN_AFTER else 1
            self._seen[fault] = count, monotonic()
            if len(self._seen) > _MOST_FAULTS:
                del self._seen[next(iter(self._seen))]
        return count
