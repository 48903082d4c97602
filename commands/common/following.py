"""Following deployments to their end. With no server, whoever waits must also fire the timers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from time import sleep

from ... import control
from ...control.values import JobKey
from ...structs import Deployment, Job
from ...structs.deployment import DeploymentStatus
from ..deployment import views as deployment_views
from . import store, terminal, words

_POLL_SECONDS = 0.25


def follow(cluster: control.Cluster, ids: Sequence[str]) -> None:
    """Tell of deployments until all have ended. Nothing is held while it sleeps."""
    told: dict[str, str] = {}
    seen = None
    try:
        while True:
            store.catch_up(cluster)
            with store.viewing(cluster) as view:
                if view.index != seen and not _tell_progress(view, ids, told):
                    return
                seen = view.index
            sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        for each in told:
            again = words.command("deployment", "status", "--monitor", words.short(each))
            terminal.note(f"The deployment goes on; {again} follows it again.")
        raise


def _tell_progress(cluster: control.Reader, ids: Sequence[str], told: dict[str, str]) -> bool:
    """Tell what is new, and whether any is active. `told` keeps the last words on each of those."""
    for deployment in map(cluster.deployment, ids):
        if not deployment.active:
            told.pop(deployment.id, None)
        elif (text := deployment_views.state(cluster, deployment)) != told.get(deployment.id):
            told[deployment.id] = text
            terminal.note(text)
    return bool(told)


def wait_for(jobs: Iterable[Job], told_to: int) -> dict[JobKey, bool]:
    """Follow these versions' deployments, and say for each job that has one whether it succeeded.

    What happened up to the index `told_to` is not told again.
    """
    with store.open_cluster(create=False) as cluster:
        ids = [each.id for job in jobs if (each := _deployment_of(cluster, job))]
        follow(cluster, ids)
        with store.viewing(cluster) as view:
            ended = [view.deployment(each) for each in ids]
            for each in (each for each in ended if each.modify_index > told_to):
                terminal.say(deployment_views.state(view, each))
    return {each.job_key: each.status is DeploymentStatus.SUCCESSFUL for each in ended}


def _deployment_of(cluster: control.Reader, job: Job) -> Deployment | None:
    """Find a version's deployment. A rollback or a rival may have followed it already."""
    for each in cluster.deployments(job.id, namespace=job.namespace):
        if (each.job_create_index, each.job_version) == (job.create_index, job.version):
            return each
    terminal.note(f"Job {words.scoped(*job.key)} has no deployment to wait for.")
    return None
