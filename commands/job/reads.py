"""The verbs of `steppe job` that read a stored job."""

from __future__ import annotations

import click

from ... import control
from ...control.api_json import listing_json
from ...control.values import Paging
from ...structs import ClientStatus, JobStatus, ScalingEvent
from ...structs.codec.nomad.api_jobs import explanation_json, summary_json
from ...structs.codec.nomad.api_queues import reservation_json
from ...structs.codec.nomad.nomad_json import write
from ..alloc import verbs as alloc
from ..common import lookup, options, store, terminal
from . import views


@click.command()
@click.argument("job", required=False)
@options.status_filter(JobStatus)
@options.namespace
@options.show_all
@options.as_json
@store.reading
def status(
    cluster: control.Reader,
    job: str | None,
    status: str | None,
    namespace: str,
    show_all: bool,
    as_json: bool,
) -> None:
    """List the jobs, or show one with its allocations."""
    if job is not None and status:
        raise click.UsageError("--status narrows the list; leave out JOB.")
    if job is None:
        _list(cluster, namespace, status, terminal.limit(show_all), as_json)
        return
    found = cluster.lookup_job(job, namespace=namespace)
    if as_json:
        listing = cluster.job_listing(found.id, namespace=found.namespace)
        plain = write(found) | {
            "JobSummary": summary_json(found, listing.summary, listing.children)
        }
        held = views.reservation_of(cluster, found)
        terminal.show_json(plain | ({"Reservation": reservation_json(held)} if held else {}))
    else:
        views.show_detail(cluster, found, terminal.limit(show_all))


def _list(
    cluster: control.Reader, namespace: str, status: str | None, limit: int | None, as_json: bool
) -> None:
    known = cluster.job_page(Paging(namespace=lookup.scope(cluster, namespace))).items
    jobs = [each for each in known.values() if status in (None, each.job.status)]
    if as_json:
        terminal.show_json([listing_json(each) for each in jobs])
    elif jobs:
        views.show_table(jobs, limit, "narrow with --status, or show all with --all")
    else:
        terminal.say(lookup.nothing(cluster, "jobs", namespace))


@click.command()
@click.argument("job")
@options.node_filter
@options.status_filter(ClientStatus)
@options.namespace
@options.show_all
@options.as_json
@click.pass_context
def allocs(context: click.Context, /, **_: object) -> None:
    """List a job's allocations."""
    context.forward(alloc.list_allocations)


@click.command()
@click.argument("job")
@click.option("--version", type=click.IntRange(min=0), metavar="N", help="An earlier version.")
@options.namespace
@click.option("--json", "as_json", is_flag=True, help='Leave out the "Job" wrapper.')
@store.reading
def inspect(
    cluster: control.Reader, job: str, version: int | None, namespace: str, as_json: bool
) -> None:
    """Print a stored job as JSON that `job run` reads."""
    found = cluster.lookup_job(job, namespace=namespace)
    if version is not None:
        found = cluster.job_version(found.id, version, namespace=found.namespace)
    terminal.show_json(write(found) if as_json else {"Job": write(found)})


@click.command()
@click.argument("job")
@click.option("--node", metavar="NODE", help="Give every rule's finding on this node.")
@options.namespace
@click.option("--json", "as_json", is_flag=True, help="Print the same facts as JSON.")
def explain(job: str, node: str | None, namespace: str, as_json: bool) -> None:
    """Say why a job's work can or cannot be placed now.

    A refusal gives the rule, what was wanted, what was found and the nearest miss, and tells
    "could never fit" from "full now".
    """
    with store.opened() as cluster:
        found = cluster.lookup_job(job, namespace=namespace)
        node_id = None if node is None else cluster.lookup_node(node).id
        explanation = cluster.explain(found.id, namespace=found.namespace, node=node_id)
    if as_json:
        terminal.show_json(explanation_json(explanation))
    else:
        terminal.say(str(explanation))


@click.command("scaling-events")
@click.argument("job")
@options.namespace
@options.show_all
@click.option("--json", "as_json", is_flag=True, help="Print the same facts as JSON.")
@store.reading
def scaling_events(
    cluster: control.Reader, job: str, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List the latest changes to a job's counts, newest first."""
    found = cluster.lookup_job(job, namespace=namespace)
    events = cluster.scaling_events(found.id, namespace=found.namespace)
    if as_json:
        terminal.show_json([_scaling_json(each) for each in events])
    elif events:
        views.show_scaling(events, terminal.limit(show_all))
    else:
        terminal.say("No scaling events.")


def _scaling_json(event: ScalingEvent) -> dict[str, object]:
    plain = write(event) | {"EvalID": event.eval_id or None}
    return {"TaskGroup": plain.pop("Group")} | plain


VERBS = (status, allocs, inspect, explain, scaling_events)
