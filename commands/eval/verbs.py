"""`steppe eval`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ...structs import EvalStatus
from ...structs.codec.nomad.api_allocs import eval_json
from ..alloc import views as alloc_views
from ..common import lookup, options, store, terminal, words
from ..common.outcome import Done
from . import views

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot


@click.group("eval")
def command() -> None:
    """An evaluation is a request that the scheduler look at one job."""


@command.command()
@click.argument("job")
@click.option(
    "--force-reschedule", is_flag=True, help="Retry failures now, past any delay or limit."
)
@options.namespace
@options.detach
def create(job: str, force_reschedule: bool, namespace: str, detach: bool) -> None:
    """Have the scheduler look at a job again."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        evaluation = cluster.evaluate(
            found.id, namespace=found.namespace, force_reschedule=force_reschedule
        )
        yield Done(f"Job {words.scoped(*found.key)} is submitted for evaluation", evaluation)

    store.change(act, detach=detach)


@command.command()
def process() -> None:
    """Do all the scheduling that is due.

    With no server, it also takes down the nodes that have missed their heartbeats.
    """

    def act(cluster: Cluster, _: Snapshot) -> Iterator[Done]:
        text = f"Processed {words.count(cluster.settle(), 'evaluation')}"
        due = cluster.next_due()
        yield Done(f"{text}; more work is due {words.relative(due)}" if due else text)

    store.change(act, detach=False, create=True, look_back=True)


@command.command("list")
@options.job_filter
@options.status_filter(EvalStatus)
@options.namespace
@options.show_all
@options.as_json
def list_evaluations(
    job: str | None, status: str | None, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List evaluations."""
    with store.reading() as snapshot:
        job_id = lookup.job_filter(snapshot, job, lookup.scope(snapshot, namespace))
        evaluations = snapshot.evaluations(job_id, namespace=namespace, status=status)
        if as_json:
            terminal.show_json([eval_json(each) for each in evaluations])
        elif evaluations:
            more = "narrow with --job or --status, or show all with --all"
            views.show_table(evaluations, terminal.limit(show_all), more)
        else:
            terminal.say(lookup.nothing(snapshot, "evaluations", namespace))


@command.command()
@click.argument("eval_id", metavar="ID")
@options.show_all
@options.as_json
def status(eval_id: str, show_all: bool, as_json: bool) -> None:
    """Show an evaluation: what it placed, and what it could not."""
    with store.reading() as snapshot:
        found = lookup.evaluation(snapshot, eval_id)
        if as_json:
            terminal.show_json(eval_json(found))
            return
        nodes = snapshot.find_nodes("id", [found.node_id])
        views.show_detail(found, nodes[0].name if nodes else found.node_id)
        job = {"namespace": found.namespace, "job_id": found.job_id}
        if allocs := snapshot.rows_where(eval_id=found.id, **job):
            terminal.heading("Allocations")
            alloc_views.show_table(snapshot, allocs, terminal.limit(show_all), "--all shows them")
