"""Copying SQLite's log into its file on a thread, so that the next plans are made meanwhile."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ..structs import StoreError


class Checkpoints:
    """A commit is durable without one, and a later one does whatever an earlier one left."""

    def __init__(self, copy: Callable[[], object]) -> None:
        self._copy = copy
        self._thread: threading.Thread | None = None

    def begin(self) -> None:
        thread = threading.Thread(target=self._run, name="steppe-checkpoint")
        with suppress(RuntimeError):  # no thread is to be had
            thread.start()
            self._thread = thread

    def _run(self) -> None:
        with suppress(StoreError):
            self._copy()

    def wait(self) -> None:
        if thread := self._thread:
            thread.join()
