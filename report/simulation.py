"""The page of a simulation, with its variants side by side in one table."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any, NamedTuple

from ..structs.simulation import SimulationResult, Waits, best_of, overridden
from . import words
from .charts import charts
from .render import policy_for, render

MOST_QUEUES = 50
MOST_COLUMNS = 6
"""More variants than this go on in another table."""
Results = Sequence[SimulationResult]
_NO_WAITS = Waits(jobs=0, started=0)


class TableRow(NamedTuple):
    """One figure, with a cell for each variant."""

    label: str
    cells: Sequence[str]
    best: Sequence[bool] = ()
    """Which of them are the best, if the figure can be better or worse."""


def compare(results: Results) -> dict[str, list[TableRow]]:
    """Make the rows of each of the table's sections. One that has none is left out."""
    parts = {
        "Run": _run,
        "Utilisation": _utilisation,
        "Waiting time": _waits,
        "Waiting time by queue: median / 95th percentile / worst": _queue_waits,
        "Disruption": _disruption,
        "Nodes": _nodes,
    }
    return {title: rows for title, read in parts.items() if (rows := list(read(results)))}


def _row(
    label: str,
    results: Results,
    read: Callable[[SimulationResult], Any],
    show: Callable[[Any], str] = words.number,
) -> TableRow:
    return TableRow(label, [show(read(each)) for each in results])


def _ranked(
    label: str,
    results: Results,
    read: Callable[[SimulationResult], Any],
    show: Callable[[Any], str] = words.number,
) -> TableRow:
    """Make a row in which the least is the best."""
    return _marked(_row(label, results, read, show), [*map(read, results)])


def _marked(row: TableRow, figures: Sequence[Any], *, highest: bool = False) -> TableRow:
    """Mark the best cell, and those that read the same, unless all do."""
    pairs = zip(row.cells, best_of(figures, highest=highest), strict=True)
    best = {cell for cell, is_best in pairs if is_best}
    return row._replace(best=[cell in best for cell in row.cells] * (best != {*row.cells}))


def _run(results: Results) -> Iterator[TableRow]:
    yield _row("Algorithm", results, lambda r: r.algorithm, str)
    yield _row("Seed", results, lambda r: r.seed, str)
    if any(each.compress != 1 for each in results):
        yield _row("Arrivals compressed by", results, lambda r: r.compress, "{:,g}".format)
    yield _ranked("Simulated time", results, lambda r: r.span, words.span)
    yield _row("Jobs", results, lambda r: r.jobs)
    yield _ranked("Jobs that never finished", results, lambda r: r.jobs - r.finished)


def _utilisation(results: Results) -> Iterator[TableRow]:
    for resource, title in words.RESOURCES.items():
        if any(resource in each.utilisation for each in results):
            row = TableRow(f"{title}, mean (peak)", [_mean_and_peak(r, resource) for r in results])
            yield _marked(row, [each.utilisation.get(resource) for each in results], highest=True)
    if any(each.fragmentation is not None for each in results):
        yield _ranked("GPU fragmentation, mean", results, lambda r: r.fragmentation, words.percent)


def _mean_and_peak(result: SimulationResult, resource: str) -> str:
    mean, peak = result.utilisation.get(resource), result.peak_utilisation.get(resource)
    return words.percent(mean) + ("" if peak is None else f" ({words.percent(peak)})")


def _waits(results: Results) -> Iterator[TableRow]:
    yield _ranked("Median", results, lambda r: r.waits.median, words.span)
    yield _ranked("95th percentile", results, lambda r: r.waits.p95, words.span)
    yield _ranked("Worst", results, lambda r: r.waits.worst, words.span)
    yield _ranked("Jobs that never started", results, lambda r: r.waits.jobs - r.waits.started)


def _queue_waits(results: Results) -> Iterator[TableRow]:
    jobs = {name: own.jobs for each in results for name, own in each.waits_by_queue.items()}
    if not any(jobs):
        return
    busiest = sorted(jobs, key=lambda name: (-jobs[name], name))[:MOST_QUEUES]
    for name in sorted(busiest):
        own = [each.waits_by_queue.get(name, _NO_WAITS) for each in results]
        row = TableRow(name or "(no queue)", [*map(_three_waits, own)])
        yield _marked(row, [each.rank for each in own])
    if more := len(jobs) - len(busiest):
        yield TableRow(f"and {words.count(more, 'queue')} with fewer jobs", [""] * len(results))


def _three_waits(waits: Waits) -> str:
    if not waits.jobs:
        return words.NOTHING
    times = (words.span(each) for each in (waits.median, waits.p95, waits.worst))
    lines = [" / ".join(times)] * bool(waits.started)
    if never := waits.jobs - waits.started:
        lines.append(f"{never:,} of {waits.jobs:,} never started")
    return "\n".join(lines)


def _disruption(results: Results) -> Iterator[TableRow]:
    yield _ranked("Evictions", results, lambda r: r.evictions)
    if any(each.node_failures for each in results):
        yield _row("Node failures", results, lambda r: r.node_failures)
        yield _ranked("Allocations lost", results, lambda r: r.lost)


def _nodes(results: Results) -> Iterator[TableRow]:
    yield _ranked(
        "Node hours", results, lambda r: r.node_hours, lambda hours: words.number(hours, 1)
    )
    if any(each.nodes_started for each in results):
        yield _row("Nodes started", results, lambda r: r.nodes_started)
    if any(each.cost is not None for each in results):
        yield _ranked("Cost", results, lambda r: r.cost, words.money)


def _columns(variants: int) -> list[range]:
    """Deal the variants out evenly to as few tables as will do."""
    size = ceil(variants / ceil(variants / MOST_COLUMNS)) if variants else 1
    return [range(at, min(at + size, variants)) for at in range(0, variants, size)]


def simulation_page(results: Sequence[SimulationResult]) -> str:
    """Make one HTML page that compares the variants. The same results give the same text."""
    return render(
        "simulation.html",
        "simulation.css",
        policy_for(None),  # the plots are styled element by element
        results=results,
        parts=compare(results),
        tables=_columns(len(results)),
        remark=overridden(results),
        charts=charts(results),
    )
