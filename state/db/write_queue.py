"""A transaction's writes, while they wait for a read of their table or for the commit.

Those of many jobs so reach the driver in one statement for each table, and a row that is replaced
meanwhile is written only once.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import attrs

from . import schema
from .forms import Form

_MOST_ROWS, _FEW_ROWS = 64, 8
"""In one statement."""
_FULL_ROWS, _FULL_STATEMENTS = 2000, 48
_EVERY_TABLE = frozenset(schema.metadata.tables)


@attrs.define(eq=False)
class Writes:
    """One statement that waits, with its values for each row."""

    form: Form
    rows: list[Sequence[Any]]

    def calls(self) -> Iterator[tuple[str, Sequence[Sequence[Any]]]]:
        """Yield texts, each with the lists of values to execute it for."""
        form, rows = self.form, self.rows
        if form.key_of and len(rows) > 1:
            rows = [*dict(zip(map(form.key_of, rows), rows, strict=True)).values()]
        if not form.for_rows or len(rows) == 1:
            yield form.text, rows
            return
        start = 0
        # Each size is another statement to prepare, so there are few.
        for size in (_MOST_ROWS, _FEW_ROWS, len(rows) % _FEW_ROWS):
            if size and (starts := range(start, len(rows) - size + 1, size)):
                yield form.for_rows(size), [[*chain(*rows[at : at + size])] for at in starts]
                start = starts[-1] + size


@attrs.define(eq=False)
class Savepoint:
    """A place to roll back to. The database hears of it only if writes are sent while it lasts."""

    name: str
    earlier: dict[Writes, int]
    """How many rows each statement had then."""


class WriteQueue:
    """Writes that have yet to be sent. Those that share a table keep their order."""

    def __init__(self) -> None:
        self._all: list[Writes] = []
        self._last: dict[str, Writes] = {}
        """By table."""
        self._unsent: list[Savepoint] = []
        self._rows = self._savepoints = 0

    def add(self, form: Form, rows: Sequence[Sequence[Any]]) -> bool:
        """Queue a statement for some rows, and say whether the queue is full."""
        last, *others = map(self._last.get, form.tables)
        if last and last.form is form and others.count(last) == len(others):
            last.rows += rows
        else:
            self._append(Writes(form, [*rows]))
        self._rows += len(rows)
        return self._rows >= _FULL_ROWS or len(self._all) >= _FULL_STATEMENTS

    def _append(self, writes: Writes) -> None:
        self._all.append(writes)
        for table in writes.form.tables:
            self._last[table] = writes

    def _replace(self, queued: Sequence[Writes]) -> None:
        self._all, self._last, self._rows = [], {}, 0
        for each in queued:
            self._append(each)
            self._rows += len(each.rows)

    def take(self, tables: frozenset[str] | None = None) -> list[Writes]:
        """Remove and return all the writes, or at least those that a read of some tables needs."""
        if not self._all or (tables is not None and tables.isdisjoint(self._last)):
            return []
        due, held = [], []
        if tables is None or self._unsent:
            due = self._with_savepoints()
        else:
            for each in reversed(self._all):
                if tables.isdisjoint(each.form.tables):
                    held.append(each)
                else:
                    due.append(each)
                    tables |= each.form.tables
            due.reverse()
        self._replace(held[::-1])
        return due

    def _with_savepoints(self) -> list[Writes]:
        """List the writes with a statement for each unsent savepoint, in its place among them."""
        if not self._unsent:
            return self._all
        queued, done = list[Writes](), dict[Writes, int]()
        for savepoint in (*self._unsent, None):
            upto = savepoint.earlier if savepoint else {each: len(each.rows) for each in self._all}
            parts = (Writes(w.form, w.rows[done.get(w, 0) : n]) for w, n in upto.items())
            queued += [each for each in parts if each.rows]
            if savepoint:
                queued.append(_command(f"SAVEPOINT {savepoint.name}"))
            done = upto
        self._unsent = []
        return queued

    def savepoint(self) -> Savepoint:
        """Mark the present place. No name is used twice, as the release of one may never run."""
        earlier = {each: len(each.rows) for each in self._all}
        self._savepoints += 1
        self._unsent.append(savepoint := Savepoint(f"attempt_{self._savepoints}", earlier))
        return savepoint

    def release(self, savepoint: Savepoint) -> None:
        """Forget the latest savepoint, and keep what was written since."""
        if self._unsent:
            self._unsent.pop()
        else:
            self._append(_command(f"RELEASE {savepoint.name}"))

    def roll_back(self, savepoint: Savepoint) -> bool:
        """Drop what was queued since the latest savepoint. True if the database must roll back."""
        if not self._unsent:
            self._replace([])
            return True
        for each, rows in self._unsent.pop().earlier.items():
            del each.rows[rows:]
        self._replace([*savepoint.earlier])
        return False


def _command(text: str) -> Writes:
    return Writes(Form(text, _EVERY_TABLE), [()])
