"""What an executor needs, and Nomad keeps on its private port.

No key is a reason to refuse a heartbeat or a report, which would lose it and all beside it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, cast

from ...control import Cluster
from ...structs import Report, TaskState, limits, nodes_from_entries
from ...structs.alloc import ClientStatus
from ...structs.codec.nomad_json import write
from ...structs.fields import JsonObject, UnknownKeys, field, no_longer_than, one_of, unused
from ...structs.fields.scalars import describe
from ...structs.frozen import EMPTY
from ...structs.names import NodeStatusName, TaskStateName
from ...structs.nomad.api_allocs import OPTIONAL_IN_ALLOC, Json
from ..calls import Call, RequestBody, read_body
from ..merging import report_all
from ..routing import Routes
from .nodes import NodeBody, changing_node

routes = Routes()
_FOR_A_TASK = "has no effect here: give it for a task, in TaskStates"
_OF_THE_RECORD = frozenset({
    "Name", "Namespace", "JobID", "JobType", "JobVersion", "TaskGroup", "NodeID", "NodeName",
    "EvalID", "DesiredStatus", "DesiredDescription", "DesiredTransition", "DeploymentID",
    "NextAllocation", "FollowupEvalID", "RescheduleTracker", "PreemptedAllocations",
    "PreemptedByAllocation", "WaitsFor", "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime",
    "PreviousAllocation", "AllocStates", "AllocatedResources", "Resources", "TaskResources",
    "Metrics", "Job", "Handover", *OPTIONAL_IN_ALLOC,
})  # fmt: skip
"""What an allocation that is sent back whole has beside its report."""


def _time(text: Any) -> datetime | None:
    if text == "" or str(text).startswith("0001-"):  # Go writes an unset time as the year 1
        return None
    with suppress(TypeError, ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo and 1970 <= moment.year < 2200:
            return moment
    raise ValueError(f"must be a time such as 2026-01-31T09:00:00Z, got {describe(text)}")


class _Nodes(RequestBody):
    nodes: list[Any]


class _Status(NodeBody, unknown=UnknownKeys.TOLERATED):
    status: str


class _News(JsonObject, json_paths=True, unknown=UnknownKeys.TOLERATED):
    pass


class _Ending(_News):
    exit_code: int | None = None
    display_message: str = field("", no_longer_than(limits.NOTE_BYTES))
    message: str = field("", no_longer_than(limits.NOTE_BYTES))


class _Event(_Ending, ignored=["Type", "Time"]):
    pass


class _TaskState(_Ending):
    state: TaskStateName = field("", one_of("pending", "running", "dead"), required=True)
    failed: bool = False
    started_at: datetime | None = field(None, parse=_time)
    finished_at: datetime | None = field(None, parse=_time)
    events: Sequence[_Event] = ()


class _Verdict(_News, ignored=["Canary"]):
    healthy: bool | None = None


class _Report(_News):
    id: str
    client_status: str = field(
        "", one_of("pending", "running", "complete", "failed"), required=True
    )
    healthy: bool | None = None
    deployment_status: _Verdict = _Verdict()
    """Where a whole allocation has its verdict."""
    task_states: Mapping[str, _TaskState] = EMPTY
    client_description: Any = unused("has no effect: give a task's Message, in TaskStates")
    exit_code: Any = unused(_FOR_A_TASK)
    failed: Any = unused(_FOR_A_TASK)
    message: Any = unused(_FOR_A_TASK)
    started_at: Any = unused(_FOR_A_TASK)
    finished_at: Any = unused(_FOR_A_TASK)


class _Reports(RequestBody, unknown=UnknownKeys.TOLERATED):
    allocs: Sequence[_Report] = field((), most=limits.ALLOCS_IN_JOB, required=True)


@routes.write("nodes")
def register(_: Call, cluster: Cluster, body: _Nodes) -> Json:
    """Register or update the nodes of a node file's entries."""
    stored = cluster.register_nodes(nodes_from_entries(body.nodes))
    return {"Nodes": [{"ID": n.id, "Name": n.name, "Status": n.status.value} for n in stored]}


@routes.write("node/{id}/status")
def set_status(call: Call, cluster: Cluster, body: _Status) -> Json:
    """Set a node's status. `ready` is its heartbeat."""
    change = partial(cluster.set_node_status, status=cast(NodeStatusName, body.status))
    node, reply = changing_node(call, cluster, body, change)
    return reply | {"Status": node.status.value, "HeartbeatTTL": write(node.heartbeat_ttl)}


def _report_all(cluster: Cluster, requests: Sequence[Sequence[Report]]) -> list[Json]:
    """Store reports. Each reply names the new evaluations of its own allocations' jobs."""
    return [{"EvalIDs": [e.id for e in own] or None} for own in report_all(cluster, requests)]


@routes.merged("allocations/status", _report_all)
def report(_: Call, __: Cluster, body: Json) -> list[Report]:
    """Read reports on allocations, of which all are stored or none."""
    slim = {k: [*map(_without_record, v)] if isinstance(v, list) else v for k, v in body.items()}
    return [*map(_report, read_body(_Reports, slim).allocs)]


def _without_record(plain: Any) -> Any:
    if not (isinstance(plain, dict) and "CreateIndex" in plain):
        return plain
    return {key: value for key, value in plain.items() if key not in _OF_THE_RECORD}


def _report(given: _Report) -> Report:
    healthy = given.deployment_status.healthy if given.healthy is None else given.healthy
    states = {name: _task_state(each) for name, each in given.task_states.items()}
    return Report(given.id, ClientStatus(given.client_status), healthy, states)


def _task_state(given: _TaskState) -> TaskState:
    """Take the exit code and message from its own fields or, as in Nomad, its last event's."""
    last = [given, *given.events[-1:]]
    return TaskState(
        state=given.state,
        failed=given.failed,
        started_at=given.started_at,
        finished_at=given.finished_at,
        exit_code=next((each.exit_code for each in last if each.exit_code is not None), None),
        message=next(filter(None, (each.display_message or each.message for each in last)), ""),
    )
