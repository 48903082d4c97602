"""From CSV or JSON Lines to named columns of text. What they mean is decided elsewhere."""

import csv
import io
import json
import logging
import re
import sys
from collections.abc import Callable, Collection, Iterator
from itertools import islice, pairwise
from typing import Any, NoReturn

import attrs

from ..structs.errors import Fault, InvalidInput, SteppeError, brief, printable

_log = logging.getLogger("steppe.sim")

MAX_ROWS = 200_000
MAX_COLUMNS = 200
_MOST_FAULTS = 20
_SEPARATORS = ",;\t|"
TITLE_LINES = 100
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
    """Named columns of text. A row is known by its line, which is its number in a spreadsheet."""

    source: str
    separator: str = ","
    rows: list[int] = attrs.Factory(list)
    columns: dict[str, dict[int, str]] = attrs.Factory(dict)
    """By header, the cells that are not empty."""
    unused: list[str] = attrs.Factory(list)
    """The headers of the columns that have no effect."""
    _faults: list[tuple[int, Fault]] = attrs.Factory(list)
    _left_out: list[str] = attrs.Factory(list)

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
        """Note a fault. Row 0 is the table as a whole."""
        place = [f"row {row}" if row else "", f'column "{brief(header)}"' if header else ""]
        self._faults.append((row, Fault(", ".join(filter(None, place)), message)))

    def leave_out(self, rows: Collection[int], which: str, *, quietly: bool = False) -> None:
        """Take away rows, and their faults. `which` goes on from "3 rows": "of job steps"."""
        if not rows:
            return
        gone = set(rows)
        self.rows = [row for row in self.rows if row not in gone]
        self._faults = [each for each in self._faults if each[0] not in gone]
        self._left_out.append(words := f"{len(gone):,} row{'s' * (len(gone) > 1)} {which}")
        if self.rows and not quietly:
            self.warn(f"left out {words}, from row {min(gone)}")

    def warn(self, message: str) -> None:
        _log.warning("%s: %s", self.source, message)

    def warn_of_unused(self) -> None:
        if names := [f'"{printable(brief(each))}"' for each in self.columns if each in self.unused]:
            self.warn(f"columns that are not used: {', '.join(names)}")

    def require_rows(self) -> None:
        if self.rows:
            return
        self.raise_any()
        if self._left_out:
            self.refuse(f"has no job to replay, only {' and '.join(self._left_out)}")
        self.refuse("has no jobs; add a row for each under the headers")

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


def read_rows(table: Table, lines: list[str], is_header: Callable[[str], bool]) -> None:
    """Fill a table from CSV or JSON Lines. `is_header` tells headers from a title above them."""
    first = next((line for line in lines if line.strip() and not _is_comment(line)), "")
    if first.lstrip().startswith("{"):
        _read_json_lines(table, lines)
    else:
        _read_csv(table, lines, is_header)


def split_lines(table: Table, text: str) -> list[str]:
    """Split a file into lines. What is far past a limit is refused before any cell is read."""
    if re.match(r"\s*\[\s*[{\]]", text):
        table.refuse("is a JSON list; write JSON Lines, with one object on each line")
    lines = list(islice(io.StringIO(text, newline=None), _MOST_LINES + 1))
    filled = sum(1 for line in lines if line.strip(_SEPARATORS + " \n"))
    if not filled:
        table.refuse("is empty")
    if len(lines) > _MOST_LINES or filled > MAX_ROWS + TITLE_LINES:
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
    leading, nameless = "", [n for n, header in enumerate(headers) if not header]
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
        # Spreadsheets and data frames number their rows in a first column with no header.
        for n in [n for n in nameless if n < len(cells) and cells[n]]:
            if n or not cells[n].isdecimal():
                nameless.remove(n)
                table.warn(f"column {n + 1} has no header, and is not used")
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

    places = range(min(len(lines), TITLE_LINES))
    # Of two lines that are as good, a comment is more likely to describe the other.
    choices = [(n, each) for n in places for each in separators]
    best = max(choices, key=lambda choice: (headers(choice), not _is_comment(lines[choice[0]])))
    if not headers(best):
        table.refuse('has no row of headers; start it with one such as "name,submit,duration,gpus"')
    _refuse_earlier_table(table, lines[: best[0]], best[1], is_header)
    return best


def _refuse_earlier_table(
    table: Table, above: list[str], separator: str, is_header: Callable[[str], bool]
) -> None:
    """Refuse rows with other headers, which would pass for a title."""
    for row, (line, below) in enumerate(pairwise(above), 1):
        known = [is_header(cell) for cell in line.split(separator)[:MAX_COLUMNS] if cell.strip()]
        is_table = line.count(separator) == below.count(separator) and re.search("[0-9]", below)
        if is_table and sum(known) > max(1, len(known) / 2) and not _is_comment(line):
            table.refuse(f"has other headers in row {row} than in row {len(above) + 1}; split it")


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
