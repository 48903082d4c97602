"""Deployments."""

from collections.abc import Sequence

from ...control import Cluster
from ...control.values import DeploymentUpdate, maybe
from ...structs.fields import field
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_jobs import deployment_json
from .. import lists
from ..calls import Call, HttpError, RequestBody, agree, found
from ..lists import page, stored
from ..routing import Routes
from .job_changes import evaluation_reply

routes = Routes()


class _Steer(RequestBody):
    deployment_id: str = ""


class _Promote(_Steer, ignored=["PromotedAt"]):
    all: bool = False
    groups: Sequence[str] = ()


class _Pause(_Steer):
    pause: bool = False


class _Verdicts(_Steer):
    healthy: Sequence[str] = field((), json="HealthyAllocationIDs")
    unhealthy: Sequence[str] = field((), json="UnhealthyAllocationIDs")


def _reply(update: DeploymentUpdate) -> Json:
    return evaluation_reply(update.evaluation) | {
        "DeploymentModifyIndex": update.deployment.modify_index,
        "RevertedJobVersion": update.reverted_to,
    }


def _id(call: Call, body: _Steer) -> str:
    agree("DeploymentID", body.deployment_id, call.id)
    return call.id


@routes.listing("deployments", "deployment")
def deployments(call: Call, cluster: Cluster) -> list[Json]:
    """List the deployments."""
    return page(call, stored(call, cluster.deployment_page), deployment_json)


@routes.read("deployment/{id}", "deployment")
def deployment(call: Call, cluster: Cluster) -> Json:
    """Read a deployment."""
    wanted = found(maybe(cluster.deployment, call.id), "deployment")
    call.at(wanted.modify_index)
    return deployment_json(wanted)


@routes.listing("deployment/allocations/{id}", "allocation", query=lists.ALLOC_OPTIONS)
def allocations(call: Call, cluster: Cluster) -> list[Json]:
    """List a deployment's allocations."""
    if (of := maybe(cluster.deployment, call.id)) is None:
        return []
    return lists.allocations(
        call, cluster, of.namespace, lambda each: each.deployment_id == of.id, job_id=of.job_id
    )


@routes.write("deployment/promote/{id}")
def promote(call: Call, cluster: Cluster, body: _Promote) -> Json:
    """Promote the canaries of some groups, or of all."""
    if not (body.all or body.groups):
        raise HttpError("give All, or the Groups to promote")
    groups = None if body.all else body.groups
    return _reply(cluster.promote_deployment(_id(call, body), groups=groups))


@routes.write("deployment/pause/{id}")
def pause(call: Call, cluster: Cluster, body: _Pause) -> Json:
    """Pause or resume a deployment."""
    call.require_body()
    steer = cluster.pause_deployment if body.pause else cluster.resume_deployment
    return _reply(steer(_id(call, body)))


@routes.write("deployment/fail/{id}")
def fail(call: Call, cluster: Cluster, body: _Steer) -> Json:
    """Give a deployment up."""
    return _reply(cluster.fail_deployment(_id(call, body)))


@routes.write("deployment/allocation-health/{id}")
def set_health(call: Call, cluster: Cluster, body: _Verdicts) -> Json:
    """Give an operator's verdicts on a deployment's allocations."""
    if not (body.healthy or body.unhealthy) or not set(body.healthy).isdisjoint(body.unhealthy):
        raise HttpError("give HealthyAllocationIDs or UnhealthyAllocationIDs, and no ID in both")
    verdicts = dict.fromkeys(body.healthy, True) | dict.fromkeys(body.unhealthy, False)
    return _reply(cluster.set_deployment_health(_id(call, body), verdicts))
