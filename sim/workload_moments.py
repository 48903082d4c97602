"""The submit, start and end columns of a workload, on one scale of time."""

from datetime import UTC, datetime, timedelta

from .table_dates import is_date, is_day_first, read_date
from .table_numbers import is_bare_number
from .table_spans import MAX_YEARS
from .workload_cells import Cell, Cells
from .workload_headers import MOMENTS

Spans = dict[int, timedelta]
"""By row."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX_TIMES = timedelta(seconds=10**9)
"""Since 2001. No workload means to start after 31 idle years."""
_DAY_NUMBERS = (timedelta(seconds=40_000), timedelta(seconds=55_000))
"""A spreadsheet keeps the dates from 2009 to 2050 as these numbers."""


class Moments:
    """The submit, start and end times. Dates and Unix times count from 1970, others from 0."""

    def __init__(self, cells: Cells, *, all_needed: bool) -> None:
        """Read them. Unless `all_needed`, only the arrivals must be readable."""
        self._cells = cells
        self.arrival = "start" if cells.has("start") and not cells.of("submit") else "submit"
        """The field that says when a job arrives."""
        needed = MOMENTS if all_needed else (self.arrival,)
        texts = {field: {cell.text for cell in cells.of(field).values()} for field in MOMENTS}
        self._has_dates = any(is_date(text) for field in needed for text in texts[field])
        self._day_first = is_day_first(set().union(*texts.values())) if self._has_dates else None
        self._zoned: bool | None = None
        self.submits, self.starts, self.ends = (self._read(f, f in needed) for f in MOMENTS)
        self._arrivals = self.submits if self.arrival == "submit" else self.starts
        times = [each for each in self._arrivals.values() if each or self.arrival == "submit"]
        self.are_absolute = self._has_dates or min(times, default=timedelta(0)) >= _UNIX_TIMES
        if not self._has_dates:
            self._refuse_day_numbers()
        if self.are_absolute:
            self._forget_zeros()

    def _read(self, field: str, needed: bool) -> Spans:
        cells = self._cells
        if self._has_dates:
            values = cells.read(field, self._date, needed=needed)
        else:
            values = cells.spans(field, needed=needed)
        if cells.of(field) and not (values or needed):
            cells.drop(field)
        return values

    def _date(self, cell: Cell) -> timedelta:
        moment = read_date(cell.text, self._day_first)
        is_zoned = moment.tzinfo is not None
        if self._zoned is None:
            self._zoned = is_zoned
        if is_zoned != self._zoned:
            has = "has a time zone" if is_zoned else "has no time zone"
            raise ValueError(f'"{cell.text}" {has}, unlike the first date; give all one, or none')
        return (moment if is_zoned else moment.replace(tzinfo=UTC)) - _EPOCH

    def _forget_zeros(self) -> None:
        """Drop the Unix time 0, in any zone, which databases write for what has not happened."""
        for field, values in (("start", self.starts), ("end", self.ends)):
            for row in [row for row, each in values.items() if each.days in (-1, 0)]:
                del values[row], self._cells.of(field)[row]

    def _refuse_day_numbers(self) -> None:
        low, high = _DAY_NUMBERS
        field, arrivals = self.arrival, self._arrivals
        given = self._cells.of(field)

        def could_be_one(row: int) -> bool:
            cell = given[row]
            return low < arrivals[row] < high and not cell.unit and is_bare_number(cell.text)

        if all(map(could_be_one, arrivals)) and (
            row := next((row for row, span in arrivals.items() if span.microseconds), None)
        ):
            doubt = "could be seconds or a spreadsheet's day number"
            advice = f'format the column as dates, or name it "{field}_seconds"'
            self._cells.fault(row, field, f'"{given[row].text}" {doubt}; {advice}')

    def from_start(self, arrivals: Spans) -> Spans:
        """Count the arrivals of the rows that are kept from the simulation's start."""
        cells, field = self._cells, self.arrival
        kept = {row: arrivals[row] for row in cells.table.rows if row in arrivals}
        if not self.are_absolute:
            return {row: max(each, timedelta(0)) for row, each in kept.items()}
        if not cells.has(field):
            cells.table.fault(0, "", 'the ends are dates, so add a column named "submit"')
            return {}
        kind = "dates" if self._has_dates else "Unix times"
        for row in (row for row in cells.table.rows if row not in cells.of(field)):
            cells.fault(row, field, f"has no value, though other rows have {kind}")
        first, start = min(kept.items(), key=lambda each: each[1], default=(0, timedelta(0)))
        if (max(kept.values(), default=start) - start).days > MAX_YEARS * 365:
            cells.fault(first, field, f"is more than {MAX_YEARS} years before another date")
        return {row: each - start for row, each in kept.items()}
