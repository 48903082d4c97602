"""Running SQLAlchemy's statements on the driver's own connection.

SQLAlchemy's `execute` takes longer than SQLite needs for a small statement, and a job takes
dozens. So a statement is compiled once, for as long as it lives, and then bound here. Writes wait
until the next read, so that those of many jobs reach the driver in one call for each table.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from ..structs import StoreError

Row = tuple[Any, ...]
_DIALECT = sqlite.dialect()
_MOST_KEYS = 512
_MOST_WAITING = 2000
_CLOSED = sqlite3.connect(":memory:", check_same_thread=False)
_CLOSED.close()


class ConstraintBroken(Exception):
    """The fault of one write. The store can go on."""


def among(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """The condition for a statement that goes to `rows_among`."""
    return column.in_(sa.bindparam("among", expanding=True))


def matching(table: sa.Table, *names: str) -> sa.ColumnElement[bool]:
    """Each named column equals the parameter of that name with `the_` in front."""
    return sa.and_(*(table.c[name] == sa.bindparam(f"the_{name}") for name in names))


class _Slot(NamedTuple):
    """Stands for a parameter's value, to show where compiling puts it."""

    name: str


class _Form(NamedTuple):
    """A statement's text, and the name of each of its parameters in order."""

    text: str
    names: tuple[str, ...]
    constants: dict[str, Any]
    keys_at: list[int]
    """Where the keys for `among` go, the last place first. They have no names."""
    booleans: list[int]
    """The columns of the result that SQLite gives as numbers."""

    def bind(self, given: Mapping[str, Any]) -> list[Any]:
        if self.constants:
            given = {**self.constants, **given}
        return [*map(given.__getitem__, self.names)]

    def typed(self, rows: list[Row]) -> list[Row]:
        return [self._with_booleans(list(row)) for row in rows] if self.booleans else rows

    def _with_booleans(self, row: list[Any]) -> Row:
        for at in self.booleans:
            row[at] = bool(row[at])
        return tuple(row)


_FORMS: WeakKeyDictionary[Any, dict[tuple[tuple[str, ...], int], _Form]] = WeakKeyDictionary()


def _form(statement: Any, columns: tuple[str, ...] = (), keys: int = 0) -> _Form:
    if (forms := _FORMS.get(statement)) is None:
        forms = _FORMS[statement] = {}
    if (form := forms.get((columns, keys))) is None:
        form = forms[columns, keys] = _compile(statement, columns, keys)
    return form


def _compile(statement: Any, columns: tuple[str, ...], keys: int) -> _Form:
    """With `columns` it is for `write`, whose rows spell each parameter's name in full."""
    compiled = statement.compile(dialect=_DIALECT, column_keys=list(columns))
    slots: dict[str, Any] = {name: _Slot(name) for name, p in compiled.binds.items() if p.required}
    if keys:
        slots["among"] = [_Slot("among")] * keys
    expanded = compiled.construct_expanded_state(slots)
    names, constants, keys_at = [], {}, set()
    for value in expanded.positional_parameters:
        if not isinstance(value, _Slot):
            names.append(f"constant {len(names)}")
            constants[names[-1]] = value
        elif value.name == "among":
            keys_at.add(len(names))
        else:
            names.append(value.name if columns else value.name.removeprefix("the_"))
    selected = getattr(statement, "selected_columns", ())
    booleans = [at for at, each in enumerate(selected) if isinstance(each.type, sa.Boolean)]
    return _Form(expanded.statement, tuple(names), constants, sorted(keys_at)[::-1], booleans)


@cache
def _record_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Record", names, rename=True)


class Link:
    """One connection. Keyword arguments are the parameters, without their `the_`."""

    def __init__(
        self, connection: sqlite3.Connection, worded: Callable[[sqlite3.Error], StoreError]
    ) -> None:
        self._connection, self._worded = connection, worded
        self._waiting: dict[str, tuple[str, list[Sequence[Any]]]] = {}
        """By table: one statement's text, and its rows. No table has a trigger or foreign key."""

    def close(self) -> None:
        """The connection goes to other threads, so a snapshot that is kept must not reach it."""
        self._connection = _CLOSED

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Row]:
        if self._waiting:
            self.flush()
        try:
            return self._connection.execute(text, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.Error) -> Exception:
        broken = isinstance(error, sqlite3.IntegrityError)
        return ConstraintBroken(error) if broken else self._worded(error)

    def rows(self, statement: Any, /, **the: Any) -> list[Row]:
        form = _form(statement)
        return form.typed(self.sql(form.text, form.bind(the)))

    def run(self, statement: Any, /, **the: Any) -> None:
        self.rows(statement, **the)

    def records(self, statement: Any, /, **the: Any) -> list[Any]:
        """Rows whose columns can be read by name."""
        make = _record_type(tuple(statement.selected_columns.keys()))._make
        return list(map(make, self.rows(statement, **the)))

    def column(self, statement: Any, /, **the: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **the)]

    def value(self, statement: Any, /, **the: Any) -> Any:
        """The first of the first row, or None."""
        rows = self.rows(statement, **the)
        return rows[0][0] if rows else None

    def rows_among(self, statement: Any, keys: Collection[Any], /, **the: Any) -> list[Row]:
        """Execute a statement for any number of keys, some hundreds at a time."""
        if not keys:
            return []
        listed, rows = list(keys), []
        for start in range(0, len(listed), _MOST_KEYS):
            some = listed[start : start + _MOST_KEYS]
            # Each length is another statement, so a key is repeated up to a power of two.
            size = 1 << (len(some) - 1).bit_length()
            form = _form(statement, (), size)
            values = form.bind(the)
            for at in form.keys_at:
                values[at:at] = some + some[:1] * (size - len(some))
            rows += form.typed(self.sql(form.text, values))
        return rows

    def pieces(self, statement: Any, size: int) -> Iterator[list[Row]]:
        """Rows that are read only as they are wanted."""
        form = _form(statement)
        self.flush()
        try:
            cursor = self._connection.execute(form.text, form.bind({}))
            try:
                while rows := cursor.fetchmany(size):
                    yield form.typed(rows)
            finally:
                cursor.close()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def write(self, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
        """Execute a statement for each row. All have the same keys.

        It must read no other table. Its failure may be raised by any later call, up to `flush`.
        """
        if rows:
            form = _form(statement, tuple(rows[0]))
            self._add(statement.table.name, form.text, [*map(form.bind, rows)])

    def write_tuples(self, statement: Any, names: tuple[str, ...], rows: Sequence[Row]) -> None:
        """`write`, at less cost for each row. `names` must be in the statement's own order."""
        if rows:
            form = _form(statement, names)
            assert form.names == names, form.names
            self._add(statement.table.name, form.text, rows)

    def _add(self, table: str, text: str, rows: Sequence[Sequence[Any]]) -> None:
        waiting = self._waiting.get(table)
        if waiting is None or waiting[0] != text:
            if waiting:
                self._many(*self._waiting.pop(table))
            waiting = self._waiting[table] = text, []
        waiting[1].extend(rows)
        if len(waiting[1]) >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for text, rows in waiting.values():
            self._many(text, rows)

    def discard(self) -> None:
        """Drop the writes that wait, before a rollback."""
        self._waiting = {}

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            self._connection.executemany(text, rows)
        except sqlite3.Error as error:
            raise self._failure(error) from error
