"""The verbs of `steppe job` that read a stored job."""

from __future__ import annotations

from functools import partial

import click

from ... import control
from ...control.api_json import listing_json
from ...structs import Job
from ...structs.alloc import ClientStatus
from ...structs.codec.nomad_json import write
from ...structs.history import ScalingEvent
from ...structs.job import JobStatus
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_jobs import explanation_json, summary_json
from ...structs.nomad.api_queues import reservation_json, start_json
from ..alloc import verbs as alloc
from ..common import lookup, options, store, terminal
from ..common.terminal import Output
from . import elements, past, starts, views


@click.command()
@click.argument("job", required=False)
@options.status_filter(JobStatus)
@options.namespace
@options.output
@store.reading
def status(
    cluster: control.Reader, job: str | None, status: str | None, namespace: str, out: Output
) -> None:
    """List the jobs, or show one with its allocations, or what is kept of a collected one."""
    if job is not None and status:
        raise click.UsageError("--status narrows the list; leave out JOB.")
    if job is None:
        namespace, limit = lookup.scope(cluster, namespace), None if out.as_json else out.limit
        listed = cluster.job_overview(limit, namespace=namespace, status=status)
        more, jobs = "narrow with --status, or show all with --all", [*listed.first]
        if out.as_json:
            jobs.sort(key=lambda each: each.job.key)
        show = partial(views.show_table, more=more, total=sum(listed.by_status.values()))
        out.show_list(jobs, listing_json, show, lookup.nothing(cluster, "jobs", namespace))
    elif collected := past.find(cluster, job, namespace):
        out.show(collected, past.as_json, past.show)
    else:
        found = cluster.lookup_job(job, namespace=namespace)
        out.show(found, partial(_status_json, cluster), partial(views.show_detail, cluster))


def _status_json(cluster: control.Reader, job: Job) -> Json:
    own = cluster.job_listing(job.id, namespace=job.namespace)
    plain = write(job) | {"JobSummary": summary_json(job, own.summary, own.children)}
    plain |= start_json(starts.expected_start(job))
    if job.after:
        gate = cluster.gate(job.id, namespace=job.namespace)
        plain["Gate"] = write(gate) | {"Message": str(gate)}
    if counts := elements.counts_of(cluster, job):
        plain["Elements"] = write(counts)
    held = views.reservation_of(cluster, job)
    return plain | ({"Reservation": reservation_json(held)} if held else {})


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
@click.option("--version", type=click.IntRange(min=0), metavar="N", help="An earlier version.")
@click.option("--json", "as_json", is_flag=True, help='Leave out the "Job" wrapper.')
@store.reading
@lookup.job
def inspect(cluster: control.Reader, job: Job, version: int | None, as_json: bool) -> None:
    """Print a stored job as JSON that `job run` reads."""
    if version is not None:
        job = cluster.job_version(job.id, version, namespace=job.namespace)
    terminal.show_json(write(job) if as_json else {"Job": write(job)})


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
@options.output
@store.reading
@lookup.job
def scaling_events(cluster: control.Reader, job: Job, out: Output) -> None:
    """List the latest changes to a job's counts, newest first."""
    events = cluster.scaling_events(job.id, namespace=job.namespace)
    out.show_list(events, _scaling_json, views.show_scaling, "No scaling events.")


def _scaling_json(event: ScalingEvent) -> dict[str, object]:
    plain = write(event) | {"EvalID": event.eval_id or None}
    return {"TaskGroup": plain.pop("Group")} | plain
