"""What an executor needs, and Nomad keeps on its private port."""

from datetime import datetime
from functools import partial
from typing import Any

from ...control import Cluster
from ...structs import Node, Report, TaskState, limits, nodes_from_entries
from ...structs.codec.key_check import Key, Others, check_keys, keys
from ...structs.codec.nomad.api_allocs import OPTIONAL_IN_ALLOC, Json
from ...structs.codec.nomad.nomad_json import write
from ...structs.validation.faults import brief
from ..calls import Call, Fields, Refusal
from ..intake import body
from ..routing import Routes
from .nodes import changing_node

routes = Routes()
# No key is a reason to refuse: that would lose a heartbeat, or every report in the request.
_keys = partial(keys, others=Others.TOLERATED)
_body = partial(body, others=Others.TOLERATED)
_TASK_STATE = _keys(
    *("State", "Failed", "StartedAt", "FinishedAt", "ExitCode", "Message", "DisplayMessage"),
    Key("Events", _keys("Type", "Time", "ExitCode", "Message", "DisplayMessage")),
)
_REPORT = _keys(
    *("ID", "ClientStatus", "Healthy", Key("TaskStates", _TASK_STATE, by_label=True)),
    Key("DeploymentStatus", _keys("Healthy", "Canary")),
    *(
        Key(name, unused="has no effect here: give it for a task, in TaskStates")
        for name in ("ExitCode", "Failed", "Message", "StartedAt", "FinishedAt")
    ),
    Key("ClientDescription", unused="has no effect: give a task's Message, in TaskStates"),
)
_REPORTS = _keys(Key("Allocs", _REPORT))
_OF_THE_RECORD = frozenset({
    "Name", "Namespace", "JobID", "JobType", "JobVersion", "TaskGroup", "NodeID", "NodeName",
    "EvalID", "DesiredStatus", "DesiredDescription", "DesiredTransition", "DeploymentID",
    "NextAllocation", "FollowupEvalID", "RescheduleTracker", "PreemptedAllocations",
    "PreemptedByAllocation", "WaitsFor", "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime",
    "PreviousAllocation", "AllocStates", "AllocatedResources", "Resources", "TaskResources",
    "Metrics", "Job", "Handover", *OPTIONAL_IN_ALLOC,
})  # fmt: skip
"""What an allocation that is sent back whole has beside its report."""


@routes.write("nodes", body("Nodes"))
def register(call: Call, cluster: Cluster) -> Json:
    stored = cluster.register_nodes(nodes_from_entries(call.body.need("Nodes", list)))
    return {"Nodes": [{"ID": n.id, "Name": n.name, "Status": n.status.value} for n in stored]}


@routes.write("node/{id}/status", _body("NodeID", "Status"))
def set_status(call: Call, cluster: Cluster) -> Json:
    def change(node: Node) -> Json:
        node = cluster.set_node_status(node.id, call.body.need("Status", str))
        return {"Status": node.status.value, "HeartbeatTTL": write(node.heartbeat_ttl)}

    return changing_node(call, cluster, change)


@routes.write("allocations/status", _body("Allocs"))
def report(call: Call, cluster: Cluster) -> Json:
    if len(call.body.need("Allocs", list)) > limits.ALLOCS_IN_JOB:
        raise Refusal(f"Allocs must be at most {limits.ALLOCS_IN_JOB:,}")
    given = call.body.objects("Allocs")
    check_keys({"Allocs": [_without_record(each.plain) for each in given]}, _REPORTS, "the request")
    created = cluster.report([_report(each) for each in given])
    return {"EvalIDs": [each.id for each in created] or None}


def _without_record(plain: dict[str, Any]) -> dict[str, Any]:
    if "CreateIndex" not in plain:
        return plain
    return {key: value for key, value in plain.items() if key not in _OF_THE_RECORD}


def _one_of(given: Fields, name: str, *choices: str) -> str:
    if (word := given.need(name, str)) not in choices:
        raise Refusal(
            f'{given.path(name)} must be one of {", ".join(choices)}, got "{brief(word)}"'
        )
    return word


def _report(given: Fields) -> Report:
    """It also takes the verdict where a whole allocation has it."""
    healthy = given.get("Healthy", bool)
    states = given.mapping("TaskStates")
    return Report(
        given.need("ID", str),
        _one_of(given, "ClientStatus", "pending", "running", "complete", "failed"),
        given.object("DeploymentStatus").get("Healthy", bool) if healthy is None else healthy,
        {
            k: _task_state(Fields(v, given.path(f"TaskStates.{brief(k)}")))
            for k, v in states.items()
        },
    )


def _task_state(given: Fields) -> TaskState:
    """The exit code and message may be its own fields or, as in Nomad, its last event's."""
    last = [given, *given.objects("Events")[-1:]]
    codes = (each.get("ExitCode", int) for each in last)
    texts = (each.text(name) for each in last for name in ("DisplayMessage", "Message"))
    if len(message := next(filter(None, texts), "")) > limits.NOTE_BYTES:
        raise Refusal(f"{given.path('Message')} must be at most {limits.NOTE_BYTES:,} characters")
    return TaskState(
        state=_one_of(given, "State", "pending", "running", "dead"),
        failed=given.flag("Failed"),
        started_at=_time(given, "StartedAt"),
        finished_at=_time(given, "FinishedAt"),
        exit_code=next((code for code in codes if code is not None), None),
        message=message,
    )


def _time(given: Fields, name: str) -> datetime | None:
    # Go writes a time that is not set as the year 1.
    if not (text := given.text(name)) or text.startswith("0001-"):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1970 <= moment.year < 2200:
        wanted = "a time such as 2026-01-31T09:00:00Z"
        raise Refusal(f'{given.path(name)} must be {wanted}, got "{brief(text)}"')
    return moment
