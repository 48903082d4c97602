"""`steppe deployment`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from ... import control
from ...structs import Deployment, DeploymentStatus
from ...structs.codec.nomad.api_jobs import deployment_json
from ..common import following, lookup, options, store, terminal, words
from ..common.outcome import Done
from . import views

_which = click.argument("deployment", metavar="ID|JOB")


@click.group("deployment")
def command() -> None:
    """A deployment rolls out one version of a service or system job.

    Give the start of its ID, or a job for that job's latest deployment.
    """


@command.command("list")
@options.job_filter
@options.status_filter(DeploymentStatus)
@options.namespace
@options.show_all
@options.as_json
@store.reading
def list_deployments(
    cluster: control.Reader,
    job: str | None,
    status: str | None,
    namespace: str,
    show_all: bool,
    as_json: bool,
) -> None:
    """List deployments, newest first."""
    job_id = lookup.job_filter(cluster, job, namespace)
    known = cluster.deployments(job_id, namespace=namespace)[::-1]
    listed = [each for each in known if status in (None, each.status)]
    if as_json:
        terminal.show_json([deployment_json(each) for each in listed])
    elif listed:
        views.show_table(listed, terminal.limit(show_all))
    else:
        terminal.say(lookup.nothing(cluster, "deployments", namespace))


@command.command()
@_which
@click.option("--monitor", is_flag=True, help="First follow it to its end, scheduling as is due.")
@options.namespace
@options.show_all
@options.as_json
def status(deployment: str, monitor: bool, namespace: str, show_all: bool, as_json: bool) -> int:
    """Show a deployment: how far each group is, and what it waits for.

    With --monitor, the exit status is 1 if it fails or is cancelled.
    """
    with store.open_cluster(create=False) if monitor else store.opened() as cluster:
        found = cluster.lookup_deployment(deployment, namespace=namespace)
        if monitor:
            following.follow(cluster, [found.id])
        with store.viewing(cluster) as view:
            found = view.deployment(found.id)
            if as_json:
                terminal.show_json(deployment_json(found))
            else:
                views.show_detail(view, found, terminal.limit(show_all))
    return int(monitor and found.status is not DeploymentStatus.SUCCESSFUL)


@command.command()
@_which
@options.groups
@options.namespace
@store.changing
def promote(
    cluster: control.Cluster, deployment: str, groups: Sequence[str], namespace: str
) -> Iterator[Done]:
    """Accept healthy canaries, so that the rest are updated."""
    yield promoted(cluster, cluster.lookup_deployment(deployment, namespace=namespace), groups)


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
@_which
@options.namespace
@store.changing
def pause(cluster: control.Cluster, deployment: str, namespace: str) -> Iterator[Done]:
    """Hold a deployment, and its progress deadline, where they are."""
    found = cluster.lookup_deployment(deployment, namespace=namespace)
    cluster.pause_deployment(found.id)
    again = found.status is DeploymentStatus.PAUSED
    yield Done(f"{'Already paused:' if again else 'Paused'} {_label(found)}")


@command.command()
@_which
@options.namespace
@store.changing
def resume(cluster: control.Cluster, deployment: str, namespace: str) -> Iterator[Done]:
    """Let a paused deployment go on."""
    found = cluster.lookup_deployment(deployment, namespace=namespace)
    evaluation = cluster.resume_deployment(found.id).evaluation
    paused = found.status is DeploymentStatus.PAUSED
    yield Done(f"{'Resumed' if paused else 'Already running:'} {_label(found)}", evaluation)


@command.command()
@_which
@options.namespace
@store.changing
def fail(cluster: control.Cluster, deployment: str, namespace: str) -> Iterator[Done]:
    """Give a deployment up. With auto_revert, the job goes back to its last stable version."""
    found = cluster.lookup_deployment(deployment, namespace=namespace)
    yield Done(f"Gave up {_label(found)}", cluster.fail_deployment(found.id).evaluation)


def _label(deployment: Deployment) -> str:
    return f"deployment {words.short(deployment.id)} of job {words.scoped(*deployment.job_key)}"
