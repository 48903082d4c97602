"""`steppe deployment`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import click

from ... import control
from ...structs import Deployment
from ...structs.deployment import DeploymentStatus
from ...structs.nomad.api_jobs import deployment_json
from ..common import following, lookup, options, store, words
from ..common.outcome import Done
from ..common.terminal import Output
from . import views


@click.group("deployment")
def command() -> None:
    """A deployment rolls out one version of a service or system job.

    Give the start of its ID, or a job for that job's latest deployment.
    """


@command.command("list")
@options.job_filter
@options.status_filter(DeploymentStatus)
@options.namespace
@options.output
@store.reading
def list_deployments(
    cluster: control.Reader, job: str | None, status: str | None, namespace: str, out: Output
) -> None:
    """List deployments, newest first."""
    job_id = lookup.job_filter(cluster, job, namespace)
    known = cluster.deployments(job_id, namespace=namespace)[::-1]
    listed = [each for each in known if status in (None, each.status)]
    nothing = lookup.nothing(cluster, "deployments", namespace)
    out.show_list(listed, deployment_json, views.show_table, nothing)


@command.command()
@click.argument("deployment", metavar="ID|JOB")
@click.option("--monitor", is_flag=True, help="First follow it to its end, scheduling as is due.")
@options.namespace
@options.output
def status(deployment: str, monitor: bool, namespace: str, out: Output) -> int:
    """Show a deployment: how far each group is, and what it waits for.

    With --monitor, the exit status is 1 if it fails or is cancelled.
    """
    with store.open_cluster(create=False) if monitor else store.opened() as cluster:
        found = cluster.lookup_deployment(deployment, namespace=namespace)
        if monitor:
            following.follow(cluster, [found.id])
        with store.viewing(cluster) as view:
            found = view.deployment(found.id)
            out.show(found, deployment_json, partial(views.show_detail, view))
    return int(monitor and found.status is not DeploymentStatus.SUCCESSFUL)


@command.command()
@options.groups
@store.changing
@lookup.deployment
def promote(
    cluster: control.Cluster, deployment: Deployment, groups: Sequence[str]
) -> Iterator[Done]:
    """Accept healthy canaries, so that the rest are updated."""
    yield promoted(cluster, deployment, groups)


def promoted(cluster: control.Cluster, deployment: Deployment, groups: Sequence[str]) -> Done:
    """Promote a deployment's canaries, and say those of which groups."""
    update = cluster.promote_deployment(deployment.id, groups=groups or None)
    names = [
        f'"{name}"'
        for name, each in update.deployment.groups.items()
        if each.promoted and not deployment.groups[name].promoted
    ]
    which = f"group{'s' * (len(names) != 1)} {words.some(names)}"
    return Done(f"Promoted {which} of {_label(deployment)}", update.evaluation)


@command.command()
@store.changing
@lookup.deployment
def pause(cluster: control.Cluster, deployment: Deployment) -> Iterator[Done]:
    """Hold a deployment, and its progress deadline, where they are."""
    cluster.pause_deployment(deployment.id)
    again = deployment.status is DeploymentStatus.PAUSED
    yield Done(f"{'Already paused:' if again else 'Paused'} {_label(deployment)}")


@command.command()
@store.changing
@lookup.deployment
def resume(cluster: control.Cluster, deployment: Deployment) -> Iterator[Done]:
    """Let a paused deployment go on."""
    evaluation = cluster.resume_deployment(deployment.id).evaluation
    paused = deployment.status is DeploymentStatus.PAUSED
    yield Done(f"{'Resumed' if paused else 'Already running:'} {_label(deployment)}", evaluation)


@command.command()
@store.changing
@lookup.deployment
def fail(cluster: control.Cluster, deployment: Deployment) -> Iterator[Done]:
    """Give a deployment up. With auto_revert, the job goes back to its last stable version."""
    yield Done(f"Gave up {_label(deployment)}", cluster.fail_deployment(deployment.id).evaluation)


def _label(deployment: Deployment) -> str:
    return f"deployment {words.short(deployment.id)} of job {words.scoped(*deployment.job_key)}"
