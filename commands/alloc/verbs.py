"""`steppe alloc`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import click

from ... import control
from ...control.values import Paging
from ...devices.handover import handover_json
from ...structs import Allocation, Report
from ...structs.alloc import ENDED, ClientStatus
from ...structs.job import JobType
from ...structs.names import ClientStatusName
from ...structs.nomad.api_allocs import alloc_json, alloc_stub
from ..common import lookup, options, store, terminal, words
from ..common.outcome import Done
from ..common.terminal import Output
from ..logs.verbs import alloc_logs
from . import views


@click.group("alloc")
def command() -> None:
    """An allocation is one copy of a job's task group, placed on one node.

    Give the start of its ID, or a NAME such as 'tune.main[3]' for the latest of that element.
    """


command.add_command(alloc_logs)


@command.command("list")
@options.job_filter
@options.node_filter
@options.status_filter(ClientStatus)
@options.namespace
@options.output
@store.reading
def list_allocations(
    cluster: control.Reader,
    job: str | None,
    node: str | None,
    status: ClientStatusName | None,
    namespace: str,
    out: Output,
) -> None:
    """List allocations."""
    job_id = lookup.job_filter(cluster, job, namespace)
    node_id = None if node is None else cluster.lookup_node(node).id
    where: dict[str, Any] = {"job_id": job_id, "node_id": node_id, "status": status}
    if out.as_json:
        allocs = cluster.allocation_page(Paging(namespace=namespace), **where).items
        terminal.show_json([alloc_stub(each) for each in allocs.values()])
        return
    found = cluster.allocation_overview(out.limit, namespace=namespace, **where)
    views.show_table(found, more="narrow with --node or --status, or show all with --all")
    if not found.total:
        terminal.say(lookup.nothing(cluster, "allocations", namespace))


@command.command()
@options.as_json
@store.reading
@lookup.allocation
def status(cluster: control.Reader, alloc: Allocation, as_json: bool) -> None:
    """Show an allocation: its node, what it was given, and its tasks."""
    node = cluster.find_node(alloc.node_id)
    if as_json:
        terminal.show_json(alloc_json(alloc) | handover_json(alloc, node))
    else:
        views.show_detail(alloc, node)


@command.command()
@click.option(
    "--reschedule", is_flag=True, help="Replace batch work as if it had failed, by its policy."
)
@store.changing
@lookup.allocation
def stop(cluster: control.Cluster, alloc: Allocation, reschedule: bool) -> Iterator[Done]:
    """Stop an allocation, and place a new one in its stead."""
    if reschedule and alloc.job.type is not JobType.BATCH:
        terminal.warn(f"--reschedule is only for batch work, and this is of a {alloc.job.type} job")
    evaluation = cluster.stop_allocation(alloc.id, reschedule=reschedule)
    yield Done(f"{_label(alloc)} is told to stop", evaluation)


@command.command()
@store.changing
@lookup.allocation
def cancel(cluster: control.Cluster, alloc: Allocation) -> Iterator[Done]:
    """End one element of a batch job, and place nothing in its stead.

    The job's other elements go on. `steppe job retry` runs it again.
    """
    yield Done(f"{_label(alloc)} is cancelled", cluster.cancel_allocation(alloc.id))


@command.command()
@click.argument("alloc_ids", metavar="ID...", nargs=-1, required=True)
@click.option(
    "--status",
    type=click.Choice(["running", "complete", "failed"]),
    help="With --healthy or --unhealthy, running if not given.",
)
@click.option("--healthy/--unhealthy", default=None, help="The result of its health checks.")
@options.detach
def report(
    alloc_ids: Sequence[str], status: ClientStatusName | None, healthy: bool | None, detach: bool
) -> None:
    """Say, as an executor would, what became of allocations.

    Deployments and drains move on as allocations are reported healthy.
    """
    if status is None and healthy is None:
        raise click.UsageError("Give --status, --healthy or --unhealthy.")
    state: ClientStatusName = status or "running"
    verdict = {None: "", True: " and healthy", False: " and unhealthy"}[healthy]

    def act(cluster: control.Cluster) -> Iterator[Done]:
        allocs = {a.id: a for a in (cluster.lookup_allocation(each) for each in alloc_ids)}
        cluster.report(Report(each, state, healthy) for each in allocs)
        ended = [each for each in allocs.values() if each.client_status in ENDED]
        for each in ended:
            yield Done(f"{_label(each)} is already {each.client_status}, and stays so")
        if taken := len(allocs) - len(ended):
            yield Done(f"Reported {words.count(taken, 'allocation')} as {state}{verdict}")

    store.change(act, detach=detach)


def _label(alloc: Allocation) -> str:
    return f"Allocation {words.short(alloc.id)} ({alloc.name} on {alloc.node_name})"
