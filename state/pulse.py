"""Noticing that this process has not run: it was stopped, its machine slept or the clock jumped."""

import threading
import weakref
from collections.abc import Callable
from datetime import timedelta

from ..structs.clock import SystemClock

_BEAT = 0.2
"""Seconds between looks at the machine's clock."""
PAUSE = timedelta(seconds=0.5)
_MACHINE = SystemClock()


class Pulse:
    """Tells `on_pause` how long it has been since the last beat, if that is far too long."""

    def __init__(self, on_pause: Callable[[timedelta], None], on_beat: Callable[[], None]) -> None:
        self._on_pause, self._on_beat, self._last = on_pause, on_beat, _MACHINE.now()
        self._guard, self._stopped = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._last, arguments = _MACHINE.now(), (weakref.WeakMethod(self.beat), self._stopped)
            thread = threading.Thread(None, _beat, "steppe-pulse", arguments, daemon=True)
            thread.start()
            self._thread = thread

    def stop(self) -> None:
        self._stopped.set()

    def beat(self) -> None:
        """Look for a pause, and call `on_beat`. Its thread does this again and again."""
        self.feel()
        self._on_beat()

    def feel(self) -> None:
        """Look for a pause at once. After one, any thread may be the first to run."""
        if self._thread is None or self._stopped.is_set():
            return
        if not self._thread.is_alive():  # this is a forked child
            self._guard, self._stopped, self._thread = threading.Lock(), threading.Event(), None
            self.start()
        with self._guard:
            before, self._last = self._last, _MACHINE.now()
            if self._last - before > PAUSE:
                self._on_pause(self._last - before)


def _beat(beat: weakref.WeakMethod[Callable[[], None]], stopped: threading.Event) -> None:
    """Beat until stopped. The weak reference lets a cluster that nobody closed be collected."""
    while not stopped.wait(_BEAT) and (alive := beat()):
        alive()
        del alive
