"""A workload's cells by field, and their values."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from math import ceil
from typing import NamedTuple, TypeVar

from ..structs import limits
from ..structs.faults import brief
from .table import Table
from .table_numbers import decimal_mark, is_whole, read_amount
from .workload_headers import UNITS, understand

T = TypeVar("T")

_TEXTS = ("name", "id", "queue")
_WHOLE = ("count", "cpu", "memory", "millicores", "priority")
_NUMERIC = (*_WHOLE, "submit", "duration", "end", "gpus", "fraction")
_BLANKS = {"-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "nan", "none", "null", "\\n"}
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "x", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}


class Cell(NamedTuple):
    text: str
    header: str
    unit: str
    """The header's."""


class Cells:
    """In JSON Lines, rows may spell a field differently, so each cell keeps its header."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._fields: dict[str, dict[int, Cell]] = {}
        for header, (field, unit) in understand(table).items():
            self._add(field, header, unit)
        self.mark = decimal_mark(
            {cell.text for field in _NUMERIC for cell in self.of(field).values()},
            {c.text for field in _WHOLE for c in self.of(field).values() if _is_base(field, c)},
            # A spreadsheet that writes decimal commas separates cells with something else.
            usual="." if table.separator == "," else "",
        )

    def _add(self, field: str, header: str, unit: str) -> None:
        own, clash = self._fields.setdefault(field, {}), None
        column = self.table.columns[header]
        made = {text: Cell(_cleaned(field, text), header, unit) for text in set(column.values())}
        for row, text in column.items():
            if (cell := made[text]).text and own.setdefault(row, cell) is not cell:
                clash = clash or row
        if clash:
            message = f'means the same as "{brief(own[clash].header)}"; remove one'
            self.table.fault(clash, header, message)

    def has(self, field: str) -> bool:
        return field in self._fields

    def of(self, field: str) -> dict[int, Cell]:
        """By row, those that are not empty."""
        return self._fields.get(field, {})

    def read(self, field: str, convert: Callable[[Cell], T]) -> dict[int, T]:
        """By row, the values. A cell that `convert` refuses is left out, and is a fault."""
        values, seen = {}, {}
        for row, cell in self.of(field).items():
            try:
                values[row] = seen[cell] if cell in seen else seen.setdefault(cell, convert(cell))
            except ValueError as error:
                self.fault(row, field, str(error))
        return values

    def fault(self, row: int, field: str, message: str) -> None:
        cell = self.of(field).get(row)
        self.table.fault(row, cell.header if cell else field, message)

    def whole(self, field: str, low: int, high: int = limits.AMOUNT) -> dict[int, int]:
        """An amount in another unit is rounded up."""

        def convert(cell: Cell) -> int:
            value, unit = read_amount(cell.text, self.mark, UNITS.get(field, {}), cell.unit)
            if not (is_whole(value) or unit):
                base = {"cpu": " of MHz, or have a unit", "memory": " of MB, or have a unit"}
                raise ValueError(f'must be a whole number{base.get(field, "")}, got "{cell.text}"')
            return ceil(_between(cell, value, low, high))

        return self.read(field, convert)

    def cards(self, field: str, most: int) -> dict[int, int]:
        """In thousandths of a card."""

        def convert(cell: Cell) -> int:
            value, _ = read_amount(cell.text, self.mark, UNITS[field], cell.unit)
            if _between(cell, value, 0, most) > 1 and not is_whole(value):
                raise ValueError(f'must be whole cards or a part of one, got "{cell.text}"')
            return max(round(value * 1000), 1) if value else 0

        return self.read(field, convert)


def _cleaned(field: str, text: str) -> str:
    """Empty for a word that stands for no value. NFKC makes plain spaces of no-break ones."""
    if field in _TEXTS:
        return text
    plain = text if field == "models" else unicodedata.normalize("NFKC", text)
    return "" if plain.lower() in _BLANKS else plain


def _is_base(field: str, cell: Cell) -> bool:
    return not cell.unit or UNITS[field][cell.unit] == 1


def _between(cell: Cell, value: Decimal, low: int, high: int) -> Decimal:
    if not low <= value <= high:
        raise ValueError(f'must be from {low} to {high:,}, got "{cell.text}"')
    return value


def as_name(cell: Cell) -> str:
    if len(cell.text.encode(errors="replace")) > limits.NAME_BYTES:
        raise ValueError(f"must be at most {limits.NAME_BYTES} bytes long")
    if re.search("[\ud800-\udfff]", cell.text):
        raise ValueError(f'"{brief(cell.text)}" holds half of a character')
    return cell.text


def as_models(cell: Cell) -> tuple[str, ...]:
    names = {each.strip() for each in re.split(r"[|,;\n]", cell.text)} - {""}
    return tuple(as_name(cell._replace(text=name)) for name in sorted(names))


def as_truth(cell: Cell) -> bool:
    if (truth := _TRUTHS.get(cell.text.lower())) is None:
        raise ValueError(f'must be true or false, or yes or no, got "{brief(cell.text)}"')
    return truth
