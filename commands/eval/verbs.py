"""`steppe eval`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import click

from ... import control
from ...structs import Job
from ...structs.evaluation import EvalStatus
from ...structs.names import EvalStatusName
from ...structs.nomad.api_allocs import eval_json
from ..alloc import views as alloc_views
from ..common import lookup, options, store, terminal, words
from ..common.outcome import Done
from ..common.terminal import Output
from ..job.starts import with_present_reasons
from . import views


@click.group("eval")
def command() -> None:
    """An evaluation is a request that the scheduler look at one job."""


@command.command()
@click.option(
    "--force-reschedule", is_flag=True, help="Retry failures now, past any delay or limit."
)
@store.changing
@lookup.job
def create(cluster: control.Cluster, job: Job, force_reschedule: bool) -> Iterator[Done]:
    """Have the scheduler look at a job again."""
    evaluation = cluster.evaluate(
        job.id, namespace=job.namespace, force_reschedule=force_reschedule
    )
    yield Done(f"Job {words.scoped(*job.key)} is submitted for evaluation", evaluation)


@command.command()
def process() -> None:
    """Do all the scheduling that is due.

    With no server, it also takes down the nodes that have missed their heartbeats.
    """

    def act(cluster: control.Cluster) -> Iterator[Done]:
        text = f"Processed {words.count(cluster.settle(), 'evaluation')}"
        due = cluster.next_due()
        yield Done(f"{text}; more work is due {words.relative(due)}" if due else text)

    store.change(act, detach=False, create=True, look_back=True)


@command.command("list")
@options.job_filter
@options.status_filter(EvalStatus)
@options.namespace
@options.output
@store.reading
def list_evaluations(
    cluster: control.Reader,
    job: str | None,
    status: EvalStatusName | None,
    namespace: str,
    out: Output,
) -> None:
    """List evaluations."""
    job_id = lookup.job_filter(cluster, job, namespace)
    evaluations = with_present_reasons(
        cluster.evaluations(job_id, namespace=namespace, status=status)
    )
    show = partial(views.show_table, more="narrow with --job or --status, or show all with --all")
    out.show_list(evaluations, eval_json, show, lookup.nothing(cluster, "evaluations", namespace))


@command.command()
@click.argument("eval_id", metavar="ID")
@options.output
@store.reading
def status(cluster: control.Reader, eval_id: str, out: Output) -> None:
    """Show an evaluation: what it placed, and what it could not."""
    (found,) = with_present_reasons([cluster.lookup_evaluation(eval_id)])
    if out.as_json:
        terminal.show_json(eval_json(found))
        return
    node = cluster.find_node(found.node_id)
    views.show_detail(found, node.name if node else found.node_id)
    allocs = cluster.allocation_overview(
        out.limit, namespace=found.namespace, job_id=found.job_id, eval_id=found.id
    )
    alloc_views.show_table(allocs, "Allocations")
