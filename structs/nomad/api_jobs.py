"""Jobs to and from API JSON, and their deployments, plans and explanations.

A whole job is written by `nomad_json.write(job)`.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from ..alloc import Allocation, PlacementMetrics
from ..blocks.job import own_fields
from ..codec.keys import KeyFindings
from ..codec.nomad_json import lookup, objects, unix_nanoseconds, without_unset, write
from ..codec.reader import Unreadable, converter, fields_of
from ..deployment import Deployment
from ..errors import Fault, InvalidJob, brief, warn
from ..explanation import Explanation
from ..fields import JsonObject, json_form
from ..fields.forms import Reshape
from ..fields.scalars import OBJECT, describe, expect
from ..history import Children
from ..job import Gang, GroupSummary, Job, JobType, Network, Task, TaskGroup
from ..plan import GroupChanges
from ..policies import Periodic
from ..validation import defaults
from .api_allocs import Json, alloc_stub, failures_json, if_set, waiting_json
from .api_queues import reservation_json

_counts = lru_cache(maxsize=256)(write)
"""Most jobs of a long list have the same."""
_TYPES = {each.value: each for each in JobType}
_SET_BY_STEPPE = {
    key.lower(): key
    for key in ("Payload", "ParentID", "DispatchIdempotencyToken", "VersionTag", "Stable")
}
_OLDER_DISCONNECT = ("maxclientdisconnect", "stopafterclientdisconnect", "preventrescheduleonlost")


class _Wrapper(JsonObject):
    job: Any = None


def job_from_api(plain: Mapping[str, Any]) -> Job:
    """Read a job, with or without its `Job` wrapper, and fill in the defaults.

    Raises InvalidJob if fields have the wrong type or are likely misspelt, and warns of other
    unknown ones. `validate_job` judges their values.
    """
    body = _body(plain)
    return read_job(body, _beside(plain, body))


def read_job(body: Any, warnings: Sequence[Fault] = ()) -> Job:
    """Do as `job_from_api` does, for a job without its wrapper. The warnings are given first."""
    faults, own = _key_faults(body)
    if faults:
        raise InvalidJob(_subject(body), faults)
    if warnings or own:
        warn(_subject(body), [*warnings, *own])
    return _read_values(body)


def read_job_fields(plain: Mapping[str, Any]) -> Job:
    """Do as `job_from_api` does, for JSON whose keys have been checked."""
    return _read_values(_body(plain))


def _read_values(body: Any) -> Job:
    try:
        return defaults.with_defaults(converter.structure(body, Job))
    except Unreadable as found:
        raise InvalidJob(_subject(body), dict.fromkeys(found.faults)) from None


def job_subject(plain: Mapping[str, Any]) -> str:
    """Name a job for an error or a warning."""
    return _subject(_body(plain))


def _subject(body: Any) -> str:
    name = lookup(body, "ID")
    return f'job "{brief(name) if isinstance(name, str) else ""}"'


def job_key_faults(plain: Mapping[str, Any]) -> tuple[list[Fault], list[Fault]]:
    """Find the keys for which a job is refused, and those in it or its wrapper with no effect."""
    faults, warnings = _key_faults(body := _body(plain))
    return faults, [*_beside(plain, body), *warnings]


def _key_faults(body: Any) -> tuple[list[Fault], list[Fault]]:
    found = KeyFindings(Job, body)
    return found.faults, [*found.warnings, *_without_effect(body)]


def _beside(plain: Mapping[str, Any], body: Any) -> list[Fault]:
    return [] if body is plain else KeyFindings(_Wrapper, plain).warnings


def _body(plain: Mapping[str, Any]) -> Any:
    return lookup(plain, "Job") or plain


def _without_effect(body: Any) -> Iterator[Fault]:
    job = fields_of(body) if isinstance(body, OBJECT) else {}
    if (
        (update := job.get("update"))
        and isinstance(update, OBJECT)
        and _has_idle_update(job)
        and any(update.values())
    ):
        yield Fault("Update", f"has no effect: a {job['type']} job has no deployments")
    if not is_sent_back(job):
        for lower, key in _SET_BY_STEPPE.items():
            if job.get(lower):
                yield Fault(key, "has no effect: Steppe sets it")


def is_sent_back(fields: Json) -> bool:
    """Say whether a job, with its keys in lower case, has what only a stored one has."""
    return any(map(fields.get, ("createindex", "modifyindex", "jobmodifyindex", "submittime")))


def _has_idle_update(job: Json) -> bool:
    """Say whether a batch job's `update` is the empty one with which Nomad writes such a job."""
    return job.get("type") in ("batch", "sysbatch") and not lookup(job.get("update"), "MaxParallel")


