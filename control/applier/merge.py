"""What a plan may change in an allocation that is already stored."""

from typing import Any

from ...structs import Allocation
from ...structs.alloc import ENDED
from ...structs.frozen import amended


def merged(stored: Allocation, planned: Allocation) -> Allocation:
    """Apply a planned change. The node, the resources and whatever was reported since stay."""
    # Few fields are set, as a value that holds only those is quicker to copy and to drop.
    fields: dict[str, Any] = {"history": planned.history}
    if planned.next_allocation != stored.next_allocation:
        fields["next_allocation"] = planned.next_allocation
    if planned.follow_up_eval_id != stored.follow_up_eval_id:
        fields["follow_up_eval_id"] = planned.follow_up_eval_id
    ended = stored.client_status in ENDED
    if planned.desired_status == "run":
        fields |= {"job": planned.job, "eval_id": planned.eval_id}
        if planned.job.job_modify_index != stored.job.job_modify_index:
            fields |= {"deployment_id": planned.deployment_id, "canary": False}
            fields["healthy"] = None if planned.deployment_id else stored.healthy
    elif stored.desired_status == "run":
        fields["desired_status"], fields["interrupted"] = planned.desired_status, not ended
        fields["desired_description"] = planned.desired_description
        if planned.preempted_by or planned.eviction_cause:
            fields["preempted_by"] = planned.preempted_by
            fields["eviction_cause"] = planned.eviction_cause
    if not ended and _sets_client_status(stored, planned):
        fields["client_status"] = planned.client_status
        if planned.client_description != stored.client_description:
            fields["client_description"] = planned.client_description
    return amended(stored, **fields)


def _sets_client_status(stored: Allocation, planned: Allocation) -> bool:
    """A plan that sets one adds it to the history; any other is merely what it saw."""
    status = planned.client_status
    return status == "lost" or (status == "unknown" and planned.history != stored.history)
