"""Running SQLAlchemy's statements on the driver's own connection.

SQLAlchemy's `execute` takes longer than SQLite needs for a small statement, and a job takes
dozens. So a statement is compiled once, for as long as it lives, and then bound here. Writes wait
until their table is read, so that those of many jobs reach the driver in one statement for each
table, and a row that is replaced meanwhile is written only once.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import chain
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql import visitors

from ...structs import StoreError
from ...structs.frozen import by_identity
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
    tables: frozenset[str]
    """All that it reads or writes. No table has a trigger or a foreign key."""
    is_write: bool
    key_of: Callable[[Sequence[Any]], Any] | None
    """For a statement that replaces whole rows, what tells one from another."""
    for_rows: Callable[[int], str] | None
    """For an insert that can take several rows at once, its text for so many."""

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
        self._known = by_identity(lambda _: dict[tuple[tuple[str, ...], int], Form]())

    def of(self, statement: Any, columns: tuple[str, ...] = (), keys: int = 0) -> Form:
        forms = self._known(statement)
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
    text, key = expanded.statement, getattr(statement, "replaces_by", ())
    parts = (getattr(each, "table", each) for each in visitors.iterate(statement))
    tables = frozenset(each.name for each in parts if isinstance(each, sa.TableClause))
    is_insert = isinstance(statement, sa.Insert) and columns and not constants
    takes_rows = is_insert and (key or not hasattr(statement, "replaces_by"))
    return Form(
        *(text, tuple(names), constants, sorted(keys_at)[::-1], booleans, tables),
        is_write=statement.is_dml,
        key_of=itemgetter(*map(names.index, key)) if key else None,
        for_rows=cache(partial(_with_rows, text, len(names))) if takes_rows else None,
    )


def _with_rows(text: str, width: int, count: int) -> str:
    """Turn an insert of one row into one of several. SQLAlchemy takes milliseconds over that."""
    start, _, rest = text.partition(" VALUES (")
    marks = ["?" if rest[0] == "?" else f"${number + 1}" for number in range(width * count)]
    rows = (", ".join(marks[at : at + width]) for at in range(0, len(marks), width))
    return f"{start} VALUES ({'), ('.join(rows)}){rest.partition(')')[2]}"


class Writes(NamedTuple):
    """One statement that waits, with its values for each row."""

    form: Form
    rows: list[Sequence[Any]]

    def calls(self) -> Iterator[tuple[str, Sequence[Sequence[Any]]]]:
        """Yield texts, each with the lists of values to execute it for."""
        form, rows = self
        if form.key_of and rows[1:]:
            rows = [*dict(zip(map(form.key_of, rows), rows, strict=True)).values()]
        if not (form.for_rows and rows[1:]):
            yield form.text, rows
            return
        start = 0
        # Each size is another statement to prepare, so there are few.
        for size in (_MOST_ROWS, _FEW_ROWS, len(rows) % _FEW_ROWS):
            if size and (starts := range(start, len(rows) - size + 1, size)):
                yield form.for_rows(size), [[*chain(*rows[at : at + size])] for at in starts]
                start = starts[-1] + size


_MOST_KEYS, _MOST_ROWS, _FEW_ROWS = 512, 64, 8
_MOST_WAITING, _MOST_STATEMENTS = 2000, 32


class Busy(StoreError):
    """Another connection has the lock."""


class InDoubt(StoreError):
    """A commit went unanswered. Trying it again could do it twice."""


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
        self._waiting: list[Writes] = []
        """Those that share a table are in order."""

    def close(self) -> None:
        """Cut it off from the connection, which goes to other threads."""
        raise NotImplementedError

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Row]:
        """Flush, and execute a text."""
        raise NotImplementedError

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
        return self._run(form, form.bind(the))

    def _run(self, form: Form, values: Sequence[Any]) -> list[Row]:
        """Have a write wait, or execute a read after the writes that it could see."""
        if form.is_write:
            self._add(form, [values])
            return []
        held = self._hold_back_all_but(form.tables) if self._waiting else ()
        try:
            return form.typed(self.sql(form.text, values))
        finally:
            self._waiting += held

    def _hold_back_all_but(self, tables: frozenset[str]) -> list[Writes]:
        due, held = [], []
        for each in reversed(self._waiting):
            if tables.isdisjoint(each.form.tables):
                held.append(each)
            else:
                due.append(each)
                tables |= each.form.tables
        self._waiting = due[::-1]
        return held[::-1]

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
            assert form.names == names, form.names
            self._add(form, rows)

    def _add(self, form: Form, rows: Sequence[Sequence[Any]]) -> None:
        for last in reversed(self._waiting):
            if last.form is form:
                last.rows.extend(rows)
                break
            if not form.tables.isdisjoint(last.form.tables):
                self._waiting.append(last := Writes(form, [*rows]))
                break
        else:
            self._waiting.append(last := Writes(form, [*rows]))
        if len(last.rows) >= _MOST_WAITING or len(self._waiting) >= _MOST_STATEMENTS:
            self.flush()

    def flush(self) -> None:
        """Execute the writes that wait."""
        raise NotImplementedError

    def discard(self) -> None:
        """Drop the writes that wait, before a rollback."""
        self._waiting = []
