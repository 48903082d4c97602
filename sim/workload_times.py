"""When each row of a workload is submitted, and how long it runs. No past wait is part of that."""

import re
from datetime import UTC, datetime, timedelta

from .table_numbers import is_bare_number
from .table_times import MAX_YEARS, is_date, is_day_first, read_date
from .workload_cells import Cell, Cells, as_value
from .workload_columns import MOMENTS, key_of, option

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


NEVER_STARTED = "of jobs that never started"
_ZERO, _ROUNDING = timedelta(0), timedelta(seconds=1)
_TELLS_OF_A_WAIT = re.compile(
    "(?<!re)start|began|begin|launch|dispatch|schedul|wait|pending|queue|delay"
    "|(?:allocat|admi|assign|place|deploy|exec|run).*(?:at|date|time)$"
)
_SHORT_CLOCK = re.compile("[0-9]+:[0-9]{2}")
_OF_RESEARCH_TRACES = {"vc", "gpunum", "cpunum", "nodenum"}
"""Headers of Helios, Acme and their kin, whose `queue` is the seconds that a job waited."""


def read_times(cells: Cells) -> tuple[Spans, Spans]:
    """The submit times, from the start, and the durations. Jobs that did not run are left out."""
    if not (cells.has("duration") or cells.has("end")):
        advice = f'add one named "duration", or name it with {option("HEADER", "duration")}'
        cells.table.fault(0, "", f"no column says how long the jobs run; {advice}")
        return {}, {}
    lacks_durations = any(row not in cells.of("duration") for row in cells.table.rows)
    moments = Moments(cells, all_needed=lacks_durations and cells.has("end"))
    _tell_waits_from_queues(cells, moments)
    past = _Past(cells, moments, lacks_durations)
    durations = past.run_times()
    return moments.from_start(past.submits), durations


class _Past:
    """What a table says of when its jobs waited and ran."""

    def __init__(self, cells: Cells, moments: Moments, lacks_durations: bool) -> None:
        self._cells, self._moments = cells, moments
        self._given, self._ends = cells.spans("duration"), moments.ends
        waits = cells.spans("wait", needed=lacks_durations and not cells.has("start"))
        if cells.of("wait") and not waits:
            cells.drop("wait")
        self._knows_starts = cells.has("start") or cells.has("wait")
        self.submits = moments.submits
        if moments.arrival == "start":
            self.submits = {row: at - waits.get(row, _ZERO) for row, at in moments.starts.items()}
        self._starts = {row: self._submit(row) + wait for row, wait in waits.items()}
        self._starts |= moments.starts

    def _submit(self, row: int) -> timedelta:
        return self.submits.get(row, _ZERO)

    def run_times(self) -> Spans:
        if self._knows_starts:
            self._leave_out_what_did_not_run()
        elif self._cells.has("duration"):
            if self._ends and all(map(self._is_whole_life, self._ends)):
                self._refuse_unread_waits()
            self._cells.drop("end")
        else:
            self._refuse_unread_waits()
            if self._cells.has("submit"):
                assumed = "each job is taken to run from its submission"
                self._cells.table.warn(f'there is no "start", so {assumed}')
        times = {row: self._run_time(row) for row in self._cells.table.rows}
        return {row: time for row, time in times.items() if time is not None}

    def _leave_out_what_did_not_run(self) -> None:
        cells = self._cells
        cells.leave_out([row for row in cells.table.rows if self._only_waited(row)], NEVER_STARTED)
        if not cells.has("end"):
            return
        unended = [row for row in cells.table.rows if row not in cells.of("end")]
        timed = cells.of("duration")
        cells.leave_out([row for row in unended if row not in timed], "of jobs that had not ended")
        if cut := [row for row in unended if row in timed and row in self._starts]:
            jobs = f"{len(cut):,} job{'s' * (len(cut) > 1)}"
            cells.table.warn(f"the time so far is used for {jobs} with no end, from row {cut[0]}")

    def _only_waited(self, row: int) -> bool:
        cells = self._cells
        if row in cells.of("start") or (row in cells.of("wait") and not cells.has("start")):
            return False
        if row in cells.of("duration"):
            return self._given.get(row) == _ZERO or self._is_whole_life(row)
        # With neither time, it was there before the table's own start.
        was_there = self._moments.arrival == "submit" and row not in cells.of("submit")
        return self._moments.are_absolute or not was_there

    def _is_whole_life(self, row: int) -> bool:
        """Whether a duration is from the submission to the end, as in Acme's trace of Kalos."""
        given, end = self._given.get(row), self._ends.get(row)
        if given is None or end is None or self._moments.arrival != "submit":
            return False
        return abs(end - self._submit(row) - given) < _ROUNDING

    def _refuse_unread_waits(self) -> None:
        table = self._cells.table
        for header in (each for each in table.unused if _TELLS_OF_A_WAIT.search(key_of(each))):
            if any(text[0].isdecimal() or is_date(text) for text in table.columns[header].values()):
                ways = ", ".join(option(header, each) for each in ("start", "wait"))
                words = "may tell how long a job waited, which is no part of its run"
                table.fault(0, header, f"{words}; give {ways} or {option(header)}")

    def _run_time(self, row: int) -> timedelta | None:
        """Work out how long a row's job ran. None for a row with a fault."""
        cells, start = self._cells, self._starts.get(row)
        if row in cells.of("duration"):
            waited = start is not None and start - self._submit(row) >= _ROUNDING
            if not (waited and self._is_whole_life(row)):
                return self._given.get(row)
        elif not cells.has("end"):
            return cells.fault(row, "duration", "has no value; every job needs a duration")
        elif row not in cells.of("end"):
            return cells.fault(row, "end", "has no value; every job needs an end or a duration")
        return self._until_end(row, start) if row in self._ends else None

    def _until_end(self, row: int, start: timedelta | None) -> timedelta:
        cells, what = self._cells, "submit time" if start is None else "start"
        time = self._ends[row] - (self._submit(row) if start is None else start)
        if time < _ZERO:
            cells.fault(row, "end", f'"{cells.text("end", row)}" is before the {what}')
        elif time.days > MAX_YEARS * 365 and row in self.submits:
            cells.fault(row, "end", f"is more than {MAX_YEARS} years after the {what}")
        return time


