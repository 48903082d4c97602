"""The verbs of `steppe job` that change a stored job, or launch a child of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
import click

from ... import control
from ...structs import Conflict, Job, limits
from ..common import inputs, lookup, options, store, words
from ..common.outcome import Done
from ..run import amounts
from . import views


def submitted(submission: control.Submission, what: str) -> Done:
    """Say what was done to a job, and which version that made."""
    job = submission.job
    text = f"Job {words.scoped(*job.key)} {what} version {job.version}"
    if job.is_parent:
        return Done(f"{text}. {views.template_note(job)}")
    return Done(text, submission.evaluation)


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@click.option("--purge", is_flag=True, help="Forget the job and its versions too.")
@options.namespace
@store.changing
def stop(
    cluster: control.Cluster, jobs: Sequence[str], purge: bool, namespace: str
) -> Iterator[Done]:
    """Stop jobs and their allocations.

    Give each JOB's whole ID, so that a repeated command cannot stop another job.
    """
    found = [cluster.lookup_job(e, namespace=namespace, whole=True) for e in dict.fromkeys(jobs)]
    launched = [cluster.job_listing(e.id, namespace=e.namespace).children for e in found]
    stops = [partial(cluster.stop_job, e.id, namespace=e.namespace, purge=purge) for e in found]
    for job, children, evaluation in zip(found, launched, store.together(stops), strict=True):
        what = "purged" if purge else "was already stopped" if job.stop else "stopped"
        if going := children.pending + children.running:
            what += f"; this does not stop the {words.count(going, 'job')} that it launched"
        yield Done(f"Job {words.scoped(*job.key)} {what}", evaluation)


@click.command()
@store.changing
@lookup.job
def start(cluster: control.Cluster, job: Job) -> Iterator[Done]:
    """Start a stopped job again."""
    yield submitted(cluster.start_job(job.id, namespace=job.namespace), "started as")


@click.command()
@store.changing
@lookup.job
@click.argument("group", metavar="[GROUP]", nargs=-1)
@click.argument("count", type=click.IntRange(min=0))
def scale(cluster: control.Cluster, job: Job, group: Sequence[str], count: int) -> Iterator[Done]:
    """Change how many copies of a group run.

    GROUP may be left out if the job has only one.
    """
    if len(group) > 1:
        raise click.UsageError("Give one group at a time.")
    name, *others = group or [each.name for each in job.groups]
    if others:
        raise Conflict(f'say which group of job "{job.id}": {words.some([name, *others])}')
    submission = cluster.scale_job(job.id, name, count, namespace=job.namespace)
    yield submitted(submission, f'has a count of {count:,} for group "{name}" in')


@click.command()
@click.option("--priority", type=click.IntRange(1, 100), metavar="N", help="Its new priority.")
@click.option(
    "--max-concurrent", type=click.IntRange(min=1), metavar="N", help="Each group's new throttle."
)
@click.option("--time", callback=amounts.time, metavar="SPAN", help="Its new time limit.")
@store.changing
@lookup.job
def update(cluster: control.Cluster, job: Job, **given: Any) -> Iterator[Done]:
    """Change a job's priority, throttle or time limit, with no job file.

    What runs goes on, and what has ended is left alone. The job keeps its place in line.
    """
    if all(each is None for each in given.values()):
        raise click.UsageError("Give --priority, --max-concurrent or --time.")
    if job.stop or job.outcome:
        raise Conflict(f'job "{job.id}" is stopped or has ended; retry or start it first')
    done = cluster.submit(_updated(job, **given), check_index=job.job_modify_index)
    yield submitted(done, "is unchanged at" if done.job.version == job.version else "is updated to")


def _updated(
    job: Job, priority: int | None, max_concurrent: int | None, time: timedelta | None
) -> Job:
    if max_concurrent:
        groups = [attrs.evolve(each, max_concurrent=max_concurrent) for each in job.groups]
        job = attrs.evolve(job, groups=groups)
    return attrs.evolve(
        job if time is None else _limited(job, time), priority=priority or job.priority
    )


def _limited(job: Job, time: timedelta) -> Job:
    """Replace every limit that a job has, as the shortest counts. Batch work with none gets one."""
    is_whole = job.max_runtime or not job.type.finishes
    groups = [
        attrs.evolve(each, max_run_duration=time) if each.max_run_duration or not is_whole else each
        for each in job.groups
    ]
    return attrs.evolve(job, max_runtime=time if is_whole else None, groups=groups)


@click.command()
@click.argument("job")
@click.argument("file", required=False, type=click.Path(readable=False))
@options.assigning("--meta", help="Give the child this meta key; may be repeated.")
@click.option(
    "--idempotency-token",
    default="",
    metavar="TEXT",
    help="Launch nothing if a child already has this token.",
)
@click.option("--priority", type=int, metavar="N", help="The child's, if not the job's own.")
@click.option(
    "--id-prefix-template",
    "id_prefix",
    default="",
    metavar="TEXT",
    help="Put this in the child's ID.",
)
@options.namespace
@options.detach
def dispatch(job: str, file: str | None, namespace: str, detach: bool, **order: Any) -> None:
    """Launch a child of a parameterized job.

    FILE is its payload, and "-" is standard input.
    """
    payload = b"" if file is None else inputs.read_bytes(file, "a payload", limits.PAYLOAD_BYTES)

    def act(cluster: control.Cluster) -> Iterator[Done]:
        since, parent = cluster.index, cluster.lookup_job(job, namespace=namespace)
        launch = cluster.dispatch(parent.id, namespace=parent.namespace, payload=payload, **order)
        child = f"job {words.scoped(*launch.job.key)}"
        if launch.job.create_index <= since:
            yield Done(f"Nothing was dispatched: {child} already has that token")
        elif launch.job.is_parent:
            yield Done(f"Dispatched {child}. {views.template_note(launch.job)}")
        else:
            yield Done(f"Dispatched {child}", launch.evaluation)

    store.change(act, detach=detach)


@click.group()
def periodic() -> None:
    """Work with periodic jobs."""


@periodic.command()
@store.changing
@lookup.job
def force(cluster: control.Cluster, job: Job) -> Iterator[Done]:
    """Launch a child now, whatever the schedule and prohibit_overlap say."""
    launch = cluster.force_launch(job.id, namespace=job.namespace)
    yield Done(f"Launched job {words.scoped(*launch.job.key)}", launch.evaluation)
