"""A simulation's progress, and its results as tables with a column for each variant."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from textwrap import fill, indent
from time import monotonic
from typing import Any

from ...structs import SimulationResult, Waits
from ...structs.codec.nomad_json import write
from ...structs.errors import brief, printable
from ...structs.simulation import overridden
from ..common import terminal, words

Results = Sequence[SimulationResult]
_Rows = Mapping[str, Callable[[SimulationResult], str]]
"""By label, what a row shows of a result."""

_RESOURCES = {"cpu": "CPU", "memory": "Memory", "gpu": "GPU"}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def show(results: Results) -> None:
    """Print the figures, the waits by queue, and the jobs that never finished."""
    terminal.say(f"{words.count(results[0].jobs, 'job')}, seed {results[0].seed}")
    _side_by_side("Variant", _figures(results), results)
    if queues := sorted({name for each in results for name in each.waits_by_queue} - {""}):
        rows = {f'"{name}"': partial(_queue_waits, name) for name in queues}
        if any("" in each.waits_by_queue for each in results):
            rows["no queue"] = partial(_queue_waits, "")
        _side_by_side("Wait: median / 95th / worst", rows, results)
    if remark := overridden(results):
        terminal.say(f"\n{fill(remark, 100)}")
    for each in results:
        _unfinished(each, named=len(results) > 1)


def results_json(results: Results) -> list[dict[str, Any]]:
    """Write results in the HTTP API's style. It is a list even of one, so a script need not ask."""
    plain = [write(each) for each in results]
    for result in plain:
        for sample in result["Timeline"] or ():
            sample["GPUsByQueue"] = sample.pop("GpusByQueue")
    return plain


def _figures(results: Results) -> _Rows:
    compressed = any(each.compress != 1 for each in results)
    scaled = any(each.nodes_started for each in results)
    return {
        "Algorithm": lambda r: r.algorithm,
        "Arrivals compressed": lambda r: f"x{r.compress:g}" if compressed else "",
        "Simulated time": lambda r: _span(r.span),
        "Jobs started": lambda r: f"{r.waits.started:,}",
        "Jobs finished": lambda r: f"{r.finished:,}",
        **{f"{name} use, mean / peak": partial(_use, key) for key, name in _RESOURCES.items()},
        "GPU fragmentation": lambda r: _percent(r.fragmentation),
        "Median wait": lambda r: _span(r.waits.median),
        "95th percentile wait": lambda r: _span(r.waits.p95),
        "Worst wait": lambda r: _span(r.waits.worst),
        "Evictions": lambda r: f"{r.evictions:,}",
        "Node failures": lambda r: f"{r.node_failures:,}",
        "Allocations lost": lambda r: f"{r.lost:,}",
        "Nodes started": lambda r: f"{r.nodes_started:,}" if scaled else "",
        "Node hours": lambda r: f"{r.node_hours:,.1f}",
        "Cost": lambda r: "no prices" if r.cost is None else f"{r.cost:,.2f}",
    }


def _side_by_side(title: str, rows: _Rows, results: Results) -> None:
    """Print a table with a column for each variant, and without its empty rows."""
    lines = [[label, *map(read, results)] for label, read in rows.items()]
    # The space keeps a variant that is named like the title from taking its column.
    headings = [f"{title} ", *(each.variant for each in results)]
    terminal.say()
    terminal.table(
        [line for line in lines if any(line[1:])],
        {heading: lambda line, n=n: line[n] for n, heading in enumerate(headings)},
        limit=terminal.ROWS,
        more="--json has them all",
    )


def _use(resource: str, result: SimulationResult) -> str:
    if resource not in result.utilisation:
        return ""
    peak = result.peak_utilisation.get(resource)
    return f"{_percent(result.utilisation[resource])} / {_percent(peak)}"


def _queue_waits(queue: str, result: SimulationResult) -> str:
    waits = result.waits_by_queue.get(queue, Waits(jobs=0, started=0))
    times = " / ".join(map(_span, (waits.median, waits.p95, waits.worst))) if waits.started else ""
    if never := waits.jobs - waits.started:
        return f"{times} ({never:,} of {waits.jobs:,} never started)".lstrip()
    return times


def _unfinished(result: SimulationResult, *, named: bool) -> None:
    if not (left := result.jobs - result.finished):
        return
    where = f" in {printable(result.variant)}" if named else ""
    terminal.heading(f"{words.count(left, 'job')} never finished{where}")
    by_reason: dict[str, list[str]] = {}
    for name, why in result.stuck.items():
        by_reason.setdefault(why, []).append(f'"{printable(brief(name))}"')
    for why, names in by_reason.items():
        terminal.say(f"  {', '.join(names)}\n{indent(why, '    ')}")
    if left > len(result.stuck):
        terminal.say(f"  ... and {left - len(result.stuck):,} more")


def _percent(part: float | None) -> str:
    """Write a percentage, in which a little is not shown as none."""
    return "" if part is None else f"{part:.2%}" if 0 < part < 0.01 else f"{part:.1%}"


def _span(length: timedelta | None) -> str:
    """Write a duration in its two largest units: `3h20m`."""
    if length is None:
        return ""
    if (seconds := length.total_seconds()) < 10:
        return f"{words.amount(seconds)}s"
    rest, parts = round(seconds), []
    for unit, size in _UNITS.items():
        whole, rest = divmod(rest, size)
        if whole or parts:
            parts.append(f"{whole}{unit}" if whole else "")
    return "".join(parts[:2])


_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(label: str, jobs: int) -> Iterator[Callable[[int, int], None]]:
    """Show a bar to a person at a terminal, or now and then write a line for a log."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield _lines(label)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} of {task.total:,} jobs finished"),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=jobs)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(label: str) -> Callable[[int, int], None]:
    last = monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal last
        if (now := monotonic()) - last >= _SECONDS_BETWEEN_LINES:
            last = now
            terminal.note(f"{label}: {done:,} of {total:,} jobs finished")

    return tell
