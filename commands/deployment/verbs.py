"""`steppe deployment`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from ...structs import Deployment, DeploymentStatus
from ...structs.codec.nomad.api_jobs import deployment_json
from ..common import following, lookup, options, store, terminal, words
from ..common.outcome import Done
from . import views

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot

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
def list_deployments(
    job: str | None, status: str | None, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List deployments, newest first."""
    with store.reading() as snapshot:
        job_id = lookup.job_filter(snapshot, job, lookup.scope(snapshot, namespace))
        known = snapshot.deployments(job_id, namespace=namespace)[::-1]
        listed = [each for each in known if status in (None, each.status)]
        if as_json:
            terminal.show_json([deployment_json(each) for each in listed])
        elif listed:
            views.show_table(listed, terminal.limit(show_all))
        else:
            terminal.say(lookup.nothing(snapshot, "deployments", namespace))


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
    with store.opened(warn=not monitor) as cluster:
        if monitor:
            with store.snapshot_of(cluster) as snapshot:
                deployment = lookup.deployment(snapshot, deployment, namespace).id
            following.follow(cluster, [deployment])
        with store.snapshot_of(cluster) as snapshot:
            found = lookup.deployment(snapshot, deployment, namespace)
            if as_json:
                terminal.show_json(deployment_json(found))
            else:
                views.show_detail(snapshot, found, terminal.limit(show_all))
    return int(monitor and found.status is not DeploymentStatus.SUCCESSFUL)


@command.command()
@_which
@options.groups
@options.namespace
@options.detach
def promote(deployment: str, groups: Sequence[str], namespace: str, detach: bool) -> None:
    """Accept healthy canaries, so that the rest are updated."""
    _steer(deployment, namespace, detach, lambda cluster, found: promoted(cluster, found, groups))


def promoted(cluster: Cluster, deployment: Deployment, groups: Sequence[str]) -> Done:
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
@options.detach
def pause(deployment: str, namespace: str, detach: bool) -> None:
    """Hold a deployment, and its progress deadline, where they are."""

    def write(cluster: Cluster, found: Deployment) -> Done:
        cluster.pause_deployment(found.id)
        again = found.status is DeploymentStatus.PAUSED
        return Done(f"{'Already paused:' if again else 'Paused'} {_label(found)}")

    _steer(deployment, namespace, detach, write)


@command.command()
@_which
@options.namespace
@options.detach
def resume(deployment: str, namespace: str, detach: bool) -> None:
    """Let a paused deployment go on."""

    def write(cluster: Cluster, found: Deployment) -> Done:
        evaluation = cluster.resume_deployment(found.id).evaluation
        paused = found.status is DeploymentStatus.PAUSED
        return Done(f"{'Resumed' if paused else 'Already running:'} {_label(found)}", evaluation)

    _steer(deployment, namespace, detach, write)


@command.command()
@_which
@options.namespace
@options.detach
def fail(deployment: str, namespace: str, detach: bool) -> None:
    """Give a deployment up. With auto_revert, the job goes back to its last stable version."""

    def write(cluster: Cluster, found: Deployment) -> Done:
        return Done(f"Gave up {_label(found)}", cluster.fail_deployment(found.id).evaluation)

    _steer(deployment, namespace, detach, write)


def _steer(
    typed: str, namespace: str, detach: bool, write: Callable[[Cluster, Deployment], Done]
) -> None:
    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        yield write(cluster, lookup.deployment(snapshot, typed, namespace))

    store.change(act, detach=detach)


def _label(deployment: Deployment) -> str:
    return f"deployment {words.short(deployment.id)} of job {words.scoped(*deployment.job_key)}"
