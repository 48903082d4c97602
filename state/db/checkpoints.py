"""Keeping SQLite's log small: copying it into the file, and starting it over.

SQLite's own checkpoints are off. They never wait, so readers that overlap keep the log growing,
and before SQLite 3.51.3 one that runs beside another connection's write can lose pages. Here a
checkpoint holds an `flock` on the log, and no writer goes ahead while it does.
"""

import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep

from ...structs import StoreError
from .link import Busy, Link

LOG_BYTES = 32 << 20
"""The same pages are written again and again, and a checkpoint copies each only once."""
_FIRST_WAIT, _LONGEST_WAIT, _PAUSE = 1, 30, 0.005
"""In seconds."""

Borrow = Callable[[], AbstractContextManager[Link]]


class Checkpoints:
    """Runs checkpoints on a thread, while the next plans are made. No commit needs one."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._thread: threading.Thread | None = None
        self._size_before = 0

    def admit_writer(self) -> None:
        """Raise Busy if a checkpoint is under way in any process. Call it with the write lock."""
        self._size_before = self._size()
        if self._size_before > LOG_BYTES:
            with self._locked(fcntl.LOCK_SH):
                pass

    def after_commit(self, borrow: Borrow) -> None:
        """Start one if the log is large. `borrow` gives a connection that waits for no lock."""
        if (size := self._size()) <= LOG_BYTES:
            return
        # One reader that never ends must not hold up every write, so only a doubling waits.
        waits = _doublings(size) > _doublings(self._size_before)
        patience = min(_FIRST_WAIT * 2 ** (_doublings(size) - 1), _LONGEST_WAIT) * waits
        thread = threading.Thread(None, self._run, "steppe-checkpoint", (borrow, patience))
        try:
            thread.start()
            self._thread = thread
        except RuntimeError:  # no thread is to be had
            self._run(borrow, patience)

    def wait(self) -> None:
        if thread := self._thread:
            thread.join()

    def _run(self, borrow: Borrow, patience: float) -> None:
        deadline = monotonic() + patience

        def keep_trying(step: Callable[[], object]) -> None:
            while monotonic() < deadline:
                with suppress(Busy):
                    step()
                    return
                sleep(_PAUSE)
            step()

        with suppress(StoreError), borrow() as link, ExitStack() as held:
            keep_trying(lambda: held.enter_context(self._locked(fcntl.LOCK_EX)))
            keep_trying(lambda: self._start_over(link))

    def _start_over(self, link: Link) -> None:
        link.sql("BEGIN IMMEDIATE")  # the last writer to be admitted has ended
        link.sql("ROLLBACK")
        if (size := self._size()) > LOG_BYTES:
            # Writing over a file is quicker than growing it, so one of the usual size is kept.
            mode = "TRUNCATE" if size > LOG_BYTES * 5 // 4 else "RESTART"
            ((busy, *_),) = link.sql(f"PRAGMA wal_checkpoint({mode})")
            if busy:
                raise Busy

    def _size(self) -> int:
        try:
            return self._log.stat().st_size
        except OSError:
            return 0

    @contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        """Hold an `flock` on the log. SQLite keeps no lock there, so closing it releases none."""
        with ExitStack() as stack:
            try:
                log = stack.enter_context(self._log.open("rb"))
                fcntl.flock(log, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy from None
            except OSError as error:
                raise StoreError(f"cannot lock {self._log}: {error.strerror}") from None
            stack.callback(fcntl.flock, log, fcntl.LOCK_UN)  # a forked child may share it
            yield


def _doublings(size: int) -> int:
    """Return 0 up to the limit, 1 up to twice that, 2 up to four times, and so on."""
    return (max(size - 1, 0) // LOG_BYTES).bit_length()
