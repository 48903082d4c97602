"""Changing jobs."""

from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from ...control import Cluster, Submission
from ...control.registration import job_events
from ...state.tables.jobs import mark_stable
from ...structs import Evaluation, Job, JobSource, TaskGroup
from ...structs.codec.key_check import Key, Others, keys
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.nomad_json import write
from ...structs.errors import Fault
from ...structs.validation.notes import validate_note
from ...structs.warning import warn
from ..calls import Call, Fields, Refusal, found
from ..intake import POLICY_OVERRIDE, body
from ..routing import Routes
from .jobs import given_job

routes = Routes()
_IN_ORDER = "has no effect: an evaluation has its job's priority"
_REGISTER = body(
    *("Job", "EnforceIndex", "JobModifyIndex", "PreserveCounts", "PreserveResources"),
    Key("Submission", keys("Source", "Format", "VariableFlags", "Variables", others=Others.PASSED)),
    Key("EvalPriority", unused=_IN_ORDER),
    POLICY_OVERRIDE,
)
_SCALE = body(
    *("JobID", "Count", "Message", "Error", "Meta", "JobModifyIndex", POLICY_OVERRIDE),
    Key("Target", keys("Namespace", "Job", "Group")),
)
_DISPATCH = body("JobID", "Payload", "Meta", "IdPrefixTemplate", "Priority", "IdempotencyToken")


def _stored(call: Call, cluster: Cluster, *namespaces: str) -> Job:
    call.body.agree("JobID", call.id)
    key = call.namespace_of("the request", *namespaces), call.id
    with cluster._engine.snapshot() as snapshot:
        return found(snapshot.find_job(key), "job")


def check_shutdown_delay(call: Call, groups: Iterable[TaskGroup | None]) -> None:
    """Refuse `no_shutdown_delay` if there is a delay, as an executor would wait all the same."""
    if not call.flag("no_shutdown_delay"):
        return
    parts = (part for group in groups if group for part in (group, *group.tasks))
    if any(part.extra.get("ShutdownDelay") for part in parts):
        raise Refusal(
            "Steppe cannot make an executor skip a shutdown_delay; leave out no_shutdown_delay"
        )
    warn("the request", [Fault("no_shutdown_delay", "has no effect: there is no shutdown_delay")])


def evaluation_reply(evaluation: Evaluation | None) -> Json:
    return {
        "EvalID": evaluation.id if evaluation else "",
        "EvalCreateIndex": evaluation.create_index if evaluation else 0,
    }


def _reply(job: Job, evaluation: Evaluation | None) -> Json:
    return evaluation_reply(evaluation) | {"JobModifyIndex": job.job_modify_index, "Warnings": ""}


def _submitted(done: Submission) -> Json:
    return _reply(done.job, done.evaluation)


@routes.write("jobs", _REGISTER)
@routes.write("job/{id:path}", _REGISTER)
def register(call: Call, cluster: Cluster) -> Json:
    given, job = call.body, given_job(call, cluster)
    counts, resources = given.flag("PreserveCounts"), given.flag("PreserveResources")
    if counts or resources:
        with cluster._engine.snapshot() as snapshot:
            current = snapshot.find_job(job.key) or job
        groups = [_preserving(g, current.group(g.name), counts, resources) for g in job.groups]
        job = attrs.evolve(job, groups=groups)
    index = given.get("JobModifyIndex", int) or 0 if given.flag("EnforceIndex") else None
    if index is None and given.get("JobModifyIndex", int):
        warn("the request", [Fault("JobModifyIndex", "has no effect without EnforceIndex")])
    source = _source(given.object("Submission"))
    return _submitted(cluster.submit(job, check_index=index, source=source))


def _preserving(new: TaskGroup, old: TaskGroup | None, count: bool, resources: bool) -> TaskGroup:
    if old is None:
        return new
    kept = {task.name: task.resources for task in old.tasks if resources}
    tasks = [attrs.evolve(t, resources=kept.get(t.name, t.resources)) for t in new.tasks]
    return attrs.evolve(new, count=old.count if count else new.count, tasks=tasks)


def _source(given: Fields) -> JobSource | None:
    if not (text := given.text("Source")):
        return None
    return JobSource(
        source=text,
        format=given.text("Format") or "hcl2",
        variable_flags=given.mapping("VariableFlags"),
        variables=given.text("Variables"),
    )


@routes.delete("job/{id:path}", ["purge", "global", "eval_priority", "no_shutdown_delay"])
def stop(call: Call, cluster: Cluster) -> Json:
    """As in Nomad, stopping a job that does not exist is no error. Every stop is `global`."""
    purge = call.flag("purge")
    with cluster._engine.snapshot() as snapshot:
        job = snapshot.find_job((call.namespace, call.id))
    check_shutdown_delay(call, job.groups if job else ())
    if call.number("eval_priority"):
        warn("the request", [Fault("eval_priority", _IN_ORDER)])
    evaluation = job and cluster.stop_job(job.id, namespace=job.namespace, purge=purge)
    return evaluation_reply(evaluation) | {"JobModifyIndex": cluster.index if job else 0}


