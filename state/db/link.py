"""Running SQLAlchemy's statements on the driver's own connection.

SQLAlchemy's `execute` takes longer than SQLite needs for a small statement, and a job takes
dozens. So a statement is compiled once, for as long as it lives, and then bound here. Writes wait
until the next read, so that those of many jobs reach the driver in one call for each table.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from ...structs import StoreError
from .schema import from_column

Row = tuple[Any, ...]


class _Slot(NamedTuple):
    """Stands for a parameter's value, to show where compiling puts it."""

    name: str


class Form(NamedTuple):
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


class Forms:
    """The statements that have been compiled for one kind of database."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect
        self._known = WeakKeyDictionary[Any, dict[tuple[tuple[str, ...], int], Form]]()

    def of(self, statement: Any, columns: tuple[str, ...] = (), keys: int = 0) -> Form:
        if (forms := self._known.get(statement)) is None:
            forms = self._known[statement] = {}
        if (form := forms.get((columns, keys))) is None:
            form = forms[columns, keys] = _compile(statement, self.dialect, columns, keys)
        return form


def _compile(statement: Any, dialect: sa.Dialect, columns: tuple[str, ...], keys: int) -> Form:
    """Compile a statement. With `columns` it is for `write`, whose rows spell names in full."""
    if isinstance(statement, sa.Insert):
        statement = statement.inline()  # nobody asks for the new row's number
    compiled = statement.compile(dialect=dialect, column_keys=list(columns))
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
    selected = () if dialect.supports_native_boolean else selected
    booleans = [at for at, each in enumerate(selected) if isinstance(each.type, sa.Boolean)]
    return Form(expanded.statement, tuple(names), constants, sorted(keys_at)[::-1], booleans)


_MOST_KEYS = 512
_MOST_WAITING = 2000


class Busy(StoreError):
    """Another connection has the lock."""


class InDoubt(StoreError):
    """A commit went unanswered. Trying it again could do it twice."""


class Replaced(StoreError):
    """What is at the store's location is not what was opened. Only opening it again helps."""


class Unwritable(StoreError):
    """The disk is full, faulty or read-only."""


class ConstraintBroken(Exception):
    """The fault of one write. The store can go on."""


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
        self._waiting: dict[str, tuple[str, list[Sequence[Any]]]] = {}
        """By table: one statement's text, and its rows. No table has a trigger or foreign key."""

    def close(self) -> None:
        """Cut it off from the connection, which goes to other threads."""
        raise NotImplementedError

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Row]:
        """Flush, and execute a text."""
        raise NotImplementedError

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        raise NotImplementedError

    def _send(self, table: str, text: str, rows: Sequence[Sequence[Any]]) -> None:
        self._many(text, rows)

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        raise NotImplementedError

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
        return form.typed(self.sql(form.text, form.bind(the)))

    def run(self, statement: Any, /, **the: Any) -> None:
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
            rows += form.typed(self.sql(form.text, values))
        return rows

    def pieces(self, statement: Any, size: int) -> Iterator[list[Row]]:
        """Yield rows in pieces, reading each only when it is wanted."""
        form = self.forms.of(statement)
        self.flush()
        for rows in self._pieces(form.text, form.bind({}), size):
            yield form.typed(rows)

    def write(self, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
        """Execute a statement for each row. All have the same keys.

        It must read no other table. Its failure may be raised by any later call, up to `flush`.
        """
        if rows:
            form = self.forms.of(statement, tuple(rows[0]))
            self._add(statement.table.name, form.text, [*map(form.bind, rows)])

    def write_tuples(self, statement: Any, names: tuple[str, ...], rows: Sequence[Row]) -> None:
        """`write`, at less cost for each row. `names` must be in the statement's own order."""
        if rows:
            form = self.forms.of(statement, names)
            assert form.names == names, form.names
            self._add(statement.table.name, form.text, rows)

    def _add(self, table: str, text: str, rows: Sequence[Sequence[Any]]) -> None:
        waiting = self._waiting.get(table)
        if waiting is None or waiting[0] != text:
            if waiting:
                self._send(table, *self._waiting.pop(table))
            waiting = self._waiting[table] = text, []
        waiting[1].extend(rows)
        if len(waiting[1]) >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for table, (text, rows) in waiting.items():
            self._send(table, text, rows)

    def discard(self) -> None:
        """Drop the writes that wait, before a rollback."""
        self._waiting = {}
