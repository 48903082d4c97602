"""The last lines of a task's output, as a terminal would have left them."""

import re
from typing import NamedTuple

from ..structs import Allocation

LINES = 20
_LONGEST_LINE = 500
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class OutputSource(NamedTuple):
    """One task of one allocation."""

    alloc: Allocation
    task: str


def last_lines(data: bytes) -> str:
    """Make text of output, without its colours and all but the last state of a progress bar."""
    text = _COLOURS.sub("", data.decode(errors="replace")).removesuffix("\n")
    lines = (each.rstrip("\r").rpartition("\r")[2] for each in text.split("\n")[-LINES:])
    return "\n".join(_cut(each.expandtabs()) for each in lines)


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "\N{HORIZONTAL ELLIPSIS}"
