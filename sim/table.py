"""From CSV or JSON Lines to named columns of text. What they mean is decided elsewhere."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NoReturn

import attrs

from ..structs import Fault, InvalidInput, SteppeError
from ..structs.faults import brief

MAX_ROWS = 200_000
MAX_COLUMNS = 200
_MOST_FAULTS = 20
_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_MOST_LINES = 2**20 + 1
"""A whole sheet, which a spreadsheet may save with its empty rows."""
_LONGEST_LINE = 65_536
_TOO_LONG = f"has more than {MAX_ROWS:,} rows; split it, or give alike jobs a count"
_TOTALS = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.IGNORECASE)


class _ManyFaults(InvalidInput):
    """It lists only the first of them."""

    total = 0

    def __str__(self) -> str:
        heading = f"{self.subject} has {self.total:,} problems"
        rest = f"... and {self.total - len(self.faults):,} more"
        return "\n  ".join([heading, *map(str, self.faults), rest])


@attrs.define
class Table:
    """A row is known by its line in the file, which is also its number in a spreadsheet."""

    source: str
    separator: str = ","
    rows: list[int] = attrs.Factory(list)
    columns: dict[str, dict[int, str]] = attrs.Factory(dict)
    """By header, the cells that are not empty."""
    _faults: list[tuple[int, Fault]] = attrs.Factory(list)

    def add_row(self, row: int, cells: dict[str, str]) -> None:
        self.rows.append(row)
        for header, text in cells.items():
            column = self.columns.setdefault(header, {})
            if text:
                column[row] = sys.intern(text)  # most repeat
        self.check_size()

    def check_size(self) -> None:
        if len(self.rows) > MAX_ROWS:
            self.refuse(_TOO_LONG)
        if len(self.columns) > MAX_COLUMNS:
            self.refuse(f"has more than {MAX_COLUMNS} columns; remove those that are not needed")

    def fault(self, row: int, header: str, message: str) -> None:
        """Row 0 is the table as a whole."""
        place = [f"row {row}" if row else "", f'column "{brief(header)}"' if header else ""]
        self._faults.append((row, Fault(", ".join(filter(None, place)), message)))

    def raise_any(self) -> None:
        if not self._faults:
            return
        faults = [fault for _, fault in sorted(self._faults, key=lambda each: each[0])]
        if len(faults) <= _MOST_FAULTS:
            raise InvalidInput(self.source, faults)
        error = _ManyFaults(self.source, faults[:_MOST_FAULTS])
        error.total = len(faults)
        raise error

    def refuse(self, reason: str) -> NoReturn:
        raise SteppeError(f"{self.source} {reason}")


def read_table(source: str, text: str, is_header: Callable[[str], bool]) -> Table:
    """`is_header` tells the row of headers from any title above it."""
    table = Table(source)
    if re.match(r"\s*\[\s*[{\]]", text):
        table.refuse("is a JSON list; write JSON Lines, with one object on each line")
    lines = _lines(table, text)
    first = next((line for line in lines if line.strip() and not _is_comment(line)), "")
    if first.lstrip().startswith("{"):
        _read_json_lines(table, lines)
    else:
        _read_csv(table, lines, is_header)
    return table


def _lines(table: Table, text: str) -> list[str]:
    """What is far past a limit is refused before any cell is read."""
    lines = list(islice(io.StringIO(text, newline=None), _MOST_LINES + 1))
    filled = sum(1 for line in lines if line.strip(_SEPARATORS + " \n"))
    if not filled:
        table.refuse("is empty")
    if len(lines) > _MOST_LINES or filled > MAX_ROWS + _TITLE_LINES:
        table.refuse(_TOO_LONG)
    for row, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            table.refuse(f"has more than {_LONGEST_LINE:,} characters in row {row}")
    return lines


def _is_comment(line: str) -> bool:
    return line.startswith(("# ", "// ")) or line.strip() == "#"


def _read_csv(table: Table, lines: list[str], is_header: Callable[[str], bool]) -> None:
    start, table.separator = _find_header(table, lines, is_header)
    records = _records(table, lines, start)
    first, headers = next(records, (0, []))
    for header in filter(None, headers):
        if header in table.columns:
            table.fault(first, header, "appears twice; remove one")
        table.columns[header] = {}
    table.check_size()
    leading = ""
    for row, cells in records:
        # Joined files repeat their headers.
        if not cells or cells == headers or _is_comment(lines[row - 1]):
            continue
        if len(cells) > len(headers):
            advice = f'name its column, or put quotes around a cell that holds "{table.separator}"'
            table.fault(row, "", f'"{brief(cells[-1])}" is past the last header; {advice}')
            continue
        table.add_row(row, {key: cell for key, cell in zip(headers, cells, strict=False) if key})
        leading = next(filter(None, cells))
    if _TOTALS.fullmatch(leading):
        advice = "remove the row, or give the job another name"
        table.fault(table.rows.pop(), "", f'"{leading}" looks like a row of totals; {advice}')


def _find_header(
    table: Table, lines: list[str], is_header: Callable[[str], bool]
) -> tuple[int, str]:
    """The line and the separator that give the most headers."""
    declared = re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)
    separators = declared[1] if declared and declared[1] not in '" ' else _SEPARATORS

    def headers(choice: tuple[int, str]) -> int:
        line = lines[choice[0]].replace("\0", "")
        cells = next(csv.reader([line], delimiter=choice[1], skipinitialspace=True), [])
        return sum(map(is_header, filter(None, cells[:MAX_COLUMNS])))

    places = range(min(len(lines), _TITLE_LINES))
    # Of two lines that are as good, a comment is more likely to describe the other.
    choices = [(n, each) for n in places for each in separators]
    best = max(choices, key=lambda choice: (headers(choice), not _is_comment(lines[choice[0]])))
    if not headers(best):
        table.refuse('has no row of headers; start it with one such as "name,submit,duration,gpus"')
    return best


def _records(table: Table, lines: list[str], start: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and cells, without the empty ones at its end."""
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines[start:]),
        delimiter=table.separator,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        row = start + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            table.fault(row, "", f"cannot be split into cells ({error}); check its quotes")
            continue
        while cells and not cells[-1]:
            cells.pop()
        yield row, cells


def _read_json_lines(table: Table, lines: list[str]) -> None:
    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_unique
    )
    for row, line in enumerate(lines, 1):
        if not line.strip() or _is_comment(line):
            continue
        try:
            record = decoder.decode(line)
            if not isinstance(record, dict):
                raise ValueError("must be a JSON object")
            table.add_row(row, {key: _as_cell(value) for key, value in record.items()})
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
            table.fault(row, "", f"is not one whole JSON object: {cause}")
        except RecursionError:
            table.fault(row, "", "is nested too deeply")
        except ValueError as error:
            table.fault(row, "", str(error))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f'"{brief(key)}" appears twice; remove one')
        record[key] = value
    return record


def _as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return "|".join(map(_as_cell, value))
    return "" if value is None else json.dumps(value)