def _tell_waits_from_queues(cells: Cells, moments: Moments) -> None:
    """Read a column `queue` of numbers or times as waits if the table shows that, or else ask."""
    header = next((each for each in cells.headers("queue") if key_of(each) == "queue"), None)
    if header is None or cells.is_chosen("queue"):
        return
    own = {r: as_value("wait", c.text) for r, c in cells.of("queue").items() if c.header == header}
    waits = cells.spans("queue", needed=False)
    times = {
        row: text
        for row, text in own.items()
        if row in waits or is_bare_number(text) or _SHORT_CLOCK.fullmatch(text)
    }
    are_times = len(times) >= sum(map(bool, own.values())) / 2 > 0
    is_of_a_trace = not _OF_RESEARCH_TRACES.isdisjoint(map(key_of, cells.table.columns))
    agrees = _agree_with_starts(waits, moments)
    if agrees or (are_times and is_of_a_trace):
        cells.reread(header, "wait")
    elif are_times and (row := _first_in_doubt(cells, times, disagrees=agrees is False)):
        ways = f"{option(header, 'queue')} or {option(header, 'wait')}"
        cells.fault(row, "queue", f'"{own[row]}" could be a name or a time waited; give {ways}')


def _first_in_doubt(cells: Cells, times: dict[int, str], *, disagrees: bool) -> int | None:
    """The first row whose number or time cannot pass for a queue's name."""
    if cells.has("wait"):
        return None
    if disagrees:
        # A time with a unit may only have been rounded.
        return next((row for row, text in times.items() if not is_bare_number(text)), None)
    could_be_run_time = cells.has("end") and not cells.has("start")
    return next((row for row, text in times.items() if text[1:] or could_be_run_time), None)


def _agree_with_starts(waits: Spans, moments: Moments) -> bool | None:
    """Whether most are a start less a submit time, in some unit. None if nothing shows it."""
    rows = waits.keys() & moments.starts.keys() & moments.submits.keys()
    pairs = [(waits[row], moments.starts[row] - moments.submits[row]) for row in rows]

    def agreeing(unit: int) -> int:
        near = _ROUNDING * unit
        return sum(
            abs(wait * unit - waited) < min(near, waited / 2 + _ROUNDING) for wait, waited in pairs
        )

    return any(agreeing(unit) > len(pairs) / 2 for unit in (1, 60, 3600)) if pairs else None
