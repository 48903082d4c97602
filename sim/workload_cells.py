"""A workload's cells by field, and their values."""

import re
import unicodedata
from collections.abc import Callable, Collection
from datetime import timedelta
from decimal import Decimal
from math import ceil
from typing import NamedTuple, TypeVar

from ..structs import limits
from ..structs.errors import brief
from .table import Table
from .table_numbers import decimal_mark, is_whole, read_amount
from .table_times import read_span
from .workload_columns import CHOSEN, UNITS, Header, Headers

T = TypeVar("T")

_TEXTS = ("name", "id", "queue")
_WHOLE = ("count", "cpu", "memory", "millicores", "priority")
_NUMERIC = (*_WHOLE, "submit", "duration", "end", "gpus", "fraction", "cores")
_BLANKS = {"-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "nan", "none", "null", "\\n"}
_NO_TIMES = {"unknown", "nat"}
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "x", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}


class Cell(NamedTuple):
    """One cell's text, with its column's header."""

    text: str
    header: str
    unit: str = ""
    """The header's."""


class Cells:
    """A table's cells by field. Rows may get a field from different columns."""

    def __init__(self, table: Table, meanings: Headers) -> None:
        self.table, self._meanings = table, dict(meanings)
        self._fields: dict[str, dict[int, Cell]] = {}
        for header in sorted(meanings, key=lambda each: meanings[each].rank):
            self._add(header)
        numeric = {(field, cell) for field in _NUMERIC for cell in self.of(field).values()}
        whole = {cell.text for field, cell in numeric if _is_whole(field, cell)}
        # A spreadsheet that writes decimal commas separates cells with something else.
        usual = "." if table.separator == "," else ""
        self.mark = decimal_mark({cell.text for _, cell in numeric}, whole, usual)

    def _add(self, header: str) -> None:
        field, unit, rank = self._meanings[header]
        own, column = self._fields.setdefault(field, {}), self.table.columns[header]
        made = {text: Cell(as_value(field, text), header, unit) for text in set(column.values())}
        rows = [row for row, text in column.items() if made[text].text]
        clashes = [row for row in rows if own.setdefault(row, made[column[row]]).header != header]
        if clashes and rank <= 0:
            message = f'means the same as "{brief(own[clashes[0]].header)}"; remove one'
            self.table.fault(clashes[0], header, message)
        elif clashes and clashes == rows:
            self.table.unused.append(header)

    def has(self, field: str) -> bool:
        return field in self._fields

    def of(self, field: str) -> dict[int, Cell]:
        """Give a field's cells that are not empty, by row."""
        return self._fields.get(field, {})

    def text(self, field: str, row: int) -> str:
        return cell.text if (cell := self.of(field).get(row)) else ""

    def headers(self, field: str) -> list[str]:
        return [header for header, meaning in self._meanings.items() if meaning.field == field]

    def is_chosen(self, field: str) -> bool:
        return any(self._meanings[header].rank == CHOSEN for header in self.headers(field))

    def fill(self, field: str, row: int, cell: Cell) -> None:
        """Give a row a cell, unless it has one."""
        self._fields.setdefault(field, {}).setdefault(row, cell)

    def reread(self, header: str, field: str) -> None:
        """Take a column for another field than its header says."""
        before = self._meanings[header].field
        self._meanings[header] = Header(field, rank=len(self._meanings))
        self._fields.pop(before, None)
        for each in (*self.headers(before), header):
            if each in self.table.unused:
                self.table.unused.remove(each)
            self._add(each)

    def drop(self, field: str) -> None:
        """Do without a field, whose columns are then named as unused."""
        self._fields.pop(field, None)
        self.table.unused += self.headers(field)

    def leave_out(self, rows: Collection[int], which: str, *, quietly: bool = False) -> None:
        self.table.leave_out(rows, which, quietly=quietly)
        for own in self._fields.values():
            for row in rows:
                own.pop(row, None)

    def read(
        self, field: str, convert: Callable[[Cell], T], *, needed: bool = True
    ) -> dict[int, T]:
        """Convert a field's cells, by row. A refused one is left out, and a fault if needed."""
        values, seen = {}, {}
        for row, cell in self.of(field).items():
            try:
                values[row] = seen[cell] if cell in seen else seen.setdefault(cell, convert(cell))
            except ValueError as error:
                if needed:
                    self.fault(row, field, str(error))
        return values

    def fault(self, row: int, field: str, message: str) -> None:
        cell = self.of(field).get(row)
        self.table.fault(row, cell.header if cell else [*self.headers(field), field][0], message)

    def spans(self, field: str, *, needed: bool = True) -> dict[int, timedelta]:
        return self.read(field, lambda c: read_span(c.text, self.mark, c.unit), needed=needed)

    def amount(self, field: str, cell: Cell) -> tuple[Decimal, str]:
        """A cell's worth, and the name of its unit."""
        return read_amount(cell.text, self.mark, UNITS.get(field, {}), cell.unit)

    def amounts(self, field: str, high: int) -> dict[int, Decimal]:
        return self.read(field, lambda cell: _between(cell, self.amount(field, cell)[0], 0, high))

    def whole(self, field: str, low: int, high: int = limits.AMOUNT) -> dict[int, int]:
        """Read a field's whole numbers, by row. An amount in another unit is rounded up."""

        def convert(cell: Cell) -> int:
            value, unit = self.amount(field, cell)
            if not (is_whole(value) or unit):
                base = {"cpu": " of MHz, or have a unit", "memory": " of MB, or have a unit"}
                raise ValueError(f'must be a whole number{base.get(field, "")}, got "{cell.text}"')
            return ceil(_between(cell, value, low, high))

        return self.read(field, convert)

    def cards(self, field: str, most: int) -> dict[int, int]:
        """Read a field's GPUs, by row, in thousandths of a card."""

        def convert(cell: Cell) -> int:
            value, _ = self.amount(field, cell)
            if _between(cell, value, 0, most) > 1 and not is_whole(value):
                raise ValueError(f'must be whole cards or a part of one, got "{cell.text}"')
            return max(round(value * 1000), 1) if value else 0

        return self.read(field, convert)


