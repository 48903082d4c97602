"""Writing deployments."""

import attrs

from ...structs import Deployment, DeploymentStatus, Job
from ...structs.codec.packing import pack
from ...structs.deployment import running_description
from ..db import schema as s
from ..transaction import Transaction
from .timers import cancel_timers, set_timers

TIMER = "deployment"
_SAVE = s.upsert(s.deployments)


def save_deployment(tx: Transaction, deployment: Deployment) -> Deployment:
    """A running one has a timer for its next progress deadline."""
    running = deployment.status is DeploymentStatus.RUNNING
    stored = attrs.evolve(
        deployment,
        status_description=(
            running_description(deployment) if running else deployment.status_description
        ),
        create_index=deployment.create_index or tx.index,
        create_time=deployment.create_time or tx.now,
        modify_index=tx.index,
        modify_time=tx.now,
    )
    row = {"id": stored.id, "namespace": stored.namespace, "job_id": stored.job_id}
    row |= {"status": stored.status.value, "modify_time": tx.time, "body": pack(stored)}
    tx.log("deployment", {stored.id: row["body"]})
    tx.link.write(_SAVE, [row])
    _set_timer(tx, stored)
    return stored


def _set_timer(tx: Transaction, deployment: Deployment) -> None:
    coming = [by for each in deployment.groups.values() if (by := each.require_progress_by)]
    if coming and deployment.status is DeploymentStatus.RUNNING:
        set_timers(tx, TIMER, {deployment.id: min(coming)})
    elif deployment.create_index < tx.index:
        cancel_timers(tx, TIMER, [deployment.id])


def cancel_deployment(tx: Transaction, job: Job, *, stopped: bool) -> None:
    """`job` is the version that is being replaced or purged."""
    deployment = None if job.type.finishes else tx.latest_deployment(job)
    if deployment and deployment.active:
        why = "because job is stopped" if stopped else "due to newer version of job"
        ending = {"status": DeploymentStatus.CANCELLED, "status_description": f"Cancelled {why}"}
        save_deployment(tx, attrs.evolve(deployment, **ending))
