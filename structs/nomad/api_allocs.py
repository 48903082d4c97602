"""Allocations and evaluations in the HTTP API's shapes. A stub is what a list gives."""

from collections.abc import Collection, Mapping
from typing import Any

from ..alloc import AllocatedDevice, AllocatedNetwork, AllocatedTask, Allocation, PlacementMetrics
from ..codec.nomad_json import rfc3339, unix_nanoseconds, write
from ..evaluation import Evaluation
from ..waiting import Waiting

Json = dict[str, Any]
_FINAL_SCORE = "normalized-score"
OPTIONAL_IN_EVAL = (
    *("StatusDescription", "NodeID", "DeploymentID", "WaitUntil", "PreviousEval", "NextEval"),
    *("BlockedEval", "QueuedAllocations", "FailedTGAllocs", "SnapshotIndex", "Wait"),
    *("Queue", "Waiting"),
)
OPTIONAL_IN_ALLOC = ("EvictionCause", "Backfill", "Overran")


def if_set(**fields: Any) -> Json:
    """Keep the fields that are not empty, as Nomad does for some."""
    return {name: value for name, value in fields.items() if value}


def alloc_stub(alloc: Allocation) -> Json:
    """Write an allocation for a list."""
    health = {"Healthy": alloc.healthy, "Canary": alloc.canary}
    events = alloc.reschedule_events
    return {
        "ID": alloc.id,
        "Name": alloc.name,
        "Namespace": alloc.namespace,
        "JobID": alloc.job_id,
        "JobType": alloc.job.type.value,
        "JobVersion": alloc.job.version,
        "TaskGroup": alloc.group,
        "NodeID": alloc.node_id,
        "NodeName": alloc.node_name,
        "EvalID": alloc.eval_id,
        "DesiredStatus": alloc.desired_status.value,
        "DesiredDescription": alloc.desired_description,
        "DesiredTransition": {
            "Migrate": alloc.migrate or None,
            "Reschedule": alloc.reschedule or None,
            "ForceReschedule": alloc.force_reschedule or None,
        },
        "ClientStatus": alloc.client_status.value,
        "ClientDescription": alloc.client_description,
        "TaskStates": _task_states(alloc),
        "DeploymentStatus": health if alloc.canary or alloc.healthy is not None else None,
        "DeploymentID": alloc.deployment_id,
        "NextAllocation": alloc.next_allocation,
        "FollowupEvalID": alloc.follow_up_eval_id,
        "RescheduleTracker": {"Events": write(events)} if events else None,
        "PreemptedAllocations": list(alloc.preempted_allocations) or None,
        "PreemptedByAllocation": alloc.preempted_by,
        "WaitsFor": list(alloc.waits_for) or None,
        **if_set(
            EvictionCause=alloc.eviction_cause, Backfill=alloc.backfill, Overran=alloc.overran
        ),
        **if_set(TimedOut=alloc.timed_out, Cancelled=alloc.cancelled),
        **_stamps(alloc),
    }


def alloc_json(alloc: Allocation, job: Any = None) -> Json:
    """Write a whole allocation. A caller that writes many of one job may give that job's JSON."""
    return alloc_without_job(alloc) | {"Job": job or write(alloc.job)}


def alloc_without_job(alloc: Allocation) -> Json:
    """Write all of an allocation but its job."""
    granted, footprint = alloc.resources, alloc.resources.footprint
    states = [{"Field": "ClientStatus"} | write(each) for each in alloc.history]
    return alloc_stub(alloc) | {
        "PreviousAllocation": alloc.previous_allocation,
        "AllocStates": states or None,
        "AllocatedResources": granted_json(alloc),
        # Nomad's command line still reads these two older forms.
        "Resources": {"CPU": footprint.cpu, "MemoryMB": footprint.memory, "DiskMB": footprint.disk},
        "TaskResources": {
            name: {"CPU": task.cpu, "MemoryMB": task.memory, "MemoryMaxMB": task.memory_max}
            for name, task in granted.tasks.items()
        },
        "Metrics": metrics_json(alloc.metrics or PlacementMetrics()) | _scores(alloc),
    }


def eval_json(evaluation: Evaluation) -> Json:
    """Write an evaluation. Empty fields are left out, as in Nomad."""
    optional = {
        "StatusDescription": evaluation.status_description,
        "NodeID": evaluation.node_id,
        "DeploymentID": evaluation.deployment_id,
        "WaitUntil": rfc3339(evaluation.wait_until),
        "PreviousEval": evaluation.previous_eval,
        "NextEval": evaluation.next_eval,
        "BlockedEval": evaluation.blocked_eval,
        "QueuedAllocations": dict(evaluation.queued),
        "FailedTGAllocs": failures_json(evaluation.failed),
        "SnapshotIndex": evaluation.snapshot_index,
        "Queue": evaluation.queue,
        "Waiting": waiting_json(evaluation.waiting),
    }
    return {
        "ID": evaluation.id,
        "Namespace": evaluation.namespace,
        "JobID": evaluation.job_id,
        "Type": evaluation.type.value,
        "Priority": evaluation.priority,
        "TriggeredBy": evaluation.triggered_by.value,
        "Status": evaluation.status.value,
        **if_set(**optional),
        **_stamps(evaluation),
    }


