"""A text, places in it, and the error that points at one."""

import bisect
import difflib
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ...structs.errors import Fault, SteppeError, printable, warn


class ParseError(SteppeError):
    """A file that cannot be understood. Lines and columns count characters, from 1."""

    def __init__(self, filename: str, line: int, column: int, message: str) -> None:
        super().__init__(filename, line, column, message)
        self.filename = filename
        """The file's name."""
        self.line = line
        """The line of the fault."""
        self.column = column
        """The column of the fault."""
        self.message = message
        """What is wrong, without the place."""

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}:{self.column}: {self.message}"


class Source:
    """A named text. One cut from another, such as a JSON string, reports the place of the cut."""

    def __init__(self, name: str, text: str, within: "Position | None" = None) -> None:
        self.name = name
        self.text = text
        self._within = within

    @property
    def start(self) -> "Position":
        return Position(self, 0)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line_and_column(self, offset: int) -> tuple[int, int]:
        if self._within:
            return self._within.source.line_and_column(self._within.offset)
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1


class Position(NamedTuple):
    """A position in a file."""

    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.line_and_column(self.offset)[0]

    @property
    def column(self) -> int:
        return self.source.line_and_column(self.offset)[1]

    def error(self, message: str, kind: type[ParseError] = ParseError) -> ParseError:
        return kind(self.source.name, *self.source.line_and_column(self.offset), message)

    def warn(self, message: str) -> None:
        warn(str(self), [Fault("", message)])

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


def quote(text: str) -> str:
    """Show a user's text in a message: short, and on one line."""
    return f'"{printable(text[:60])}{"..." if len(text) > 60 else ""}"'


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name, or nothing if no known one is close."""
    close = difflib.get_close_matches(name[:60].lower(), list(known), n=1, cutoff=0.7)
    return f"; did you mean {quote(close[0])}?" if close else ""
