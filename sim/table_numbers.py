"""Numbers as spreadsheets write them, with either decimal mark and with thousands set apart."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal

from babel import Locale
from babel.numbers import parse_decimal

from ..structs.caches import cached
from ..structs.errors import brief

NUMBER = r"[+-]?[0-9.,](?:[0-9.,]|[ '\u2019](?=[0-9]{3}))*(?:e[+-]?[0-9]{1,2})?"
Units = Mapping[str, Decimal]
"""What each is worth, by its name in lower case."""

LONGEST_CELL = 80
_AMOUNT = re.compile(rf"({NUMBER}) *([a-z%]*)")
_LOCALES = {".": (Locale("en"), Locale("en", "IN")), ",": (Locale("de"),)}
"""By decimal mark, those whose ways of grouping digits are taken."""
_ONE_GROUPING = {
    mark: str.maketrans(dict.fromkeys(" '\u2019", other)) for mark, other in (".,", ",.")
}
_SHAPE = str.maketrans("023456789", "1" * 9)


def _readings(number: str) -> dict[str, Decimal]:
    """Give its value under each decimal mark with which it is well formed."""
    if number.isdecimal():
        return dict.fromkeys(_LOCALES, Decimal(number))
    digits = number.lstrip("+-").partition("e")[0]
    return {
        mark: parse_decimal(number.translate(_ONE_GROUPING[mark]), _LOCALES[mark][0])
        for mark in _marks(digits[0] + digits[1:].translate(_SHAPE))
    }


@cached(1024)
def _marks(shape: str) -> list[str]:
    """List the decimal marks that suit numbers of a shape. Babel's check is too slow for each."""

    def suits(mark: str, locale: Locale) -> bool:
        with suppress(ValueError, ArithmeticError):
            parse_decimal(shape.translate(_ONE_GROUPING[mark]), locale, strict=True)
            return True
        return False

    return [mark for mark, own in _LOCALES.items() if any(suits(mark, each) for each in own)]


def decimal_mark(cells: Collection[str], whole: Iterable[str], usual: str) -> str:
    """Find the one mark that a table's numbers show, else `usual`. Empty if it cannot be told.

    The cells in `whole` must be whole numbers, so that 16,384 there settles 12,000 elsewhere.
    """
    shown = set()
    for cell in cells:
        if ("," in cell or "." in cell) and (match := _match(cell)):
            readings = _readings(match[1])
            shown.update(readings if len(readings) == 1 else ())
    if shown:
        return shown.pop() if len(shown) == 1 else ""
    has_commas = any("," in cell and _match(cell) for cell in cells)
    return _by_wholes(whole) if has_commas or not usual else usual


def _by_wholes(cells: Iterable[str]) -> str:
    shown = set()
    for cell in cells:
        if (match := _match(cell)) and not match[2]:
            marks = [mark for mark, value in _readings(match[1]).items() if is_whole(value)]
            shown.update(marks if len(marks) == 1 else ())
    return shown.pop() if len(shown) == 1 else ""


def _match(cell: str) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(cell.lower()) if len(cell) <= LONGEST_CELL else None


def is_whole(value: Decimal) -> bool:
    """Say whether a number has no fraction."""
    return value == value.to_integral_value()


def is_bare_number(cell: str) -> bool:
    """Say whether a cell is a number with no unit."""
    return bool((match := _match(cell)) and not match[2] and _readings(match[1]))


def read_number(text: str, mark: str) -> Decimal:
    """Read a number. One that reads two ways needs the table's decimal mark."""
    readings = _readings(text)
    if not readings:
        raise ValueError(f'"{text}" is not a number')
    values = sorted(set(readings.values()))
    if len(values) == 1:
        return values[0]
    if not mark:
        small, large = (f"{value.normalize():f}" for value in values)
        fraction = f", or {text}0 for the fraction" if "." in small else ""
        raise ValueError(
            f'"{text}" could be {small} or {large}; write it with no thousands separator{fraction}'
        )
    return readings[mark]


def read_amount(cell: str, mark: str, units: Units, unit: str = "") -> tuple[Decimal, str]:
    """Read a number's worth and its unit's name, which is `unit` unless the cell has one."""
    if not (match := _match(cell)):
        raise ValueError(f'"{brief(cell)}" is not a number')
    unit = match[2] or unit
    if unit and unit not in units:
        advice = f"use {', '.join(units)} or none" if units else "write a plain number"
        raise ValueError(f'"{cell}" has an unknown unit; {advice}')
    return read_number(match[1], mark) * units.get(unit, 1), unit
