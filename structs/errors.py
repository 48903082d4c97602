"""Every error that Steppe raises on purpose. The text of each is fit to show to a user."""

from collections.abc import Iterable
from typing import NamedTuple


class SteppeError(Exception):
    """The base of all of them."""


class NotFound(SteppeError):
    """Nothing is stored under the name or ID."""


class Conflict(SteppeError):
    """The request is well formed, but the cluster's present state forbids it."""


class StoreError(SteppeError):
    """The store cannot be opened, read or written. It stays as it was."""


class Damaged(StoreError):
    """Part of the store cannot be read as what was written."""


class Fault(NamedTuple):
    """One thing wrong with a value, and where: `groups[0].count`."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class InvalidInput(SteppeError, ValueError):
    """A value with one or more faults, all of them listed."""

    def __init__(self, subject: str, faults: Iterable[Fault]) -> None:
        self.subject = printable(subject)
        self.faults = tuple(Fault(*map(printable, each)) for each in faults)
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
