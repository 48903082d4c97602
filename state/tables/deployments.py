"""Deployments, and the timers for their progress deadlines."""

import sqlalchemy as sa

from ...structs import Deployment, Job
from ...structs.codec.packing import pack
from ...structs.deployment import DeploymentStatus, running_description
from ...structs.frozen import amended
from ..db import schema as s
from ..db.link import matching
from ..view import RowCache, View, WritableView
from .queries import first, found, narrowed, text, values
from .timers import cancel_timers, set_timers

TIMER = "deployment"
_BODIES = sa.select(s.deployments.c.body)
_OLDEST_FIRST = _BODIES.order_by(s.deployments.c.seq)
_ONE = _BODIES.where(matching(s.deployments, "id"))
_OF_JOB = _BODIES.where(matching(s.deployments, "namespace", "job_id"))
_LATEST = _OF_JOB.order_by(s.deployments.c.seq.desc()).limit(1)
_COLUMNS = tuple(s.deployments.c.keys()[1:])
_ADD, _SAVE = sa.insert(s.deployments), s.upsert(s.deployments)


def _read_latest(view: View, key: tuple[str, str, int]) -> Deployment | None:
    latest = first(view, _LATEST, Deployment, namespace=key[0], job_id=key[1])
    return latest if latest and latest.job_create_index == key[2] else None


LATEST_DEPLOYMENTS = RowCache(_read_latest, 4096)
"""By a job's namespace, ID and create index. Only the latest can be active, and so be written."""


def find_deployment(view: View, deployment_id: str) -> Deployment | None:
    """Return the deployment with this ID, or None."""
    return first(view, _ONE, Deployment, id=deployment_id)


def get_deployment(view: View, deployment_id: str) -> Deployment:
    """Return the deployment with this ID."""
    return found(find_deployment(view, text(deployment_id)), "deployment", deployment_id)


def list_deployments(
    view: View, job_id: str | None = None, *, namespace: str = "default"
) -> list[Deployment]:
    """List deployments, oldest first."""
    query, the = narrowed(_OLDEST_FIRST, s.deployments, namespace, job_id=job_id)
    return values(view, query, Deployment, **the)


def latest_deployment(view: View, job: Job) -> Deployment | None:
    """Return a job's latest deployment, if any; never that of a purged job with the same ID."""
    return LATEST_DEPLOYMENTS.get(view, (job.namespace, job.id, job.create_index))


def save_deployment(tx: WritableView, deployment: Deployment) -> Deployment:
    """Store a deployment, with a timer for its next progress deadline while it runs."""
    running = deployment.status is DeploymentStatus.RUNNING
    description = running_description(deployment) if running else deployment.status_description
    stored = amended(
        deployment,
        status_description=description,
        create_index=deployment.create_index or tx.index,
        create_time=deployment.create_time or tx.now,
        modify_index=tx.index,
        modify_time=tx.now,
    )
    tx.log("deployment", {stored.id: (body := pack(stored))})
    row = stored.id, stored.namespace, stored.job_id, str(stored.status), tx.time, body
    tx.link.write_tuples(_SAVE if deployment.create_index else _ADD, _COLUMNS, [row])
    LATEST_DEPLOYMENTS.put(tx, {(*stored.job_key, stored.job_create_index): stored})
    coming = [by for each in stored.groups.values() if (by := each.require_progress_by)]
    if coming and running:
        set_timers(tx, TIMER, {stored.id: min(coming)})
    elif stored.create_index < tx.index:
        cancel_timers(tx, TIMER, [stored.id])
    return stored


def cancel_deployment(tx: WritableView, job: Job, *, stopped: bool) -> None:
    """Cancel the active deployment of a version that is being replaced or purged."""
    deployment = None if job.type.finishes else latest_deployment(tx, job)
    if deployment and deployment.active:
        why = "because job is stopped" if stopped else "due to newer version of job"
        ending = {"status": DeploymentStatus.CANCELLED, "status_description": f"Cancelled {why}"}
        save_deployment(tx, amended(deployment, **ending))
    if stopped:  # once it is purged, another job may take its ID
        LATEST_DEPLOYMENTS.entries(tx).pop((*job.key, job.create_index), None)
