"""Workload tables to arrivals: CSV, JSON Lines, Slurm's accounting or an SWF log."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..jobspec.reading import File, read_source
from ..structs import Arrival
from . import sacct, swf
from .table import Table, read_rows, split_lines
from .workload_cells import Cells, as_name, as_truth
from .workload_columns import HEADERS, Choices, Headers, understand
from .workload_resources import read_resources
from .workload_times import read_times

MAX_BYTES = 64 * 2**20


class _Format(NamedTuple):
    headers: Headers
    """Those that it has besides the usual ones."""
    translate: Callable[[Cells], None] | None = None
    """Only a scheduler's log has this step. Its amounts are those of whole jobs."""


_PLAIN = _Format({})
_SACCT = _Format(sacct.HEADERS, sacct.translate)
_SWF = _Format(swf.HEADERS, swf.translate)


def load_workload(
    source: File, *, columns: Mapping[str, str | None] | None = None
) -> list[Arrival]:
    """Read a workload from a path or a binary stream. The arrivals are in the order of its rows.

    `columns` maps a header to the field that its column holds, or to None to drop it.
    Raises InvalidInput with the row of each fault, or SteppeError for a file that is no table.
    Columns that are not used, and jobs that are left out, are logged as warnings.
    """
    choices = Choices({} if columns is None else columns, sacct.HEADERS | HEADERS)
    table, form = _read(source, choices)
    table.require_rows()
    cells = Cells(table, understand(table, choices, form.headers))
    if form.translate:
        form.translate(cells)
    fields = _fields(cells)
    resources = read_resources(cells, are_totals=form is not _PLAIN)
    table.warn_of_unused()
    table.require_rows()
    table.raise_any()
    return [
        Arrival(
            exact_models=form is not _SACCT,
            **resources[row] | {name: own[row] for name, own in fields.items() if row in own},
        )
        for row in table.rows
    ]


def _read(source: File, choices: Choices) -> tuple[Table, _Format]:
    file = read_source(source, MAX_BYTES)
    table = Table(file.name)
    lines = split_lines(table, file.text)
    if swf.is_log(lines):
        swf.read_rows(table, lines)
        return table, _SWF
    read_rows(table, sacct.with_quotes(table, lines), choices.is_header)
    return table, _SACCT if sacct.is_export(table) else _PLAIN


def _fields(cells: Cells) -> dict[str, Mapping[int, Any]]:
    """By field of an Arrival, other than its resources, its value in each row that gives one."""
    numbered = {row: f"job-{number}" for number, row in enumerate(cells.table.rows, 1)}
    submit, duration = read_times(cells)
    return {
        "name": numbered | cells.read("id", as_name) | cells.read("name", as_name),
        "submit": submit,
        "duration": duration,
        "queue": cells.read("queue", as_name),
        "priority": cells.whole("priority", 1, 100),
        "gang": cells.read("gang", as_truth),
    }
