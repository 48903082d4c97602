"""`steppe capacity`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import click

from ... import control
from ...structs import CapacityConfig, ManagedNode, NodeArray, Region
from ...structs.nomad.api_capacity import capacity_plan_json, capacity_status_json
from ..common import inputs, options, store, terminal
from ..common.outcome import Done, done_to
from ..common.terminal import Output
from . import views

_NO_ARRAYS = "No node arrays; `steppe capacity apply FILE` adds some."


@click.group("capacity")
def command() -> None:
    """Node arrays are templates for machines that are started on demand and stopped when idle.

    These commands start and stop nothing: `steppe server --provider` does.
    """


@command.command()
@inputs.files
@options.detach
def apply(files: Sequence[str], detach: bool) -> None:
    """Create or replace the arrays, regions and cluster limit in files: all of them, or none.

    A FILE is HCL or JSON, and "-" is standard input. Those that it does not name are kept.

    \b
      region "west" { max_cores = 80 }
      array "htc" {
        region    = "west"
        max_count = 10
        shape "F4" {
          cores  = 4
          cpu    = 4000
          memory = 8192
          disk   = 100000
          price  = 0.20
        }
      }
    """
    from ...jobspec import load_capacity

    given, warnings = load_capacity(*inputs.sources(files)), list[str]()

    def act(cluster: control.Cluster) -> Iterator[Done]:
        known = cluster.capacity.config()
        warnings[:] = cluster.capacity.apply(given)
        if given.cluster:
            yield Done(f"Cluster limit {_change(known.cluster, given.cluster)}")
        yield from _news(known.regions, given.regions, "Region")
        yield from _news(known.arrays, given.arrays, "Array")

    store.change(act, detach=detach, create=True)
    for each in warnings:
        terminal.warn(each)


def _change(known: object, given: object) -> str:
    return "created" if known is None else "unchanged" if known == given else "updated"


def _news(
    known: Sequence[NodeArray | Region], given: Sequence[NodeArray | Region], noun: str
) -> Iterator[Done]:
    before = {each.name: each for each in known}
    return done_to({e.name: _change(before.get(e.name), e) for e in given}, noun, f"{noun}s")


@command.command()
@options.output
def status(out: Output) -> None:
    """Show each array's room and limits, and the state of its nodes."""
    with store.opened() as cluster, cluster.reading() as view:
        config, standing = view.capacity.config(), view.capacity.status()
    to_json, show = partial(capacity_status_json, config), partial(views.show_status, config)
    out.show(standing, to_json, show, _NO_ARRAYS if config == CapacityConfig() else "")


@command.command()
@options.output
def plan(out: Output) -> None:
    """Show which nodes a provider would start and stop now, and what demand it would not meet.

    It changes nothing. Demand is the work that the scheduler has tried and failed to place.
    """
    with store.opened(warn=False) as cluster:
        if store.is_overdue(cluster):
            missed = "so the plan may miss work that has not been tried"
            terminal.warn(f"some scheduling is overdue, {missed}; `steppe eval process` does it")
        planned, config = cluster.capacity.plan(), cluster.capacity.config()
    out.show(planned, capacity_plan_json, views.show_plan, "" if config.arrays else _NO_ARRAYS)


@command.command()
@click.argument("name")
@click.option("--region", is_flag=True, help="Lift that region's limits instead. Its arrays stay.")
@store.changing
def delete(cluster: control.Cluster, name: str, region: bool) -> Iterator[Done]:
    """Delete an array that has no nodes."""
    config = cluster.capacity.config()
    if region:
        cluster.capacity.delete_region(name)
    elif config.array(name) is None and any(name == each.name for each in config.regions):
        raise click.UsageError(f'"{name}" is a region, not an array; add --region.')
    else:
        cluster.capacity.delete_array(name)
    yield Done(f'{"Region" if region else "Array"} "{name}" deleted')


@command.command("keep-alive")
@click.argument("node")
@click.option("--off", is_flag=True, help="Let it be stopped again.")
@store.changing
def keep_alive(cluster: control.Cluster, node: str, off: bool) -> Iterator[Done]:
    """Keep a node of an array from being stopped for being idle."""
    name = cluster.capacity.keep_alive(_in_full(cluster.capacity.nodes(), node), not off).name
    yield Done(f'Node "{name}" {"may be stopped when idle" if off else "is kept alive"}')


def _in_full(nodes: Sequence[ManagedNode], given: str) -> str:
    """Complete the start of an ID. A node that is still booting is in no other list."""
    if len(given) < 4 or any(each.name == given for each in nodes):
        return given
    found = [n.id for n in nodes if n.id.startswith(given) or n.registered_id.startswith(given)]
    if len(found) > 1:
        raise click.UsageError(f'"{given}" is the start of {len(found):,} IDs; give more of it.')
    return found[0] if found else given
