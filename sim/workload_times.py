"""When each row of a workload is submitted, and how long it runs."""

from datetime import UTC, datetime, timedelta

from .table_dates import is_date, is_day_first, read_date
from .table_numbers import is_bare_number
from .table_spans import MAX_YEARS, read_span
from .workload_cells import Cell, Cells

Spans = dict[int, timedelta]
"""By row."""

_UNIX_TIMES = timedelta(seconds=10**9)
"""Since 2001. No workload means to start after 31 idle years."""
_DAY_NUMBERS = (timedelta(seconds=40_000), timedelta(seconds=55_000))
"""A spreadsheet keeps the dates from 2009 to 2050 as these numbers."""


def read_times(cells: Cells) -> tuple[Spans, Spans]:
    """The submit times, from the start, and the durations."""
    # With durations given, the end may be that of a job that waited first.
    fields = ("submit",) if cells.has("duration") else ("submit", "end")
    texts = {cell.text for field in fields for cell in cells.of(field).values()}
    if any(map(is_date, texts)):
        submits, *ends = _from_dates(cells, fields, is_day_first(texts))
    else:
        submits, *ends = _from_spans(cells, fields)
    if ends:
        _require(cells, "end", "has no value; every job needs an end or a duration")
        return submits, _until(cells, submits, ends[0])
    _require(cells, "duration", "has no value; every job needs a duration")
    return submits, _spans(cells, "duration")


def _require(cells: Cells, field: str, message: str) -> None:
    """A column that is missing altogether has its own fault."""
    for row in cells.table.rows if cells.has(field) else ():
        if row not in cells.of(field):
            cells.fault(row, field, message)


def _spans(cells: Cells, field: str) -> Spans:
    return cells.read(field, lambda cell: read_span(cell.text, cells.mark, cell.unit))


def _from_spans(cells: Cells, fields: tuple[str, ...]) -> list[Spans]:
    columns = [_spans(cells, field) for field in fields]
    submits = columns[0]
    _refuse_day_numbers(cells, submits)
    if (start := min(submits.values(), default=timedelta(0))) < _UNIX_TIMES:
        return columns
    _require(cells, "submit", "has no value, though other rows have Unix times")
    return [{row: span - start for row, span in each.items()} for each in columns]


def _refuse_day_numbers(cells: Cells, submits: Spans) -> None:
    low, high = _DAY_NUMBERS
    given = cells.of("submit")

    def could_be_one(row: int) -> bool:
        cell = given[row]
        return low < submits[row] < high and not cell.unit and is_bare_number(cell.text)

    if all(map(could_be_one, submits)) and (
        row := next((row for row, span in submits.items() if span.microseconds), None)
    ):
        advice = 'format the column as dates, or name it "submit_seconds"'
        message = f'"{given[row].text}" could be seconds or a spreadsheet\'s day number; {advice}'
        cells.fault(row, "submit", message)


def _from_dates(cells: Cells, fields: tuple[str, ...], day_first: bool | None) -> list[Spans]:
    zoned: list[bool] = []

    def convert(cell: Cell) -> datetime:
        moment = read_date(cell.text, day_first)
        zoned.append(moment.tzinfo is not None)
        if zoned[-1] != zoned[0]:
            has = "has a time zone" if zoned[-1] else "has no time zone"
            raise ValueError(f'"{cell.text}" {has}, unlike the first date; give all one, or none')
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    columns = [cells.read(field, convert) for field in fields]
    if not cells.has("submit"):
        cells.table.fault(0, "", 'the ends are dates, so add a column named "submit"')
    _require(cells, "submit", "has no value, though other rows have dates")
    if not columns[0]:
        return [{} for _ in columns]
    first, start = min(columns[0].items(), key=lambda each: each[1])
    if (max(max(c.values(), default=start) for c in columns) - start).days > MAX_YEARS * 365:
        cells.fault(first, "submit", f"is more than {MAX_YEARS} years before another date")
    return [{row: moment - start for row, moment in each.items()} for each in columns]


def _until(cells: Cells, submits: Spans, ends: Spans) -> Spans:
    durations = {row: end - submits.get(row, timedelta(0)) for row, end in ends.items()}
    for row, duration in durations.items():
        if duration < timedelta(0):
            cells.fault(row, "end", f'"{cells.of("end")[row].text}" is before the submit time')
    return durations
