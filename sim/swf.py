"""The Standard Workload Format: https://www.cs.huji.ac.il/labs/parallel/workload/swf.html."""

import re
from collections import defaultdict
from datetime import timedelta

from .table import Table
from .workload_cells import Cell, Cells
from .workload_columns import Header, key_of
from .workload_times import NEVER_STARTED

_COLUMNS = {
    "Job Number": Header("id"),
    "Submit Time": Header("submit", "s"),
    "Wait Time": None,
    "Run Time": Header("duration", "s"),
    "Allocated Processors": Header("cores"),
    "Average CPU Time": None,
    "Used Memory": Header("memory_per_core", "kb", rank=1),
    "Requested Processors": Header("cores", rank=1),
    "Requested Time": None,
    "Requested Memory": Header("memory_per_core", "kb"),
    "Status": Header("status"),
    "User": None,
    "Group": None,
    "Executable": None,
    "Queue Number": Header("queue"),
    "Partition": None,
    "Preceding Job": None,
    "Think Time": None,
}
HEADERS = {key_of(name): header for name, header in _COLUMNS.items() if header}
_NEVER_ZERO = {name for name in _COLUMNS if name.endswith(("Processors", "Memory"))}
_NUMBERS = re.compile(r"\s*(?:-?[0-9][0-9.e+]*\s+){4}")
_UNKNOWN, _ZERO = re.compile(r"-1(?:\.0*)?"), re.compile(r"0+(?:\.0*)?")
_PARTS, _CANCELLED = ("2", "3", "4"), "5"
"""Statuses. A job that was swapped out may have a line for each part of its run."""


def _fields(line: str) -> list[str]:
    return line.partition(";")[0].split()


def is_log(lines: list[str]) -> bool:
    """Whether, after any comments that begin with `;`, it has numbers set apart by spaces."""
    first = next((line for line in lines if line.strip() and line.lstrip()[0] != ";"), "")
    return _NUMBERS.match(first) is not None and len(_fields(first)) > 4


def read_rows(table: Table, lines: list[str]) -> None:
    """Fill a table, in which a value that is not known has no cell."""
    for row, line in enumerate(lines, 1):
        if len(fields := _fields(line)) >= len(_COLUMNS):
            names = [*_COLUMNS, *(f"Field {n + 1}" for n in range(len(_COLUMNS), len(fields)))]
            pairs = zip(names, fields, strict=True)
            table.add_row(row, {name: text for name, text in pairs if _is_known(name, text)})
        elif fields:
            words = f"has {len(fields)} fields; the Standard Workload Format has {len(_COLUMNS)}"
            table.fault(row, "", words)
    needed = {"Submit Time": {}, "Run Time": {}, "Allocated Processors": {}}
    table.columns = needed | table.columns


def _is_known(name: str, text: str) -> bool:
    return not (_UNKNOWN.fullmatch(text) or (name in _NEVER_ZERO and _ZERO.fullmatch(text)))


def translate(cells: Cells) -> None:
    """Leave one row for each job that ran."""
    cells.mark = "."
    cells.drop("wait")  # one that is not known does not say that the job never started
    _join_parts(cells)
    unstarted = [
        row
        for row, status in cells.of("status").items()
        if status.text == _CANCELLED and _ZERO.fullmatch(cells.text("duration", row) or "0")
    ]
    cells.leave_out(unstarted, NEVER_STARTED)
    needed = {"duration": "run time", "submit": "submit time", "cores": "number of processors"}
    for field, words in needed.items():
        if cells.has(field):
            lacking = [row for row in cells.table.rows if row not in cells.of(field)]
            cells.leave_out(lacking, f"with no {words}")


def _join_parts(cells: Cells) -> None:
    """Give a job the sum of its parts' run times, unless another line sums it up."""
    parts: defaultdict[str, list[int]] = defaultdict(list)
    summed = set()
    for row, job in cells.of("id").items():
        if cells.text("status", row) in _PARTS:
            parts[job.text].append(row)
        else:
            summed.add(job.text)
    times, surplus = cells.spans("duration", needed=False) if parts else {}, []
    for job, rows in parts.items():
        if job in summed:
            surplus += rows
        elif all(row in times for row in rows):
            total = sum((times[row] for row in rows), timedelta(0))
            cells.of("duration")[rows[0]] = Cell(f"{total.total_seconds():f}", "Run Time", "s")
            surplus += rows[1:]
    cells.leave_out(surplus, "of parts of jobs", quietly=True)
