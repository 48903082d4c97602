"""`steppe simulate`: replay a workload, once for each variant."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

import click

from ...structs import Algorithm, SimulationResult
from ..common import inputs, options, store, terminal
from . import views

T = TypeVar("T")


def _once(context: click.Context, option: click.Parameter, given: Sequence[T]) -> T | None:
    """Refuse a repeat: other options are repeated to compare, so the last must not just win."""
    if len(given) > 1:
        raise click.BadParameter("give it once", context, option)
    return given[0] if given else None


def _span(
    context: click.Context, option: click.Parameter, given: Sequence[str]
) -> timedelta | None:
    """Read a duration as in a workload, since the time between failures is best said in days."""
    if (text := _once(context, option, given)) is None:
        return None
    from ...sim.table_times import read_span

    try:
        return read_span(text, "" if "," in text else ".", "")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _factors(_: click.Context, __: click.Parameter, given: Sequence[float]) -> Sequence[float]:
    if bad := [each for each in given if not (math.isfinite(each) and each > 0)]:
        raise click.BadParameter(f"must be a number above 0, got {bad[0]:g}")
    return given


def _seed(context: click.Context, option: click.Parameter, given: Sequence[int]) -> int:
    if abs(seed := _once(context, option, given) or 0) >= 2**63:
        raise click.BadParameter("must have at most 18 digits")
    return seed


def _columns(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for text in given:
        header, _equals, field = (each.strip() for each in text.rpartition("="))
        if not header:
            raise click.BadParameter(f'write HEADER=FIELD, or HEADER= to drop one, not "{text}"')
        if columns.setdefault(header, field) != field:
            raise click.BadParameter(f'"{header}" is given twice')
    return columns


def _option(flag: str, text: str, **more: Any) -> Callable[..., Any]:
    return click.option(flag, multiple=True, help=text, **more)


_files = partial(_option, metavar="FILE", type=click.Path(readable=False))
_duration = partial(_option, metavar="DURATION", callback=_span)
_ALGORITHMS = click.Choice([each.value for each in Algorithm], case_sensitive=False)


@click.command("simulate")
@_files("--workload", "The jobs: CSV, JSON Lines, sacct -P or SWF.", callback=_once)
@click.option("--from-history", is_flag=True, help="Replay the cluster's own ledger instead.")
@options.since
@options.until
@_option(
    "--column",
    "Read a column as that field, such as user=queue. With no FIELD, drop it. Repeat it.",
    metavar="HEADER=FIELD",
    callback=_columns,
)
@_files("--nodes", "A node file. Repeat it to compare.")
@click.option("--from-store", is_flag=True, help="Start from a copy of the store.")
@_files("--queues", "Queues and topologies. Repeat it to compare.")
@_files("--capacity", "Node arrays to start nodes from. Repeat it to compare.")
@_option("--algorithm", "For every pool. Repeat it to compare.", type=_ALGORITHMS)
@_option(
    "--compress",
    "Divide submit times by it, but not durations. Repeat it to compare.",
    metavar="FACTOR",
    type=float,
    callback=_factors,
)
@_duration("--boot-delay", "How long an array's node takes to start; else 2m.")
@_duration("--node-mttf", "Each node's mean time to failure, such as 30d; else none fails.")
@_duration("--repair-time", "How long a failed node is down; else 1h.")
@_option(
    "--seed", "The same seed gives the same output; else 0.", metavar="N", type=int, callback=_seed
)
@_files("--report", "Also write an HTML page with plots.", callback=_once)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures over time.")
def command(
    workload: str | None,
    from_history: bool,
    since: datetime | None,
    until: datetime | None,
    column: dict[str, str],
    from_store: bool,
    boot_delay: timedelta | None,
    node_mttf: timedelta | None,
    repair_time: timedelta | None,
    seed: int,
    report: str | None,
    as_json: bool,
    **compared: Sequence[Any],
) -> None:
    """Replay a workload on a simulated clock, and print waiting times, use and cost.

    The cluster is made of --nodes, --capacity, a copy of the store, or any of them together.
    No store is changed or created. Repeated options are run in every combination, 12 at most.

    --from-history replays what the cluster itself ran, on its own queues. It takes its nodes too,
    unless you give --nodes or --capacity without --from-store.

    A workload has a row for each job. Only its duration is required, and cpu is in MHz.

    \b
      name,submit,duration,count,cpu,memory,gpus,models,queue,priority,gang
      train,0,1h30m,4,16000,64GB,8,A100|H100,vision,70,yes
      notebook,10m,8h,1,2000,4096,0.25,,research,50,no
    """
    from ...sim import Variant, load_workload
    from .variants import own_history, run_all, starting_cluster, variants_of

    _check_source(workload, from_history, has_period=bool(since or until), has_columns=bool(column))
    has_files = bool(compared["nodes"] or compared["capacity"])
    if not (from_store := from_store or (from_history and not has_files)) and not has_files:
        raise click.UsageError("There is no cluster: give --nodes, --capacity or --from-store.")
    if boot_delay is not None and not (from_store or compared["capacity"]):
        raise click.UsageError("--boot-delay is for the nodes of arrays, so it needs --capacity.")
    if repair_time is not None and node_mttf is None:
        raise click.UsageError("--repair-time needs --node-mttf, as otherwise no node fails.")
    db_source = click.get_current_context().find_root().get_parameter_source("db")
    uses_store = from_store or from_history
    if not uses_store and db_source is click.core.ParameterSource.COMMANDLINE:
        terminal.warn("--db has no effect without --from-store")
    files = [
        *filter(None, [workload]),
        *compared["nodes"],
        *compared["queues"],
        *compared["capacity"],
    ]
    sources = inputs.sources(files)
    write_report = None if report is None else _reporter(report, files, uses_store)
    times = {"boot_delay": boot_delay, "repair_time": repair_time}
    given: dict[str, Any] = {name: span for name, span in times.items() if span is not None}
    variants = variants_of(Variant(mean_time_to_failure=node_mttf, **given), compared)
    with store.crashes_as_warnings(), _each_once(), ExitStack() as exits:
        if from_history:
            history = own_history(since, until, variants, nodes=from_store)
            cluster, arrivals = exits.enter_context(history)
        else:
            cluster = exits.enter_context(starting_cluster(from_store, seed))
            arrivals = load_workload(sources[0], columns=column)
        results = run_all(cluster, arrivals, variants, seed)
    if as_json:
        terminal.show_json(views.results_json(results))
    else:
        views.show(results)
    if write_report:
        write_report(results)


def _check_source(
    workload: str | None, from_history: bool, *, has_period: bool, has_columns: bool
) -> None:
    if bool(workload) == from_history:
        raise click.UsageError("Give either --workload or --from-history.")
    if workload and has_period:
        raise click.UsageError("--since and --until are for --from-history.")
    if from_history and has_columns:
        raise click.UsageError("--column is for the file of --workload.")


@contextmanager
def _each_once() -> Iterator[None]:
    """Show a warning for only the first variant that gives it."""
    log, seen = logging.getLogger("steppe.sim"), set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _reporter(
    name: str, files: Sequence[str], from_store: bool
) -> Callable[[Sequence[SimulationResult]], None]:
    """Return what writes the report. Whatever would stop it is found now, before the runs."""
    from ..common.report_file import ReportFile

    file = ReportFile(name, private=from_store, inputs=files)
    from ...report import simulation_page

    def write(results: Sequence[SimulationResult]) -> None:
        file.write(simulation_page(results))
        terminal.note(f"The report is in {name}")

    return write
