"""Every error and warning that Steppe raises on purpose. Their text is fit to show to a user.

They go to the `steppe` logger, unless a caller collects them to show them in its own way.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

NEWS = logging.getLogger("steppe.news")
"""Tells of what has been committed. With a handler of its own, it is silent until one is set up."""
NEWS.addHandler(logging.NullHandler())


class SteppeError(Exception):
    """The base of all of them."""


class NotFound(SteppeError):
    """Nothing is stored under the name or ID."""

    def __init__(self, message: str, kind: str = "", key: str = "", namespace: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        """What was looked for, such as `job` or `node`."""
        self.key = key
        """The name or ID under which it was looked for."""
        self.namespace = namespace
        """Where it was looked for, or empty if that does not matter."""


class Conflict(SteppeError):
    """The request is well formed, but the cluster's present state forbids it."""

    def __init__(
        self,
        message: str,
        kind: str = "",
        key: str = "",
        namespace: str = "",
        *,
        index: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        """What stands in the way, such as a `job` or a `node`. Empty for a call out of place."""
        self.key = key
        """Its ID, or else its name."""
        self.namespace = namespace
        """Its namespace, if it has one."""
        self.index = index
        """If the request gave an index that does not hold, the store's own."""


class PermissionDenied(SteppeError):
    """The caller's token is missing, wrong or expired, or does not allow the request."""

    def __init__(self, message: str) -> None:
        # Nomad's clients look for these words.
        super().__init__(f"Permission denied: {message.removeprefix('Permission denied: ')}")


class TokenRefused(PermissionDenied):
    """A server did not let a client in at all, whatever it had asked for."""


class TimedOut(SteppeError, TimeoutError):
    """What a call waited for has not happened within its `timeout`."""

    def __init__(self, message: str, topics: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.topics = tuple(topics)
        """The changes that could end the wait: each a kind, with a key or with "" for any."""


class StoreError(SteppeError):
    """The store cannot be opened, read or written. It stays as it was, unless this is `InDoubt`."""


class Damaged(StoreError):
    """Part of the store cannot be read as what was written."""


class InDoubt(StoreError):
    """A write went unanswered, and may or may not be stored. Trying again could do it twice."""


class Fault(NamedTuple):
    """One thing wrong with a value, and where: `groups[0].count`."""

    path: str
    """The field, or empty for the value as a whole."""
    message: str
    """What is wrong with it."""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class InvalidInput(SteppeError, ValueError):
    """A value with one or more faults, all of them listed."""

    def __init__(self, subject: str, faults: Iterable[Fault]) -> None:
        self.subject = printable(subject)
        """What is wrong, in words such as `job "web"`."""
        self.faults = tuple(Fault(*map(printable, each)) for each in faults)
        """All that is wrong with it."""
        super().__init__(self.subject, self.faults)

    def __str__(self) -> str:
        count = len(self.faults)
        heading = f"{self.subject} has {count} problem{'' if count == 1 else 's'}"
        return "\n  ".join([heading, *map(str, self.faults)])


class InvalidJob(InvalidInput):
    """A job that cannot be registered."""


def printable(text: str) -> str:
    """Escape what cannot be shown, such as a line break or half of a surrogate pair."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(text: str) -> str:
    """Cut text that a message quotes to 80 characters."""
    return text if len(text) <= 80 else text[:77] + "..."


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
