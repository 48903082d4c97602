"""Pausing Python's cycle collector for the length of a write, or of some rounds of scheduling."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large plan is many objects that all stay alive, and scanning them takes a sixth of it.

    Only a caller who found it on turns it off, and then always on again. So no order of threads
    leaves it off, and pauses that overlap do not keep it off.
    """
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _after_fork() -> None:
    """The thread that would end a pause may not be in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_after_fork)
