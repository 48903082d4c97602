"""The verbs of `steppe job` that change a stored job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from ...structs import Conflict
from ..common import lookup, options, store, words
from ..common.outcome import Done
from . import views

if TYPE_CHECKING:
    from ...control import Cluster, Submission
    from ...state.snapshot import Snapshot


def submitted(submission: Submission, what: str) -> Done:
    job = submission.job
    text = f"Job {words.scoped(*job.key)} {what} version {job.version}"
    if job.is_parent:
        return Done(f"{text}. {views.template_note(job)}")
    return Done(text, submission.evaluation)


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@click.option("--purge", is_flag=True, help="Forget the job and its versions too.")
@options.namespace
@options.detach
def stop(jobs: Sequence[str], purge: bool, namespace: str, detach: bool) -> None:
    """Stop jobs and their allocations.

    Give each JOB's whole ID, so that a repeated command cannot stop another job.
    """

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        for job in [lookup.job(snapshot, e, namespace, whole=True) for e in dict.fromkeys(jobs)]:
            evaluation = cluster.stop_job(job.id, namespace=job.namespace, purge=purge)
            what = "purged" if purge else "was already stopped" if job.stop else "stopped"
            children = snapshot.children(job)
            if going := children.pending + children.running:
                what += f"; this does not stop the {words.count(going, 'job')} that it launched"
            yield Done(f"Job {words.scoped(*job.key)} {what}", evaluation)

    store.change(act, detach=detach)


@click.command()
@click.argument("job")
@options.namespace
@options.detach
def start(job: str, namespace: str, detach: bool) -> None:
    """Start a stopped job again."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        yield submitted(cluster.start_job(found.id, namespace=found.namespace), "started as")

    store.change(act, detach=detach)


@click.command()
@click.argument("job")
@click.argument("group", metavar="[GROUP]", nargs=-1)
@click.argument("count", type=click.IntRange(min=0))
@options.namespace
@options.detach
def scale(job: str, group: Sequence[str], count: int, namespace: str, detach: bool) -> None:
    """Change how many copies of a group run.

    GROUP may be left out if the job has only one.
    """
    if len(group) > 1:
        raise click.UsageError("Give one group at a time.")

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        name, *others = group or [each.name for each in found.groups]
        if others:
            raise Conflict(f'say which group of job "{found.id}": {words.some([name, *others])}')
        submission = cluster.scale_job(found.id, name, count, namespace=found.namespace)
        yield submitted(submission, f'has a count of {count:,} for group "{name}" in')

    store.change(act, detach=detach)


VERBS = (stop, start, scale)