def waiting_json(waiting: Waiting | None) -> Json | None:
    """Write why a job waits."""
    return write(waiting) | {"Message": str(waiting)} if waiting else None


def failures_json(failed: Mapping[str, PlacementMetrics]) -> Json | None:
    """Write why each group could not be placed."""
    return {group: metrics_json(each) for group, each in failed.items()} or None


def metrics_json(metrics: PlacementMetrics) -> Json:
    """Write what became of the nodes that a placement looked at."""
    names = {"cpu": "CPU", "memory": "MemoryMB"}
    exhausted = {
        task: {names.get(name, name): amount for name, amount in amounts.items()}
        for task, amounts in metrics.resources_exhausted.items()
    }
    return write(metrics) | {"ResourcesExhausted": exhausted or None, "ScoreMetaData": None}


def _stamps(record: Allocation | Evaluation) -> Json:
    """Write when a record was created and last changed."""
    return {
        "CreateIndex": record.create_index,
        "ModifyIndex": record.modify_index,
        "CreateTime": unix_nanoseconds(record.create_time),
        "ModifyTime": unix_nanoseconds(record.modify_time),
    }


def _scores(alloc: Allocation) -> Json:
    """Write the scores of an allocation's own node, which are all that it keeps."""
    if not alloc.scores:
        return {}
    terms = {name: float(score) for name, score in alloc.scores.items()}
    final = terms.pop(_FINAL_SCORE, 0.0)
    return {"ScoreMetaData": [{"NodeID": alloc.node_id, "NormScore": final, "Scores": terms}]}


def _task_states(alloc: Allocation) -> Json | None:
    """Write its tasks' states. As in Nomad, an exit code and a message travel in an event."""
    states = {}
    for name, state in alloc.task_states.items():
        event = {
            "Type": "Terminated" if state.state == "dead" else "Driver",
            "Time": unix_nanoseconds(state.finished_at or state.started_at),
            "ExitCode": state.exit_code or 0,
            "DisplayMessage": state.message,
        }
        states[name] = {
            "State": state.state,
            "Failed": state.failed,
            "StartedAt": rfc3339(state.started_at),
            "FinishedAt": rfc3339(state.finished_at),
            "Events": [event] if state.message or state.exit_code is not None else None,
        }
    return states or None


def granted_json(alloc: Allocation) -> Json:
    """Write what an allocation was given."""
    granted, group = alloc.resources, alloc.task_group
    static = {
        task.name: {p.label for each in task.resources.networks for p in each.ports if p.static}
        for task in (group.tasks if group else ())
    }
    return {
        "Tasks": {name: _task(each, static.get(name, ())) for name, each in granted.tasks.items()},
        "Shared": {
            "DiskMB": granted.disk,
            "Ports": write(granted.ports),
            "Networks": _shared_networks(alloc),
        },
    }


def _shared_networks(alloc: Allocation) -> list[Json] | None:
    """Write a group's ports in the older form, which Nomad's command line needs too."""
    ports, asked = alloc.resources.ports, alloc.task_group.networks if alloc.task_group else ()
    if not asked:
        return None
    static = {port.label for each in asked for port in each.ports if port.static}
    network = AllocatedNetwork(device="", address=ports[0].address if ports else "", ports=ports)
    # Nomad leaves the usual mode unsaid, and its command line shows any that is said.
    return [_network(network, static) | {"Mode": "" if asked[0].mode == "host" else asked[0].mode}]


def _task(task: AllocatedTask, static: Collection[str]) -> Json:
    return {
        "Cpu": {"CpuShares": task.cpu, "ReservedCores": list(task.cores) or None},
        "Memory": {"MemoryMB": task.memory, "MemoryMaxMB": task.memory_max},
        "Networks": [_network(each, static) for each in task.networks] or None,
        "Devices": [_device(each) for each in task.devices] or None,
        "Named": dict(task.named) or None,
    }


def _device(device: AllocatedDevice) -> Json:
    """Write a grant of cards as Nomad does. A shared one adds what it books on each card."""
    plain = {"Vendor": device.vendor, "Type": device.type, "Name": device.name}
    share = {
        "Millicores": device.millicores,
        "MemoryMB": device.memory,
        "Tiles": [list(each) for each in device.tiles] if any(device.tiles) else None,
    }
    return plain | {"DeviceIDs": list(device.ids)} | (share if device.shared else {})


def _network(network: AllocatedNetwork, static: Collection[str]) -> Json:
    return {
        "Device": network.device,
        "IP": network.address,
        "MBits": network.mbits,
        "ReservedPorts": write([each for each in network.ports if each.label in static]),
        "DynamicPorts": write([each for each in network.ports if each.label not in static]),
    }
