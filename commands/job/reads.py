"""The verbs of `steppe job` that read a stored job."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ...structs import ClientStatus, JobStatus, NotFound, ScalingEvent
from ...structs.codec.nomad.api_jobs import explanation_json, job_stub, summary_json
from ...structs.codec.nomad.api_queues import reservation_json
from ...structs.codec.nomad.nomad_json import unix_nanoseconds, write
from ..alloc import verbs as alloc
from ..common import lookup, options, store, terminal
from . import views

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot


@click.command()
@click.argument("job", required=False)
@options.status_filter(JobStatus)
@options.namespace
@options.show_all
@options.as_json
def status(
    job: str | None, status: str | None, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List the jobs, or show one with its allocations."""
    if job is not None and status:
        raise click.UsageError("--status narrows the list; leave out JOB.")
    with store.reading() as snapshot:
        if job is None:
            _list(snapshot, namespace, status, terminal.limit(show_all), as_json)
            return
        found = lookup.job(snapshot, job, namespace)
        if as_json:
            summary = snapshot.job_summary(found.id, namespace=found.namespace)
            held = views.reservation_of(snapshot, found)
            terminal.show_json(
                write(found)
                | {"JobSummary": summary_json(found, summary, snapshot.children(found))}
                | ({"Reservation": reservation_json(held)} if held else {})
            )
        else:
            views.show_detail(snapshot, found, terminal.limit(show_all))


def _list(
    snapshot: Snapshot, namespace: str, status: str | None, limit: int | None, as_json: bool
) -> None:
    known = snapshot.jobs(namespace=lookup.scope(snapshot, namespace))
    jobs = [each for each in known if status in (None, each.status)]
    if as_json:
        terminal.show_json(
            [
                job_stub(
                    job,
                    snapshot.job_summary(job.id, namespace=job.namespace),
                    snapshot.children(job),
                )
                for job in jobs
            ]
        )
    elif jobs:
        views.show_table(snapshot, jobs, limit, "narrow with --status, or show all with --all")
    else:
        terminal.say(lookup.nothing(snapshot, "jobs", namespace))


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
def inspect(job: str, version: int | None, namespace: str, as_json: bool) -> None:
    """Print a stored job as JSON that `job run` reads."""
    with store.reading() as snapshot:
        found = lookup.job(snapshot, job, namespace)
        if version is not None:
            kept = {
                e.version: e for e in snapshot.job_versions(found.id, namespace=found.namespace)
            }
            if version not in kept:
                listed = ", ".join(map(str, sorted(kept)))
                raise NotFound(f'job "{found.id}" has no version {version}; it has {listed}')
            found = kept[version]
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
        with store.snapshot_of(cluster) as snapshot:
            found = lookup.job(snapshot, job, namespace)
            node_id = None if node is None else lookup.node(snapshot, node).id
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
def scaling_events(job: str, namespace: str, show_all: bool, as_json: bool) -> None:
    """List the latest changes to a job's counts, newest first."""
    with store.reading() as snapshot:
        found = lookup.job(snapshot, job, namespace)
        events = snapshot.scaling_events(found.id, namespace=found.namespace)
    if as_json:
        terminal.show_json([_scaling_json(each) for each in events])
    elif events:
        views.show_scaling(events, terminal.limit(show_all))
    else:
        terminal.say("No scaling events.")


def _scaling_json(event: ScalingEvent) -> dict[str, object]:
    return {
        "TaskGroup": event.group,
        "Count": event.count,
        "PreviousCount": event.previous_count,
        "Message": event.message,
        "Error": event.error,
        "Meta": write(event.meta),
        "EvalID": event.eval_id or None,
        "Time": unix_nanoseconds(event.time),
        "CreateIndex": event.create_index,
    }


VERBS = (status, allocs, inspect, explain, scaling_events)
