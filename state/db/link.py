"""Running SQLAlchemy's statements on the driver's own connection.

SQLAlchemy's `execute` takes longer than SQLite needs for a small statement, and a job takes
dozens. So a statement is compiled once, in `forms`, and then bound here. Writes wait in a queue.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, ClassVar

import sqlalchemy as sa

from ...structs import StoreError
from ..times import from_column
from .forms import Form, Forms, Row
from .write_queue import Savepoint, WriteQueue

_MOST_KEYS = 512
NOTHING_STORED = "nothing was stored, because a step in the same batch failed"


class Busy(StoreError):
    """Another connection has the lock."""


class Replaced(StoreError):
    """What is at the store's location is not what was opened. Only opening it again helps."""


class Unwritable(StoreError):
    """The disk is full, faulty or read-only."""


class ConstraintBroken(ValueError):
    """The fault of one write. The store can go on."""

    @classmethod
    def of(cls, words: object, *, is_duplicate: bool) -> "ConstraintBroken":
        return cls(f"all that is added needs an ID of its own ({words})" if is_duplicate else words)


def among(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Make the condition for a statement that goes to `rows_among`."""
    return column.in_(sa.bindparam("among", expanding=True))


def matching(table: sa.Table, *names: str) -> sa.ColumnElement[bool]:
    """Require each named column to equal the parameter of that name with `the_` in front."""
    return sa.and_(*(table.c[name] == sa.bindparam(f"the_{name}") for name in names))


class Link:
    """Runs statements on one connection. Keyword arguments are the parameters, less `the_`."""

    forms: ClassVar[Forms]

    def __init__(self) -> None:
        self._queue = WriteQueue()

    def close(self) -> None:
        """Cut it off from the connection, which goes to other threads."""
        raise NotImplementedError

    def sql(
        self, text: str, values: Sequence[Any] = (), tables: frozenset[str] | None = None
    ) -> list[Row]:
        """Execute a text after the writes that wait: all, or those to the tables that it reads."""
        raise NotImplementedError

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        raise NotImplementedError

    def cursor(self) -> Any:
        """Make a cursor of the driver's, for statements that run inside `lent`."""
        raise NotImplementedError

    def lent(self) -> AbstractContextManager[None]:
        """Execute the writes that wait, and leave the connection to another's statement."""
        raise NotImplementedError

    def note_settings(self, *, lasting: bool) -> None:
        """Note that another's statement may have changed settings, maybe for the whole session."""

    def damage(self) -> list[str]:
        """List what the database itself finds wrong with how the tables are kept."""
        return []

    def stored_bytes(self) -> int:
        """Estimate how much the tables take on disk, without reading them."""
        raise NotImplementedError

    def commit(self) -> None:
        self.sql("COMMIT")

    def rows(self, statement: Any, /, **the: Any) -> list[Row]:
        form = self.forms.of(statement)
        return self._run(form, form.bind(the))

    def _run(self, form: Form, values: Sequence[Any]) -> list[Row]:
        """Have a write wait, or execute a read after the writes that it could see."""
        if form.is_write:
            self._add(form, [values])
            return []
        return form.typed(self.sql(form.text, values, form.tables))

    def run(self, statement: Any, /, **the: Any) -> None:
        """Execute a write. Its failure may be raised by any later call, up to `flush`."""
        self.rows(statement, **the)

    def column(self, statement: Any, /, **the: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **the)]

    def value(self, statement: Any, /, **the: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.rows(statement, **the)
        return rows[0][0] if rows else None

    def time(self, statement: Any, /, **the: Any) -> datetime | None:
        """Return `value` as a time."""
        value = self.value(statement, **the)
        return None if value is None else from_column(value)

    def rows_among(self, statement: Any, keys: Collection[Any], /, **the: Any) -> list[Row]:
        """Execute a statement for any number of keys, some hundreds at a time."""
        if not keys:
            return []
        listed, rows = list(keys), []
        for start in range(0, len(listed), _MOST_KEYS):
            some = listed[start : start + _MOST_KEYS]
            # Each length is another statement, so a key is repeated up to a power of two.
            size = 1 << (len(some) - 1).bit_length()
            form = self.forms.of(statement, (), size)
            values = form.bind(the)
            for at in form.keys_at:
                values[at:at] = some + some[:1] * (size - len(some))
            rows += self._run(form, values)
        return rows

    def pieces(self, statement: Any, size: int) -> Iterator[list[Row]]:
        """Yield rows in pieces, reading each only when it is wanted."""
        form = self.forms.of(statement)
        self.flush()
        for rows in self._pieces(form.text, form.bind({}), size):
            yield form.typed(rows)

    def write(self, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
        """`run` a statement for each row. All have the same keys."""
        if rows:
            form = self.forms.of(statement, tuple(rows[0]))
            self._add(form, [*map(form.bind, rows)])

    def write_tuples(self, statement: Any, names: tuple[str, ...], rows: Sequence[Row]) -> None:
        """`write`, at less cost for each row. `names` must be in the statement's own order."""
        if rows:
            form = self.forms.of(statement, names)
            assert form.names is names or form.names == names, form.names
            self._add(form, rows)

    def _add(self, form: Form, rows: Sequence[Sequence[Any]]) -> None:
        if self._queue.add(form, rows):
            self.flush()

    def flush(self) -> None:
        """Execute the writes that wait."""
        raise NotImplementedError

    def savepoint(self) -> Savepoint:
        """Mark a place to roll back to. Each is ended by `release` or `roll_back`, latest first."""
        return self._queue.savepoint()

    def release(self, savepoint: Savepoint) -> None:
        self._queue.release(savepoint)

    def roll_back(self, savepoint: Savepoint) -> None:
        """Take back what was written since a savepoint, and any failure of those writes."""
        if self._queue.roll_back(savepoint):
            self._roll_back_to(savepoint.name)

    def _roll_back_to(self, name: str) -> None:
        self.sql(f"ROLLBACK TO {name}")
        self.sql(f"RELEASE {name}")
