"""Jobs, their plans and their explanations in the HTTP API's shapes.

A whole job is `nomad_json.write(job)`.
"""

from collections.abc import Mapping, Sequence

from .alloc import Allocation, PlacementMetrics
from .api_allocs import Json, alloc_stub, failures_json
from .explanation import Explanation
from .job import GroupSummary, Job
from .nomad_json import unix_nanoseconds, write
from .plan import GroupChanges


def job_stub(job: Job, summary: Mapping[str, GroupSummary]) -> Json:
    return {
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "ParentID": "",
        "Type": job.type.value,
        "Priority": job.priority,
        "Datacenters": list(job.datacenters),
        "NodePool": job.node_pool,
        "Periodic": job.periodic is not None,
        "ParameterizedJob": job.parameterized is not None,
        "Stop": job.stop,
        "Status": job.status.value,
        "JobSummary": summary_json(job, summary),
        "SubmitTime": unix_nanoseconds(job.submit_time),
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
        "JobModifyIndex": job.job_modify_index,
    }


def summary_json(job: Job, summary: Mapping[str, GroupSummary]) -> Json:
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "Summary": {group: write(counts) for group, counts in summary.items()},
    }


def explanation_json(explanation: Explanation) -> Json:
    return write(explanation)


def plan_json(
    *,
    current: Job | None,
    diff: Json,
    changes: Mapping[str, GroupChanges],
    placed: Sequence[Allocation],
    preempted: Sequence[Allocation],
    failed: Mapping[str, PlacementMetrics],
    explanation: Explanation,
) -> Json:
    """`Placements` and `Explanation` are additions to Nomad's reply."""
    return {
        "JobModifyIndex": current.job_modify_index if current else 0,
        "Diff": diff,
        "Annotations": {
            "DesiredTGUpdates": {group: _changes(each) for group, each in changes.items()},
            "PreemptedAllocs": [alloc_stub(each) for each in preempted] or None,
        },
        "FailedTGAllocs": failures_json(failed),
        "Warnings": "",
        "Placements": [
            {"Name": a.name, "TaskGroup": a.group, "NodeID": a.node_id, "NodeName": a.node_name}
            for a in placed
        ],
        "Explanation": explanation_json(explanation),
    }


def _changes(changes: GroupChanges) -> Json:
    plain = write(changes)
    updates = {f"{kind}Update": plain.pop(kind) for kind in ("InPlace", "Destructive")}
    return plain | updates
