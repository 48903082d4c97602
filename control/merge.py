"""What a plan may change in an allocation that is already stored."""

from typing import Any

from ..structs import Allocation, ClientStatus, DesiredStatus
from ..structs.alloc import ENDED
from ..structs.frozen import amended


def merged(stored: Allocation, planned: Allocation) -> Allocation:
    """Its node and resources stay, and so does whatever was reported since the snapshot."""
    fields: dict[str, Any] = {
        "history": planned.history,
        "next_allocation": planned.next_allocation,
        "follow_up_eval_id": planned.follow_up_eval_id,
    }
    if planned.desired_status == DesiredStatus.RUN:
        fields |= {"job": planned.job, "eval_id": planned.eval_id}
        if planned.job.job_modify_index != stored.job.job_modify_index:
            fields |= {"deployment_id": planned.deployment_id, "canary": False}
            fields["healthy"] = None if planned.deployment_id else stored.healthy
    ended = stored.client_status in ENDED
    if stored.desired_status is DesiredStatus.RUN and planned.desired_status != DesiredStatus.RUN:
        fields |= {
            "desired_status": planned.desired_status,
            "desired_description": planned.desired_description,
            "preempted_by": planned.preempted_by,
            "eviction_cause": planned.eviction_cause,
            "interrupted": not ended,
        }
    # A plan that sets a client status adds it to the history; any other is merely what it saw.
    sets_status = planned.history != stored.history and not ended
    lost = planned.client_status == ClientStatus.LOST and not ended
    if lost or (sets_status and planned.client_status == ClientStatus.UNKNOWN):
        fields["client_status"] = planned.client_status
        fields["client_description"] = planned.client_description
    return amended(stored, **fields)
