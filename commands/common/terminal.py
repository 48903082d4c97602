"""All output goes through here. Names come from users, so control characters are escaped."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import click

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]
"""A table's headings, each with what it shows of an item."""

Recorded = list[tuple[str, bool]]
"""Pieces of output, each with whether it is for standard error."""
Show = Callable[[T, int | None], None]
ROWS = 50
_PASSWORDS = (
    re.compile(r"((?:password|client_secret)\s*=\s*)(?:'[^']*'|\S*)", re.IGNORECASE),
    re.compile(r"(postgres(?:ql)?(?:\+\w+)?:/+[^\s:/]*:).*(?=@)", re.IGNORECASE),
    # A URL that was taken for a path has lost one of its slashes.
    re.compile(r"(:/+[^\s:/]*:)\S*(?=@)"),
)
_HELD: ContextVar[Recorded | None] = ContextVar("held", default=None)
_INDENTED_RECORDS = 100


class Output(NamedTuple):
    """How a verb was asked to print: as JSON, or as text with at most so many rows in a table."""

    as_json: bool
    limit: int | None = None

    def show(self, value: T, to_json: Callable[[T], Any], show: Show[T], empty: str = "") -> None:
        """Print a value in that way. In place of text it says `empty`, if that is given."""
        if self.as_json:
            show_json(to_json(value))
        elif empty:
            say(empty)
        else:
            show(value, self.limit)

    def show_list(
        self, items: list[T], to_json: Callable[[T], Any], show: Show[list[T]], nothing: str
    ) -> None:
        """Print a list, or say `nothing` if it has no items. `to_json` writes one."""
        self.show(items, lambda _: [*map(to_json, items)], show, "" if items else nothing)


def say(text: str = "", *, colour: str | None = None, bold: bool | None = None) -> bool:
    """Print a result on standard output. Returns False if its reader turns out to have left."""
    return _write(_styled(_escaped(text, keep="\n\t"), colour, bold))


def relay(data: bytes, *, err: bool = False) -> bool:
    """Write a task's own output, byte for byte. Returns False if its reader has left."""
    return _echo(data, err=err, nl=False)


def heading(text: str) -> None:
    """Print a blank line and a title."""
    say()
    say(text, bold=True)


def note(text: str) -> None:
    """Print a remark on standard error."""
    _tell("", None, text)


def warn(text: str) -> None:
    """Print a warning on standard error."""
    _tell("Warning: ", "yellow", _without_passwords(text))


def error(text: str) -> None:
    """Print an error on standard error."""
    _tell("Error: ", "red", _without_passwords(text))


def show_json(value: Any) -> None:
    """Print JSON. A long list has a record on each line, which is several times faster."""
    if isinstance(value, list) and len(value) > _INDENTED_RECORDS:
        _write("[\n" + ",\n".join(map(json.dumps, value)) + "\n]")
    else:
        _write(json.dumps(value, indent=2))


def pairs(facts: Mapping[str, object]) -> None:
    """Print labels and values, without those whose value is None or empty."""
    if rows := [[_cell(k), _cell(value)] for k, value in facts.items() if value not in (None, "")]:
        _write("\n".join(_aligned(rows)))


def table(
    items: Sequence[T],
    columns: Columns[T],
    limit: int | None = None,
    *,
    title: str = "",
    more: str = "--all shows them",
    total: int = 0,
    indent: str = "",
    names_default: bool = False,
) -> None:
    """Print a row for each item, under the `title` if there are any. No line is wrapped.

    An empty column is left out. Without `names_default`, so is a `Namespace` of only `default`.
    Past `limit`, a note counts the rest of these or of a `total`, and `more` says how to see them.
    """
    shown = items[:limit]
    cells = {name: [_cell(read(item)) for item in shown] for name, read in columns.items()}
    namespace = None if names_default else columns.get("Namespace")
    if namespace and all(namespace(each) == "default" for each in items):
        del cells["Namespace"]
    filled = [[name, *(c or "-" for c in column)] for name, column in cells.items() if any(column)]
    if not filled:
        return
    if title:
        heading(title)
    first, *rest = (indent + line for line in _aligned(list(zip(*filled, strict=True))))
    _write("\n".join([_styled(first, None, True), *rest]))
    if cut := (total or len(items)) - len(shown):
        say(f"{indent}... and {cut:,} more; {more}")


def limit(show_all: bool) -> int | None:
    """Return how many rows a table may have, given `--all`."""
    return None if show_all else ROWS


@contextmanager
def busy(text: str) -> Iterator[None]:
    """Show a spinner, to a person at a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(text):
        yield


@contextmanager
def recording() -> Iterator[Recorded]:
    """Keep a block's output for `replay`, and write none of it."""
    token = _HELD.set(held := [])
    try:
        yield held
    finally:
        _HELD.reset(token)


def replay(held: Iterable[tuple[str, bool]]) -> None:
    """Write what was recorded."""
    for text, err in held:
        with suppress(OSError) if err else nullcontext():
            _write(text, err=err)


@contextmanager
def held_back() -> Iterator[None]:
    """Write nothing until the block ends, so that it never waits for a reader, such as a pager."""
    with ExitStack() as exits, recording() as held:
        exits.callback(replay, held)
        yield


def _without_passwords(text: str) -> str:
    """Hide the password of a store's URL that was typed in the wrong place."""
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


def _escaped(text: str, keep: str = "") -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else _escaped(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (cell + " " * (n - _width(cell)) for cell, n in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def _styled(text: str, colour: str | None, bold: bool | None) -> str:
    """Add a style, which Click removes again unless it is writing to a terminal."""
    if os.environ.get("NO_COLOR") or not (text and (colour or bold)):
        return text
    return click.style(text, fg=colour, bold=bold)


def _tell(label: str, colour: str | None, text: str) -> None:
    with suppress(OSError):  # there is nowhere left to complain
        _write(_styled(label, colour, None) + _escaped(text, keep="\n\t"), err=True)


def _write(text: str, *, err: bool = False) -> bool:
    if (held := _HELD.get()) is not None:
        held.append((text, err))
        return True
    stream = sys.stderr if err else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return _echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def _echo(message: str | bytes, *, err: bool, nl: bool = True) -> bool:
    stream = sys.stderr if err else sys.stdout
    try:
        click.echo(message, err=err, nl=nl)
    except OSError as failure:
        # Python would try to flush the stream again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # A reader that has seen enough, such as `head`, does not change the exit status.
        if not isinstance(failure, BrokenPipeError):
            raise OSError(failure.errno, failure.strerror, "cannot write the output") from None
        return False
    return True
