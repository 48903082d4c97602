"""Allocations and evaluations. An ID finds one in any namespace."""

from ...control import Cluster
from ...devices.api_json import handover_json
from ...state.snapshot import Snapshot
from ...state.tables.listing import last_alloc_change
from ...structs import EvalStatus, Evaluation
from ...structs.codec.nomad.api_allocs import Json, alloc_json, eval_json
from ...structs.validation.faults import Faults
from .. import lists
from ..calls import Call, found
from ..intake import body
from ..paging import window
from ..routing import Routes
from .job_changes import check_shutdown_delay, evaluation_reply

routes = Routes()
_MOST_RELATED = 100


@routes.listing("allocations", "allocation", query=lists.ALLOC_OPTIONS)
def allocations(call: Call, snapshot: Snapshot) -> list[Json]:
    return lists.allocations(call, snapshot, window(call))


@routes.read("allocation/{id}", "allocation")
def allocation(call: Call, snapshot: Snapshot) -> Json:
    row = found(snapshot.rows_by_id([call.id]).get(call.id), "alloc")
    call.at(row.modify_index)
    return alloc_json(row.full) | handover_json(row.full, snapshot.find_nodes)


@routes.write("allocation/{id}/stop", body(), ["reschedule", "no_shutdown_delay"])
def stop(call: Call, cluster: Cluster) -> Json:
    check_shutdown_delay(call, [cluster.allocation(call.id).task_group])
    return evaluation_reply(cluster.stop_allocation(call.id, reschedule=call.flag("reschedule")))


@routes.listing("evaluations", "evaluation", query=["job", "status"])
def evaluations(call: Call, snapshot: Snapshot) -> list[Json]:
    if status := call.text("status"):
        (faults := Faults()).one_of("status", status, list(EvalStatus))
        faults.raise_any("the request")
    return lists.evaluations(call, snapshot, job_id=call.text("job") or None, status=status or None)


@routes.read("evaluations/count", "evaluation", query=["job", "status", "prefix", "filter"])
def count(call: Call, snapshot: Snapshot) -> Json:
    return {"Count": len(evaluations(call, snapshot))}


@routes.read("evaluation/{id}", "evaluation", query=["related"])
def evaluation(call: Call, snapshot: Snapshot) -> Json:
    stored = found(snapshot.find_evaluation(call.id), "eval")
    call.at(stored.modify_index)
    related = _related(snapshot, stored) if call.flag("related") else []
    return eval_json(stored) | ({"RelatedEvals": list(map(eval_json, related))} if related else {})


def _related(snapshot: Snapshot, first: Evaluation) -> list[Evaluation]:
    """Those that it is linked to, however indirectly, nearest first."""
    reached, seen = [first], {first.id, ""}
    for each in reached:
        for linked in (each.previous_eval, each.next_eval, each.blocked_eval):
            if linked not in seen and len(reached) <= _MOST_RELATED:
                seen.add(linked)
                reached += filter(None, [snapshot.find_evaluation(linked)])
    return reached[1:]


@routes.listing("evaluation/{id}/allocations", "allocation", query=lists.ALLOC_OPTIONS)
def evaluation_allocations(call: Call, snapshot: Snapshot) -> list[Json]:
    if (stored := snapshot.find_evaluation(call.id)) is None:
        return []
    call.at(last_alloc_change(snapshot, stored.namespace, job_id=stored.job_id))
    within = window(call, stored.namespace)
    return lists.allocations(call, snapshot, within, job_id=stored.job_id, eval_id=stored.id)