def _layered(*blocks: Any) -> Any:
    """Merge blocks field by field, the last winning. A non-object is left for the reader."""
    merged: Json = {}
    for block in blocks:
        if isinstance(block, Mapping):
            merged |= {key: value for key, value in fields_of(block).items() if value != ""}
        elif block is not None:
            return block
    return merged


def _each_object(items: Any, change: Reshape) -> Any:
    if not isinstance(items, list):
        return items
    return [change(fields_of(each)) if isinstance(each, OBJECT) else each for each in items]


def _read_job(job: Json) -> Json:
    """Lay each group's blocks over the job's, and those over the defaults of the job's type."""
    kind = _TYPES.get(str(job.get("type")), JobType.SERVICE)
    if _has_idle_update(job):
        job.pop("update", None)

    def read_group(group: Json) -> Json:
        for key, inherited, default in [
            ("update", job.get("update"), None),
            ("migrate", job.get("migrate"), None),
            ("reschedulepolicy", job.get("reschedule"), defaults.reschedule_policy(kind)),
        ]:
            if inherited is not None or key in group:
                group[key] = _layered(write(default), inherited, group.get(key))
        own = group.get("restartpolicy")
        tasks = _each_object(group.get("tasks", []), partial(with_restart, own))
        return with_restart(None, group) | {"tasks": tasks}

    def with_restart(inherited: Any, part: Json) -> Json:
        if (own := part.get("restartpolicy")) is not None:
            part["restartpolicy"] = _layered(write(defaults.restart_policy(kind)), inherited, own)
        return part

    if not job.get("datacenters"):
        job.pop("datacenters", None)
    return job | {"taskgroups": _each_object(job.get("taskgroups", []), read_group)}


def _read_group(group: Json) -> Json:
    if "count" not in group and (least := lookup(group, "scaling", "Min")) is not None:
        group["count"] = least
    if (volumes := group.get("volumes")) and isinstance(volumes, OBJECT):
        group["volumes"] = {key: _layered({"Name": key}, each) for key, each in volumes.items()}
    lost, stop, stays = map(group.get, _OLDER_DISCONNECT)
    if lost or stop or stays:
        older = {"LostAfter": lost or None, "StopOnClientAfter": stop or None}
        older["Replace"] = False if stays else None
        group["disconnect"] = _layered(older, group.get("disconnect"))
    return group


def _read_network(network: Json) -> Json:
    lists = (network.get(key, []) for key in ("reservedports", "dynamicports"))
    static, dynamic = (expect(each, list, "given its ports in lists") for each in lists)
    return network | {"ports": static + _each_object(dynamic, lambda port: port | {"value": 0})}


def _write_network(network: Json) -> Json:
    ports = network.pop("Ports") or []
    return network | {
        "ReservedPorts": [port for port in ports if port["Value"]] or None,
        "DynamicPorts": [port for port in ports if not port["Value"]] or None,
    }


def _read_periodic(periodic: Json) -> Json:
    if periodic.get("spectype") not in (None, "", "cron"):
        raise ValueError(f'SpecType must be "cron", got {describe(periodic["spectype"])}')
    if periodic.get("spec") and periodic.get("specs"):
        raise ValueError("give cron or crons, not both")
    return periodic | ({"specs": [periodic["spec"]]} if periodic.get("spec") else {})


def _without_own(kind: type, plain: Json) -> Json:
    return without_unset(plain, [each.json for each in own_fields(kind)])


def _write_job(job: Json) -> Json:
    return without_unset(_without_own(Job, job), ["Outcome"]) | {"StatusDescription": ""}


