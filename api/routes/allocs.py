"""Allocations and evaluations. An ID finds one in any namespace."""

from ...control import Cluster
from ...control.values import maybe
from ...structs.evaluation import EvalStatus
from ...structs.faults import Faults
from ...structs.nomad.api_allocs import Json, eval_json
from .. import lists
from ..calls import Call, found
from ..routing import Routes
from .job_changes import check_shutdown_delay, evaluation_reply

routes = Routes()


@routes.listing("allocations", "allocation", query=lists.ALLOC_OPTIONS)
def allocations(call: Call, cluster: Cluster) -> list[Json]:
    """List the allocations."""
    return lists.allocations(call, cluster)


@routes.read("allocation/{id}", "allocation")
def allocation(call: Call, cluster: Cluster) -> Json:
    """Read an allocation, with its job and its hand-over."""
    alloc = found(maybe(cluster.allocation, call.id), "alloc")
    call.at(alloc.modify_index)
    return lists.whole_allocations(cluster)(alloc)


@routes.write("allocation/{id}/stop", ["reschedule", "no_shutdown_delay"])
def stop(call: Call, cluster: Cluster) -> Json:
    """Stop an allocation, and have it replaced."""
    check_shutdown_delay(call, [cluster.allocation(call.id).task_group])
    return evaluation_reply(cluster.stop_allocation(call.id, reschedule=call.flag("reschedule")))


@routes.write("allocation/{id}/cancel")
def cancel(call: Call, cluster: Cluster) -> Json:
    """End one element of a batch job, and place nothing in its stead."""
    return evaluation_reply(cluster.cancel_allocation(call.id))


@routes.listing("evaluations", "evaluation", query=["job", "status"])
def evaluations(call: Call, cluster: Cluster) -> list[Json]:
    """List the evaluations."""
    if status := call.text("status"):
        (faults := Faults()).one_of("status", status, list(EvalStatus))
        faults.raise_any("the request")
    return lists.evaluations(call, cluster, job_id=call.text("job") or None, status=status or None)


@routes.read("evaluations/count", "evaluation", query=["job", "status", "prefix", "filter"])
def count(call: Call, cluster: Cluster) -> Json:
    """Count the evaluations."""
    return {"Count": len(evaluations(call, cluster))}


@routes.read("evaluation/{id}", "evaluation", query=["related"])
def evaluation(call: Call, cluster: Cluster) -> Json:
    """Read an evaluation."""
    stored = found(maybe(cluster.evaluation, call.id), "eval")
    call.at(stored.modify_index)
    related = cluster.related_evaluations(stored.id) if call.flag("related") else []
    return eval_json(stored) | ({"RelatedEvals": list(map(eval_json, related))} if related else {})


@routes.listing("evaluation/{id}/allocations", "allocation", query=lists.ALLOC_OPTIONS)
def evaluation_allocations(call: Call, cluster: Cluster) -> list[Json]:
    """List the allocations that an evaluation wrote."""
    if (of := maybe(cluster.evaluation, call.id)) is None:
        return []
    call.at(cluster.last_allocation_change(namespace=of.namespace, job_id=of.job_id))
    return lists.allocations(call, cluster, of.namespace, job_id=of.job_id, eval_id=of.id)
