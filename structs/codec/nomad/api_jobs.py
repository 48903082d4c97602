"""Jobs, their plans and their explanations in the HTTP API's shapes.

A whole job is `nomad_json.write(job)`.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from ...alloc import Allocation, PlacementMetrics
from ...deployment import Deployment, GroupProgress
from ...explanation import Explanation
from ...history import Children
from ...job import GroupSummary, Job
from ...plan import GroupChanges
from .api_allocs import Json, alloc_stub, failures_json, if_set, rfc3339, stamps, waiting_json
from .api_queues import reservation_json
from .nomad_json import unix_nanoseconds, write

_counts = lru_cache(maxsize=256)(write)
"""Most jobs of a long list have the same."""


def job_stub(job: Job, summary: Mapping[str, GroupSummary], children: Children) -> Json:
    return {
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "ParentID": job.parent_id,
        "Type": job.type.value,
        "Priority": job.priority,
        "Datacenters": list(job.datacenters),
        "NodePool": job.node_pool,
        **if_set(Queue=job.queue),
        "Periodic": job.periodic is not None,
        "ParameterizedJob": job.parameterized is not None,
        "Stop": job.stop,
        "Status": job.status.value,
        "StatusDescription": "",
        "JobSummary": summary_json(job, summary, children),
        "SubmitTime": unix_nanoseconds(job.submit_time),
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
        "JobModifyIndex": job.job_modify_index,
    }


def summary_json(job: Job, summary: Mapping[str, GroupSummary], children: Children) -> Json:
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "Summary": {group: _counts(counts).copy() for group, counts in summary.items()},
        "Children": _counts(children).copy(),
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
    }


def deployment_json(deployment: Deployment) -> Json:
    return {
        "ID": deployment.id,
        "Namespace": deployment.namespace,
        "JobID": deployment.job_id,
        "JobVersion": deployment.job_version,
        "JobCreateIndex": deployment.job_create_index,
        "JobModifyIndex": deployment.job_modify_index,
        "JobSpecModifyIndex": deployment.job_modify_index,
        "IsMultiregion": False,
        "Status": deployment.status.value,
        "StatusDescription": deployment.status_description,
        "TaskGroups": {name: _progress(each) for name, each in deployment.groups.items()},
        **stamps(deployment),
    }


def _progress(progress: GroupProgress) -> Json:
    return write(progress) | {"RequireProgressBy": rfc3339(progress.require_progress_by)}


def explanation_json(explanation: Explanation) -> Json:
    return {
        "Namespace": explanation.namespace,
        "JobID": explanation.job_id,
        "Note": explanation.note,
        "Groups": write(explanation.groups),
        **if_set(
            Waiting=waiting_json(explanation.waiting),
            Victims=write(explanation.victims),
            Reservation=explanation.reservation and reservation_json(explanation.reservation),
        ),
    }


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
            "DesiredTGUpdates": {group: write(each) for group, each in changes.items()},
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
