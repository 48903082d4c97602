"""Following deployments to their end. With no server, whoever waits must also fire the timers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from time import sleep
from typing import TYPE_CHECKING

from ...structs import Deployment, DeploymentStatus, Job
from ..deployment import views as deployment_views
from . import store, terminal, words

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot
    from ...state.tables.alloc_reads import JobKey

_POLL_SECONDS = 0.25


def follow(cluster: Cluster, ids: Sequence[str]) -> None:
    """Return when all have ended. Nothing is held while it sleeps, so others can write."""
    told: dict[str, str] = {}
    seen = None
    try:
        while True:
            store.catch_up(cluster)
            with store.snapshot_of(cluster) as snapshot:
                if snapshot.index != seen and not _tell_progress(snapshot, ids, told):
                    return
                seen = snapshot.index
            sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        for each in told:
            again = words.command("deployment", "status", "--monitor", words.short(each))
            terminal.note(f"The deployment goes on; {again} follows it again.")
        raise


def _tell_progress(snapshot: Snapshot, ids: Sequence[str], told: dict[str, str]) -> bool:
    """Whether any is still active. `told` keeps what was last said of each of those."""
    for deployment in map(snapshot.deployment, ids):
        if not deployment.active:
            told.pop(deployment.id, None)
        elif (text := _state(snapshot, deployment)) != told.get(deployment.id):
            told[deployment.id] = text
            terminal.note(text)
    return bool(told)


def _state(snapshot: Snapshot, deployment: Deployment) -> str:
    headline = deployment_views.headline(deployment, name_job=True)
    return "\n  ".join([headline, *deployment_views.next_steps(snapshot, deployment)])


def wait_for(jobs: Iterable[Job], told_to: int) -> dict[JobKey, bool]:
    """Follow these versions' deployments. For each job that has one, whether it succeeded.

    What happened up to the index `told_to` is not told again.
    """
    with store.opened(warn=False) as cluster:
        with store.snapshot_of(cluster) as snapshot:
            ids = [each.id for job in jobs if (each := _deployment_of(snapshot, job))]
        follow(cluster, ids)
        with store.snapshot_of(cluster) as snapshot:
            ended = [snapshot.deployment(each) for each in ids]
            for each in (each for each in ended if each.modify_index > told_to):
                terminal.say(_state(snapshot, each))
    return {each.job_key: each.status is DeploymentStatus.SUCCESSFUL for each in ended}


def _deployment_of(snapshot: Snapshot, job: Job) -> Deployment | None:
    """It need not be the latest: a rollback or a rival may have followed it already."""
    for each in snapshot.deployments(job.id, namespace=job.namespace):
        if (each.job_create_index, each.job_version) == (job.create_index, job.version):
            return each
    terminal.note(f"Job {words.scoped(*job.key)} has no deployment to wait for.")
    return None
