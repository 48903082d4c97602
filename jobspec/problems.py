"""Faults with their places, for the files whose reading goes on past a fault."""

from collections.abc import Sequence
from typing import NamedTuple

from ..structs import Fault, InvalidInput
from .hcl.source import ParseError, Position


class Problem(NamedTuple):
    """A fault, with its place in a file."""

    fault: Fault
    file: str = ""
    line: int = 0
    column: int = 0

    @classmethod
    def at(cls, fault: Fault, place: Position | None) -> "Problem":
        return cls(fault, place.source.name, place.line, place.column) if place else cls(fault)

    @classmethod
    def of(cls, error: ParseError, path: str = "") -> "Problem":
        return cls(Fault(path, error.message), error.filename, error.line, error.column)

    @property
    def placed(self) -> Fault:
        where = f" ({self.file}:{self.line}:{self.column})" if self.line else ""
        return self.fault._replace(message=self.fault.message + where)


def refuse_if_any(problems: Sequence[Problem], names: Sequence[str]) -> None:
    """Raise InvalidInput for any problems, in the order of the files and then the lines."""
    if problems:
        order = {name: number for number, name in enumerate(names)}
        problems = sorted(problems, key=lambda each: (order.get(each.file, -1), each[2:]))
        subject = names[0] if len(names) == 1 else "the set of files"
        raise InvalidInput(subject, dict.fromkeys(each.placed for each in problems))
