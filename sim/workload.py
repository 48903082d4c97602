"""Workload tables, in CSV or JSON Lines, to arrivals."""

from collections.abc import Mapping
from typing import Any

from ..jobspec.reading import File, read_source
from ..structs import Arrival, limits
from .table import read_table
from .workload_cells import Cells, as_models, as_name, as_truth
from .workload_headers import is_header
from .workload_times import read_times

MAX_BYTES = 64 * 2**20
_LEAST_CPU = 1
_LEAST_MEMORY = 10
_CARD = 1000


def load_workload(source: File) -> list[Arrival]:
    """Read a workload from a path or a binary stream. The arrivals are in the order of its rows.

    Raises InvalidInput with the row of each fault, or SteppeError for a file that is no table.
    Columns that are not used are logged as a warning.
    """
    file = read_source(source, MAX_BYTES)
    table = read_table(file.name, file.text, is_header)
    if not table.rows:
        table.raise_any()
        table.refuse("has no jobs; add a row for each under the headers")
    fields = _fields(Cells(table))
    table.raise_any()
    return [
        Arrival(**{name: values[row] for name, values in fields.items() if row in values})
        for row in table.rows
    ]


def _fields(cells: Cells) -> dict[str, Mapping[int, Any]]:
    """By field of an Arrival, its value in each row that gives one."""
    submit, duration = read_times(cells)
    gpus, millicores = _gpus(cells)
    numbered = {row: f"job-{number}" for number, row in enumerate(cells.table.rows, 1)}
    return {
        "name": numbered | cells.read("id", as_name) | cells.read("name", as_name),
        "submit": submit,
        "duration": duration,
        "count": cells.whole("count", 1, limits.ALLOCS_IN_JOB),
        "cpu": _raised(cells.whole("cpu", 0), _LEAST_CPU),
        "memory": _raised(cells.whole("memory", 0), _LEAST_MEMORY),
        "gpus": gpus,
        "millicores": millicores,
        "models": {row: own for row, own in _models(cells).items() if row in gpus},
        "queue": cells.read("queue", as_name),
        "priority": cells.whole("priority", 1, 100),
        "gang": cells.read("gang", as_truth),
    }


def _raised(amounts: dict[int, int], least: int) -> dict[int, int]:
    return {row: max(amount, least) for row, amount in amounts.items()}


def _gpus(cells: Cells) -> tuple[dict[int, int], dict[int, int]]:
    """For the rows that ask for any, how many cards, and how much of each."""
    amounts = cells.cards("gpus", limits.DEVICES_IN_GROUP)
    fractions, thousandths = cells.cards("fraction", 1), cells.whole("millicores", 0, _CARD)
    for row in fractions.keys() & thousandths.keys():
        cells.fault(row, "fraction", "the part of a card is given twice; remove one")
    shares, cards, parts = fractions | thousandths, {}, {}
    for row in amounts.keys() | shares.keys():
        amount, share = amounts.get(row), shares.get(row)
        if amount is None:
            amount = _CARD if share else 0
        if not amount:
            if fractions.get(row, 0) % _CARD:
                cells.fault(row, "gpus", "is 0, but a fraction is given; write 1, or no fraction")
            continue
        if amount < _CARD and share and share != amount:
            cells.fault(row, "gpus", "the part of a card is given twice; write 1 here")
        cards[row], parts[row] = max(amount // _CARD, 1), share or min(amount, _CARD)
    return cards, parts


def _models(cells: Cells) -> dict[int, tuple[str, ...]]:
    for row in cells.of("models"):
        if not any(row in cells.of(field) for field in ("gpus", "fraction", "millicores")):
            cells.fault(row, "models", 'names a model, but no GPUs; say how many under "gpus"')
    return cells.read("models", as_models)
