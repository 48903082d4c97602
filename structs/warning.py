"""Warnings of input that is taken but has no effect.

They go to the `steppe` logger, unless a caller collects them to show them in its own way.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .errors import Fault, printable


class Notice(NamedTuple):
    """One warning: what it is about, such as `job "web"`, and where in that."""

    subject: str
    fault: Fault

    def __str__(self) -> str:
        return printable(f"{self.subject}: {self.fault}")


_collected: ContextVar[list[Notice] | None] = ContextVar("warnings", default=None)


def warn(subject: str, faults: Iterable[Fault]) -> None:
    """Give a warning for each of these."""
    for fault in faults:
        if (collected := _collected.get()) is None:
            logging.getLogger("steppe").warning("%s", Notice(subject, fault))
        else:
            collected.append(Notice(subject, fault))


@contextmanager
def collecting_warnings() -> Iterator[list[Notice]]:
    """Gather the warnings that this thread or task gives in the block, and log none of them."""
    collected: list[Notice] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def as_lines(notices: Iterable[Notice]) -> str:
    """The text of a reply's `Warnings`."""
    return "\n".join(dict.fromkeys(map(str, notices)))