def as_value(field: str, text: str) -> str:
    """A field's text with plain spaces and digits, or empty for a word that stands for no value."""
    if field in _TEXTS:
        return text
    plain = text if field == "models" else unicodedata.normalize("NFKC", text)
    word = plain.lower()
    is_no_time = word in _NO_TIMES and field in ("start", "end", "wait")
    return "" if word in _BLANKS or is_no_time else plain


def _is_whole(field: str, cell: Cell) -> bool:
    """Whether a bare number in this cell must be whole."""
    if field == "cores":
        return cell.unit == "milli"
    return field in _WHOLE and (not cell.unit or UNITS[field][cell.unit] == 1)


def _between(cell: Cell, value: Decimal, low: int, high: int) -> Decimal:
    if not low <= value <= high:
        raise ValueError(f'must be from {low} to {high:,}, got "{cell.text}"')
    return value


def as_name(cell: Cell) -> str:
    """Read a cell as a name."""
    if len(cell.text.encode(errors="replace")) > limits.NAME_BYTES:
        raise ValueError(f"must be at most {limits.NAME_BYTES} bytes long")
    if re.search("[\ud800-\udfff]", cell.text):
        raise ValueError(f'"{brief(cell.text)}" holds half of a character')
    return cell.text


def as_models(cell: Cell) -> tuple[str, ...]:
    """Read a cell as a list of GPU models."""
    names = {each.strip() for each in re.split(r"[|,;\n]", cell.text)} - {""}
    return tuple(as_name(cell._replace(text=name)) for name in sorted(names))


def as_truth(cell: Cell) -> bool:
    """Read a cell as true or false."""
    if (truth := _TRUTHS.get(cell.text.lower())) is None:
        raise ValueError(f'must be true or false, or yes or no, got "{brief(cell.text)}"')
    return truth