def _write_gang(gang: Json) -> Json:
    return {key: value for key, value in gang.items() if (key, value) != ("Restart", "member")}


json_form(write=_write_gang)(Gang)
json_form(read=_read_job, write=_write_job)(Job)
json_form(read=_read_group, write=partial(_without_own, TaskGroup))(TaskGroup)
json_form(write=partial(_without_own, Task))(Task)
json_form(read=_read_network, write=_write_network)(Network)
json_form(read=_read_periodic, write=lambda each: each | {"Spec": "", "SpecType": "cron"})(Periodic)


def job_stub(job: Job, summary: Mapping[str, GroupSummary], children: Children) -> Json:
    """Write a job for a list."""
    return {
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "ParentID": job.parent_id,
        "Type": job.type.value,
        "Priority": job.priority,
        "Datacenters": list(job.datacenters),
        "NodePool": job.node_pool,
        **if_set(Queue=job.queue, User=job.user),
        "Periodic": job.periodic is not None,
        "ParameterizedJob": job.parameterized is not None,
        "Stop": job.stop,
        "Status": job.status.value,
        **if_set(Outcome=job.outcome and job.outcome.value),
        "StatusDescription": "",
        "JobSummary": summary_json(job, summary, children),
        "SubmitTime": unix_nanoseconds(job.submit_time),
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
        "JobModifyIndex": job.job_modify_index,
    }


def summary_json(job: Job, summary: Mapping[str, GroupSummary], children: Children) -> Json:
    """Write the counts of a job's allocations and children."""
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "Summary": {group: _counts(counts).copy() for group, counts in summary.items()},
        "Children": _counts(children).copy(),
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
    }


def deployment_json(deployment: Deployment) -> Json:
    """Write a deployment."""
    plain = write(deployment)
    plain["TaskGroups"] = plain["TaskGroups"] or {}
    return plain | {"JobSpecModifyIndex": deployment.job_modify_index, "IsMultiregion": False}


def explanation_json(explanation: Explanation) -> Json:
    """Write why a job is placed as it is, or waits."""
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
    """Write a dry run. `Placements` and `Explanation` are additions to Nomad's reply."""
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


STUB = ("ID", "Enabled", "Type", "Target", "CreateIndex", "ModifyIndex")


def has_policies(job: Job) -> bool:
    """Say whether a job has any `scaling` block."""
    return any(True for _ in _blocks(job))


def policies_json(versions: Sequence[Job]) -> list[Json]:
    """The policies of a job's latest version, given first. Each dates from when it last changed."""
    latest = _policies(versions[0])
    dated, unchanged = {}, set(latest)
    for job in versions:
        own = _policies(job)
        unchanged = {key for key in unchanged if own.get(key) == latest[key]}
        dated |= dict.fromkeys(unchanged, job.job_modify_index)
    return [policy | {"ModifyIndex": dated[key]} for key, policy in latest.items()]


def _blocks(job: Job) -> Iterator[tuple[Mapping[str, Any], dict[str, str], int]]:
    """Each block, with what it scales, and the least amount if it gives none."""
    for group in job.groups:
        if isinstance(block := group.extra.get("Scaling"), Mapping):
            yield block, {"Group": group.name}, group.count
        for task in group.tasks:
            for block in objects(task.extra, "ScalingPolicies"):
                yield block, {"Group": group.name, "Task": task.name}, 0


def _policies(job: Job) -> dict[str, Json]:
    """Write one version's policies, by IDs that stay the same for as long as the job does."""
    found = {}
    for block, part, usual in _blocks(job):
        kind, least = str(lookup(block, "Type") or "horizontal"), lookup(block, "Min")
        target = {"Namespace": job.namespace, "Job": job.id, **part}
        key = str(uuid5(NAMESPACE_URL, "\n".join([*target.values(), kind, str(job.create_index)])))
        found[key] = {
            "ID": key,
            "Namespace": job.namespace,
            "Enabled": lookup(block, "Enabled") is not False and not job.stop,
            "Type": kind,
            "Target": target,
            "Min": usual if least is None else least,
            "Max": lookup(block, "Max") or 0,
            "Policy": lookup(block, "Policy"),
            "CreateIndex": job.create_index,
        }
    return found
