"""A statement as the driver takes it: its text, and the order of its parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa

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
        self._known: WeakKeyDictionary[Any, dict[tuple[tuple[str, ...], int], Form]]
        self._known = WeakKeyDictionary()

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
