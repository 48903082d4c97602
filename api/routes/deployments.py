"""Deployments."""

from ...control import Cluster, DeploymentUpdate
from ...state.snapshot import Snapshot
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_jobs import deployment_json
from .. import lists
from ..calls import Call, Refusal, found
from ..intake import body
from ..paging import window
from ..routing import Routes
from .job_changes import evaluation_reply

routes = Routes()
_VERDICTS = body("DeploymentID", "HealthyAllocationIDs", "UnhealthyAllocationIDs")


def _reply(update: DeploymentUpdate) -> Json:
    return evaluation_reply(update.evaluation) | {
        "DeploymentModifyIndex": update.deployment.modify_index,
        "RevertedJobVersion": update.reverted_to,
    }


def _id(call: Call) -> str:
    call.body.agree("DeploymentID", call.id)
    return call.id


@routes.listing("deployments", "deployment")
def deployments(call: Call, snapshot: Snapshot) -> list[Json]:
    return lists.deployments(call, snapshot)


@routes.read("deployment/{id}", "deployment")
def deployment(call: Call, snapshot: Snapshot) -> Json:
    stored = found(snapshot.find_deployment(call.id), "deployment")
    call.at(stored.modify_index)
    return deployment_json(stored)


@routes.listing("deployment/allocations/{id}", "allocation", query=lists.ALLOC_OPTIONS)
def allocations(call: Call, snapshot: Snapshot) -> list[Json]:
    if (stored := snapshot.find_deployment(call.id)) is None:
        return []
    return lists.allocations(
        call,
        snapshot,
        window(call, stored.namespace),
        lambda row: row.full.deployment_id == stored.id,
        job_id=stored.job_id,
    )


@routes.write("deployment/promote/{id}", body("DeploymentID", "All", "Groups", "PromotedAt"))
def promote(call: Call, cluster: Cluster) -> Json:
    everything, groups = call.body.flag("All"), call.body.texts("Groups")
    if not (everything or groups):
        raise Refusal("give All, or the Groups to promote")
    return _reply(cluster.promote_deployment(_id(call), groups=None if everything else groups))


@routes.write("deployment/pause/{id}", body("DeploymentID", "Pause"))
def pause(call: Call, cluster: Cluster) -> Json:
    steer = (
        cluster.pause_deployment if call.required_body.flag("Pause") else cluster.resume_deployment
    )
    return _reply(steer(_id(call)))


@routes.write("deployment/fail/{id}", body("DeploymentID"))
def fail(call: Call, cluster: Cluster) -> Json:
    return _reply(cluster.fail_deployment(_id(call)))


@routes.write("deployment/allocation-health/{id}", _VERDICTS)
def set_health(call: Call, cluster: Cluster) -> Json:
    healthy, unhealthy = (
        call.body.texts(f"{each}AllocationIDs") for each in ("Healthy", "Unhealthy")
    )
    if not (healthy or unhealthy) or not set(healthy).isdisjoint(unhealthy):
        raise Refusal("give HealthyAllocationIDs or UnhealthyAllocationIDs, and no ID in both")
    verdicts = dict.fromkeys(healthy, True) | dict.fromkeys(unhealthy, False)
    return _reply(cluster.set_deployment_health(_id(call), verdicts))
