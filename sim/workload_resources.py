"""What each row of a workload asks for, as a count of equal allocations."""

import re
from collections.abc import Callable
from decimal import Decimal
from math import ceil, isqrt
from typing import Any, NamedTuple

import attrs

from ..structs import limits
from ..structs.limits import WHOLE_DEVICE
from ..structs.simulation import NOMINAL_CORE_MHZ
from .table_numbers import is_bare_number
from .workload_cells import Cells, as_models
from .workload_columns import UNITS, key_of, option

LEAST_CPU, LEAST_MEMORY = 1, 10
MOST_CORES = limits.AMOUNT // NOMINAL_CORE_MHZ
_MOST_GPUS = limits.ALLOCS_IN_JOB
_OF_WHOLE_JOBS = {"numgpu", "numgpus", "gpunum", "cpunum", "processors", "procs"}
"""Headers under which traces give what a job has in all."""
_IN_CORES = re.compile(rf"[0-9] *(?:{'|'.join(UNITS['cores'])})$", re.IGNORECASE)


def divisors(number: int) -> list[int]:
    """List a number's divisors in rising order. Here 0 has only 1."""
    small = [n for n in range(1, isqrt(number) + 1) if number % n == 0]
    return sorted({1, *small, *(number // n for n in small)})


@attrs.define
class _Ask:
    """One row's amounts. Those that it does not give are None."""

    cpu: int | None
    cores: Decimal | None
    memory: int | None
    gpus: int
    millicores: int

    def spread(self, nodes: int) -> int:
        """Divide totals evenly over at least so many allocations, and return how many."""
        count = next((n for n in divisors(self.gpus) if n >= nodes), nodes)
        if 0 < self.gpus < count:
            self.millicores = max(1, self.millicores * self.gpus // count)
        self.gpus = -(-self.gpus // count)
        self.cpu = self.cpu and self.cpu // count
        self.cores = self.cores and self.cores / count
        self.memory = self.memory and -(-self.memory // count)
        return count

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"gpus": self.gpus, "millicores": self.millicores}
        if self.cpu is not None or self.cores == 0:
            fields["cpu"] = max(self.cpu or 0, LEAST_CPU)
        elif self.cores:
            fields["cores"] = float(self.cores)
        if self.memory is not None:
            fields["memory"] = max(self.memory, LEAST_MEMORY)
        return fields


def read_resources(cells: Cells, *, are_totals: bool) -> dict[int, dict[str, Any]]:
    """Read each row's fields of an Arrival. With `are_totals`, amounts are of whole jobs."""
    _settle_columns(cells)
    counts, nodes = (cells.whole(field, 1, limits.ALLOCS_IN_JOB) for field in ("count", "nodes"))
    are_totals |= not _OF_WHOLE_JOBS.isdisjoint(map(key_of, cells.table.columns))
    divisible = are_totals and not any(map(cells.has, ("count", "fraction", "millicores")))
    asks, models = _asks(cells, nodes), _models(cells)
    rows = {}
    for row, ask in asks.items():
        count = ask.spread(nodes[row]) if row in nodes else counts.get(row, 1)
        own = rows[row] = ask.fields() | {"count": count, "gang": row in nodes and count > 1}
        own["divisible"] = divisible and row not in nodes
        own["models"] = models.get(row, ()) if ask.gpus else ()
        if ask.gpus > limits.DEVICES_IN_GROUP and not own["divisible"]:
            cells.fault(row, "gpus", f"must be at most {limits.DEVICES_IN_GROUP:,} for one node")
    return rows


def _settle_columns(cells: Cells) -> None:
    """Decide, from their cells, what the columns with doubtful headers hold."""
    nodes = {cell.text for cell in cells.of("nodes").values()}
    are_names = nodes and not any(map(is_bare_number, nodes))
    if not cells.is_chosen("nodes") and (cells.of("count") or are_names):
        cells.drop("nodes")
    elif cells.of("count") and nodes:
        cells.drop("count")
    for row in [row for row, cell in cells.of("cpu").items() if _IN_CORES.search(cell.text)]:
        cells.fill("cores", row, cells.of("cpu").pop(row)._replace(unit=""))
    if cells.of("cores") and cells.of("cores").keys() <= cells.of("cpu").keys():
        cells.drop("cores")


def _asks(cells: Cells, nodes: dict[int, int]) -> dict[int, _Ask]:
    for doubt in _DOUBTS:
        _check_unit(cells, doubt, nodes)

    def in_all(each: dict[int, Any]) -> dict[int, Any]:
        return {row: amount * nodes.get(row, 1) for row, amount in each.items()}

    cores = in_all(cells.amounts("cores_per_node", MOST_CORES)) | cells.amounts("cores", MOST_CORES)
    per_core = cells.amounts("memory_per_core", limits.AMOUNT)
    memory = {row: ceil(each * (cores.get(row) or 1)) for row, each in per_core.items()}
    memory |= in_all(cells.whole("memory_per_node", 0)) | cells.whole("memory", 0)
    cards = in_all(cells.cards("gpus_per_node", limits.DEVICES_IN_GROUP))
    gpus, cpu = _gpus(cells, cards | cells.cards("gpus", _MOST_GPUS)), cells.whole("cpu", 0)
    return {
        row: _Ask(cpu.get(row), cores.get(row), memory.get(row), *gpus.get(row, (0, WHOLE_DEVICE)))
        for row in cells.table.rows
    }


class _Doubt(NamedTuple):
    """A field whose bare numbers may be in another unit than its usual one."""

    field: str
    usual: str
    other: str
    spellings: tuple[str, str]
    could_be: Callable[[Decimal], bool]
    """Whether one number could be in the other unit."""
    likely: Callable[[list[Decimal]], int]
    """How many of a column's numbers seem to be."""


def _could_be_cores(amount: Decimal) -> bool:
    """Say whether a number looks like cores, which come in fours, and not like round MHz."""
    return amount % 50 != 0 and (amount < 250 or amount % (4 if amount < 1000 else 128) == 0)


def _likely_cores(amounts: list[Decimal]) -> int:
    """Count the likely cores. With no round number to speak for MHz, one speaks for all."""
    likely = sum(each < 1000 and _could_be_cores(each) for each in amounts)
    return len(amounts) if likely and all(each % 50 for each in amounts) else likely


def _could_be_gb(amount: Decimal) -> bool:
    return amount < 64


def _likely_gb(amounts: list[Decimal]) -> int:
    return sum(map(_could_be_gb, amounts))


_DOUBTS = (
    _Doubt("cpu", "MHz", "cores", ("cores", "cpu_mhz"), _could_be_cores, _likely_cores),
    _Doubt("memory", "MB", "GB", ("memory_gb", "memory_mb"), _could_be_gb, _likely_gb),
)


def _check_unit(cells: Cells, doubt: _Doubt, nodes: dict[int, int]) -> None:
    """Refuse a column if half of its bare numbers seem to be in the other unit. Warn of fewer."""
    field = doubt.field
    read = cells.read(field, lambda cell: cells.amount(field, cell), needed=False)
    plain = {row: n for row, (n, unit) in read.items() if 0 < n <= limits.AMOUNT and not unit}
    bare = {row: n / nodes.get(row, 1) for row, n in plain.items()}
    if (row := next((row for row, n in bare.items() if doubt.could_be(n)), None)) is None:
        return
    cell = cells.of(field)[row]
    ways = " or ".join(option(cell.header, each) for each in doubt.spellings)
    if doubt.likely([*bare.values()]) >= len(bare) / 2:
        text = f'"{cell.text}" could be {doubt.other} or {doubt.usual}; give {ways}'
        cells.fault(row, field, text)
        cells.of(field).clear()
    else:
        text = f'"{cell.text}" in row {row} could be {doubt.other}; {ways} settles it'
        cells.table.warn(f"{field} is read as {doubt.usual}, though {text}")


def _gpus(cells: Cells, amounts: dict[int, int]) -> dict[int, tuple[int, int]]:
    """For the rows that ask for any, how many cards, and how much of each."""
    card = WHOLE_DEVICE
    fractions, thousandths = cells.cards("fraction", 1), cells.whole("millicores", 0, card)
    for row in fractions.keys() & thousandths.keys():
        cells.fault(row, "fraction", "the part of a card is given twice; remove one")
    shares, asks = fractions | thousandths, {}
    for row in amounts.keys() | shares.keys():
        amount, share = amounts.get(row), shares.get(row)
        if amount is None:
            amount = card if share else 0
        if not amount:
            if fractions.get(row, 0) % card:
                cells.fault(row, "gpus", "is 0, but a fraction is given; write 1, or no fraction")
            continue
        if amount < card and share and share != amount:
            cells.fault(row, "gpus", "the part of a card is given twice; write 1 here")
        cards = -(-amount // card)
        asks[row] = cards, share or amount // cards
    return asks


def _models(cells: Cells) -> dict[int, tuple[str, ...]]:
    counted = [cells.of(field) for field in ("gpus", "gpus_per_node", "fraction", "millicores")]
    for row in cells.of("models"):
        if not any(row in each for each in counted):
            cells.fault(row, "models", 'names a model, but no GPUs; say how many under "gpus"')
    return cells.read("models", as_models)