@routes.write("job/{id:path}/evaluate", body("JobID", Key("EvalOptions", keys("ForceReschedule"))))
def evaluate(call: Call, cluster: Cluster) -> Json:
    job, force = _stored(call, cluster), call.body.object("EvalOptions").flag("ForceReschedule")
    return _reply(job, cluster.evaluate(job.id, namespace=job.namespace, force_reschedule=force))


@routes.write(
    "job/{id:path}/revert", body("JobID", "JobVersion", "VersionTag", "EnforcePriorVersion")
)
def revert(call: Call, cluster: Cluster) -> Json:
    job, prior = _stored(call, cluster), call.body.get("EnforcePriorVersion", int)
    if prior is not None and prior != job.version:
        raise Refusal(f'job "{job.id}" is at version {job.version}, not {prior}')
    if call.body.text("VersionTag") and call.body.get("JobVersion", int):
        raise Refusal("give JobVersion or VersionTag, not both")
    version = call.body.text("VersionTag") or call.body.need("JobVersion", int)
    return _submitted(cluster.revert_job(job.id, version, namespace=job.namespace))


@routes.write("job/{id:path}/stable", body("JobID", "JobVersion", "Stable"))
def set_stability(call: Call, cluster: Cluster) -> Json:
    job, number = _stored(call, cluster), call.body.need("JobVersion", int)
    with cluster._engine.operation("tag") as tx:
        version = job_events.find_version(tx, job, number).version
        mark_stable(tx, job.key, version, call.body.flag("Stable"))
    return {"JobModifyIndex": job.job_modify_index}


@routes.write("job/{id:path}/versions/{name}/tag", body("JobID", "Version", "Description"))
def tag(call: Call, cluster: Cluster) -> Json:
    job, given = _stored(call, cluster), call.body
    tagged = cluster.tag_version(
        job.id,
        call.names["name"],
        namespace=job.namespace,
        version=given.get("Version", int),
        description=given.text("Description"),
    )
    return write(tagged.tag)


@routes.delete("job/{id:path}/versions/{name}/tag")
def untag(call: Call, cluster: Cluster) -> Json:
    job = _stored(call, cluster)
    cluster.untag_version(job.id, call.names["name"], namespace=job.namespace)
    return {}


@routes.write("job/{id:path}/scale", _SCALE)
def scale(call: Call, cluster: Cluster) -> Json:
    given, target = call.body, call.body.object("Target")
    target.agree("Job", call.id)
    job = _stored(call, cluster, target.text("Namespace"))
    group, count = target.need("Group", str), given.get("Count", int)
    message, meta = given.text("Message"), given.mapping("Meta")
    if (index := given.get("JobModifyIndex", int)) and index != job.job_modify_index:
        raise Refusal(f"Enforcing job modify index {index}: it is at index {job.job_modify_index}")
    if count is None:
        _note(cluster, job, group, {"message": message, "meta": meta, "error": given.flag("Error")})
        return _reply(job, None)
    if given.flag("Error"):
        raise Refusal("a scaling request that reports an Error cannot also give a Count")
    _refuse_during_deployment(cluster, job, group)
    return _submitted(
        cluster.scale_job(job.id, group, count, namespace=job.namespace, message=message, meta=meta)
    )


def _note(cluster: Cluster, job: Job, group: str, note: Mapping[str, Any]) -> None:
    validate_note(
        "the scaling", message=(note["message"], str), meta=(note["meta"], Mapping[str, Any])
    )
    with cluster._engine.operation("register") as tx:
        job_events.note_scaling(tx, job, group, None, note)


def _refuse_during_deployment(cluster: Cluster, job: Job, group: str) -> None:
    """Autoscalers count on this, and look for these words."""
    job_events.group_of(job, group)
    with cluster._engine.snapshot() as snapshot:
        deployment = snapshot.latest_deployment(job)
    if deployment and deployment.active:
        raise Refusal(f"job scaling blocked due to active deployment {deployment.id}")


@routes.write("job/{id:path}/dispatch", _DISPATCH, ["idempotency_token"])
def dispatch(call: Call, cluster: Cluster) -> Json:
    job, given = _stored(call, cluster), call.body
    token = call.text("idempotency_token") or given.text("IdempotencyToken")
    if given.text("IdempotencyToken") not in ("", token):
        raise Refusal("IdempotencyToken and the parameter idempotency_token differ")
    done = cluster.dispatch(
        job.id,
        namespace=job.namespace,
        meta=given.mapping("Meta"),
        payload=_payload(given.text("Payload")),
        idempotency_token=token,
        priority=given.get("Priority", int) or None,
        id_prefix=given.text("IdPrefixTemplate"),
    )
    child = {"DispatchedJobID": done.job.id, "JobCreateIndex": done.job.create_index}
    return evaluation_reply(done.evaluation) | child


def _payload(text: str) -> bytes:
    try:
        # The `base64` command breaks its lines.
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Refusal("Payload must be base64") from None


@routes.write("job/{id:path}/periodic/force", body("JobID"))
def force_launch(call: Call, cluster: Cluster) -> Json:
    job = _stored(call, cluster)
    return evaluation_reply(cluster.force_launch(job.id, namespace=job.namespace).evaluation)
