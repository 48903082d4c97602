"""Numbers as spreadsheets write them, with either decimal mark and with thousands set apart."""

import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

from ..structs.validation.faults import brief

NUMBER = r"[+-]?[0-9.,](?:[0-9.,]|[ '\u2019](?=[0-9]{3}))*(?:e[+-]?[0-9]{1,2})?"
Units = Mapping[str, Decimal]
"""What each is worth, by its name in lower case."""

LONGEST_CELL = 80
_AMOUNT = re.compile(rf"({NUMBER}) *([a-z%]*)")
_GROUPING = {".": ", '\u2019", ",": ". '\u2019"}
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])"
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{2,3}})*[{grouping}][0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?(?:e[+-]?[0-9]+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(grouping)})
    for mark, grouping in _GROUPING.items()
}


def _readings(number: str) -> dict[str, Decimal]:
    """Its value under each decimal mark with which it is well formed."""
    return {
        mark: Decimal(number.translate(_PLAIN[mark]))
        for mark, form in _FORMS.items()
        if form.fullmatch(number)
    }


def decimal_mark(cells: Collection[str], whole: Iterable[str], usual: str) -> str:
    """The one mark that a table's numbers show, else `usual`. Empty if it cannot be told.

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
    return value == value.to_integral_value()


def is_bare_number(cell: str) -> bool:
    return bool((match := _match(cell)) and not match[2] and _readings(match[1]))


def read_number(text: str, mark: str) -> Decimal:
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
    """The worth of a number and the name of its unit, which is `unit` unless the cell has one."""
    if not (match := _match(cell)):
        raise ValueError(f'"{brief(cell)}" is not a number')
    unit = match[2] or unit
    if unit and unit not in units:
        advice = f"use {', '.join(units)} or none" if units else "write a plain number"
        raise ValueError(f'"{cell}" has an unknown unit; {advice}')
    return read_number(match[1], mark) * units.get(unit, 1), unit
