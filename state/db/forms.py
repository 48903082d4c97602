"""Compiling SQLAlchemy's statements to texts for the driver, once for as long as each lives."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import finalize

import attrs
import sqlalchemy as sa
from sqlalchemy.sql import visitors

Row = tuple[Any, ...]


class _Slot(NamedTuple):
    """Stands for a parameter's value, to show where compiling puts it."""

    name: str


@attrs.frozen(eq=False)
class Form:
    """A statement's text, and the name of each of its parameters in order."""

    text: str
    tables: frozenset[str]
    """All that it reads or writes. No table has a trigger or a foreign key."""
    is_write: bool = True
    names: tuple[str, ...] = ()
    constants: Mapping[str, Any] = {}
    keys_at: Sequence[int] = ()
    """Where the keys for `among` go, the last place first. They have no names."""
    booleans: Sequence[int] = ()
    """The columns of the result that SQLite gives as numbers."""
    key_of: Callable[[Sequence[Any]], Any] | None = None
    """For a statement that replaces whole rows, what tells one from another."""
    for_rows: Callable[[int], str] | None = None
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
        self._known: dict[tuple[int, tuple[str, ...], int], Form] = {}

    def of(self, statement: Any, columns: tuple[str, ...] = (), keys: int = 0) -> Form:
        """Return a statement's form for rows with these columns, and so many keys for `among`."""
        if (form := self._known.get(key := (id(statement), columns, keys))) is None:
            form = self._known[key] = _compile(statement, self.dialect, columns, keys)
            finalize(statement, self._known.pop, key, None).atexit = False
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
    parts = (getattr(each, "table", each) for each in visitors.iterate(statement))
    text, key = expanded.statement, getattr(statement, "replaces_by", None)
    # PostgreSQL lets no statement change a row twice, so an upsert that adds goes row by row.
    takes_rows = isinstance(statement, sa.Insert) and columns and not constants and key != ()
    return Form(
        text,
        tables=frozenset(each.name for each in parts if isinstance(each, sa.TableClause)),
        is_write=statement.is_dml,
        names=columns if tuple(names) == columns else tuple(names),
        constants=constants,
        keys_at=sorted(keys_at, reverse=True),
        booleans=[at for at, each in enumerate(selected) if isinstance(each.type, sa.Boolean)],
        key_of=itemgetter(*map(names.index, key)) if key else None,
        for_rows=cache(partial(_with_rows, text, len(names))) if takes_rows else None,
    )


def _with_rows(text: str, width: int, count: int) -> str:
    """Turn an insert of one row into one of several. SQLAlchemy takes milliseconds over that."""
    start, _, rest = text.partition(" VALUES (")
    marks = ["?" if rest[0] == "?" else f"${number + 1}" for number in range(width * count)]
    rows = (", ".join(marks[at : at + width]) for at in range(0, len(marks), width))
    return f"{start} VALUES ({'), ('.join(rows)}){rest.partition(')')[2]}"
