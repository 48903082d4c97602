"""The verbs of `steppe job` that steer a batch job's elements, and the table of those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import click

from ... import control
from ...control.values import ElementCounts
from ...structs import Job
from ...structs.job import JobType
from ..common import lookup, store, terminal, words
from ..common.outcome import Done

_LONGEST_RANGES = 400


@click.command()
@store.changing
@lookup.job
def retry(cluster: control.Cluster, job: Job) -> Iterator[Done]:
    """Run again the elements that failed or were cancelled.

    Those that have succeeded or still run are left alone. A stopped job is started.
    """
    done, name = cluster.retry_job(job.id, namespace=job.namespace), words.scoped(*job.key)
    if done.evaluation:
        yield Done(f"Job {name} is retried as version {done.job.version}", done.evaluation)
    else:
        yield Done(f"Job {name} has nothing to retry: no element has failed or was cancelled")


@click.command()
@store.changing
@lookup.job
def hold(cluster: control.Cluster, job: Job) -> Iterator[Done]:
    """Place no more of a batch job until it is released.

    What runs goes on, and the job keeps its place in line.
    """
    done = cluster.hold_job(job.id, namespace=job.namespace)
    what = "was already held" if job.held else "is held"
    yield Done(f"Job {words.scoped(*job.key)} {what}", done.evaluation)


@click.command()
@store.changing
@lookup.job
def release(cluster: control.Cluster, job: Job) -> Iterator[Done]:
    """Let a held job's waiting elements be placed."""
    done = cluster.release_job(job.id, namespace=job.namespace)
    what = "is released" if job.held else "was not held"
    yield Done(f"Job {words.scoped(*job.key)} {what}", done.evaluation)


def counts_of(cluster: control.Reader, job: Job) -> Mapping[str, ElementCounts]:
    """Count a job's elements by group, if it is of the kind that has any."""
    has_elements = job.type is JobType.BATCH and not job.is_parent
    return cluster.job_elements(job.id, namespace=job.namespace) if has_elements else {}


def show(cluster: control.Reader, job: Job, limit: int | None) -> None:
    """Print the counts and the failed indexes, unless the job has only one element."""
    if sum(group.count for group in job.groups) < 2 or not (counts := counts_of(cluster, job)):
        return
    columns: terminal.Columns[str] = {
        "Group": str,
        "Waiting": lambda name: counts[name].waiting,
        "Running": lambda name: counts[name].running,
        "Succeeded": lambda name: counts[name].succeeded,
        "Failed": lambda name: counts[name].failed,
        "Cancelled": lambda name: counts[name].cancelled,
    }
    terminal.table([*counts], columns, title="Elements")
    for name, ranges in ((name, own.failed_indexes) for name, own in counts.items() if own.failed):
        if limit and len(ranges) > _LONGEST_RANGES:
            ranges = ranges[:_LONGEST_RANGES].rpartition(",")[0] + ",... (--all shows them)"
        terminal.say(f'Failed indexes of "{name}": {ranges}')
