"""Changing jobs."""

from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import Any

from ...control import Cluster, JobRequest, Submission
from ...structs import Evaluation, Fault, Job, JobSource, TaskGroup
from ...structs.codec.nomad_json import write
from ...structs.errors import Notice, collecting_warnings, warn
from ...structs.fields import JsonObject, UnknownKeys, field, unused
from ...structs.frozen import EMPTY
from ...structs.nomad.api_allocs import Json
from ..calls import Call, HttpError, PolicedBody, RequestBody, agree, found, with_warnings
from ..routing import Routes
from .jobs import WithJob, given_job

routes = Routes()
_IN_ORDER = "has no effect: an evaluation has its job's priority"


def _base64(text: Any) -> bytes:
    try:
        return b64decode("".join(text.split()), validate=True)  # `base64` breaks its lines
    except (AttributeError, ValueError):
        raise ValueError("must be base64") from None


class _Source(JsonObject, json_paths=True, unknown=UnknownKeys.PASSED):
    source: str = ""
    format: str = "hcl2"
    variable_flags: dict[str, Any] = EMPTY
    variables: str = ""


class _Register(WithJob, PolicedBody):
    enforce_index: bool = False
    job_modify_index: int = 0
    preserve_counts: bool = False
    preserve_resources: bool = False
    submission: _Source = _Source()
    eval_priority: Any = unused(_IN_ORDER)


class _OfJob(RequestBody):
    job_id: str = ""


class _EvalOptions(JsonObject, json_paths=True):
    force_reschedule: bool = False


class _Evaluate(_OfJob):
    eval_options: _EvalOptions = _EvalOptions()


class _Revert(_OfJob):
    job_version: int | None = None
    version_tag: str = ""
    enforce_prior_version: int | None = None


class _Stable(_OfJob):
    job_version: int
    stable: bool = False


class _Tag(_OfJob):
    version: int | None = None
    description: str = ""


class _Target(JsonObject, json_paths=True):
    group: str
    job: str = ""
    namespace: str = ""


class _Scale(_OfJob, PolicedBody):
    target: _Target
    count: int | None = None
    message: str = ""
    error: bool = False
    meta: dict[str, Any] = EMPTY
    job_modify_index: int = 0


class _Dispatch(_OfJob):
    payload: bytes = field(b"", parse=_base64)
    meta: dict[str, Any] = EMPTY
    id_prefix: str = field("", json="IdPrefixTemplate")
    priority: int = 0
    idempotency_token: str = ""


def _stored(call: Call, cluster: Cluster, body: _OfJob, *namespaces: str) -> Job:
    agree("JobID", body.job_id, call.id)
    namespace = call.namespace_of("the request", body.namespace, *namespaces)
    return found(cluster.find_job(call.id, namespace=namespace), "job")


def check_shutdown_delay(call: Call, groups: Iterable[TaskGroup | None]) -> None:
    """Refuse `no_shutdown_delay` if there is a delay, as an executor would wait all the same."""
    if not call.flag("no_shutdown_delay"):
        return
    parts = (part for group in groups if group for part in (group, *group.tasks))
    if any(part.extra.get("ShutdownDelay") for part in parts):
        raise HttpError(
            "Steppe cannot make an executor skip a shutdown_delay; leave out no_shutdown_delay"
        )
    warn("the request", [Fault("no_shutdown_delay", "has no effect: there is no shutdown_delay")])


def evaluation_reply(evaluation: Evaluation | None) -> Json:
    """Name the evaluation that a write created, if it did."""
    return {
        "EvalID": evaluation.id if evaluation else "",
        "EvalCreateIndex": evaluation.create_index if evaluation else 0,
    }


def _reply(job: Job, evaluation: Evaluation | None) -> Json:
    return evaluation_reply(evaluation) | {"JobModifyIndex": job.job_modify_index, "Warnings": ""}


def _submitted(done: Submission) -> Json:
    return _reply(done.job, done.evaluation)


def _register_all(cluster: Cluster, requests: Sequence[JobRequest]) -> list[Json]:
    """Register jobs. Each reply gets all the warnings but those of the others' jobs."""
    warnings: dict[str, list[Notice]] = {f'job "{each.job.id}"': [] for each in requests}
    if len(warnings) < len(requests):
        raise HttpError("jobs with one ID must be registered one by one")
    with collecting_warnings() as notices:
        replies = map(_submitted, cluster.submit_all(requests))
    for notice in notices:
        for own in [warnings[notice.subject]] if notice.subject in warnings else warnings.values():
            own.append(notice)
    return [*map(with_warnings, replies, warnings.values())]


@routes.merged("jobs", _register_all)
@routes.merged("job/{id:path}", _register_all)
def register(call: Call, cluster: Cluster, body: _Register) -> JobRequest:
    """Read a request to register a job."""
    if body.job_modify_index and not body.enforce_index:
        warn("the request", [Fault("JobModifyIndex", "has no effect without EnforceIndex")])
    return JobRequest(
        given_job(call, cluster, body),
        check_index=body.job_modify_index if body.enforce_index else None,
        source=JobSource(**vars(body.submission)) if body.submission.source else None,
        preserve_counts=body.preserve_counts,
        preserve_resources=body.preserve_resources,
    )


@routes.delete("job/{id:path}", ["purge", "global", "eval_priority", "no_shutdown_delay"])
def stop(call: Call, cluster: Cluster) -> Json:
    """Stop or purge a job. As in Nomad, one that does not exist is no error."""
    purge, job = call.flag("purge"), cluster.find_job(call.id, namespace=call.namespace)
    check_shutdown_delay(call, job.groups if job else ())
    if call.number("eval_priority"):
        warn("the request", [Fault("eval_priority", _IN_ORDER)])
    evaluation = job and cluster.stop_job(job.id, namespace=job.namespace, purge=purge)
    return evaluation_reply(evaluation) | {"JobModifyIndex": cluster.index if job else 0}


@routes.write("job/{id:path}/evaluate")
def evaluate(call: Call, cluster: Cluster, body: _Evaluate) -> Json:
    """Have a job looked at again."""
    job, force = _stored(call, cluster, body), body.eval_options.force_reschedule
    return _reply(job, cluster.evaluate(job.id, namespace=job.namespace, force_reschedule=force))


@routes.write("job/{id:path}/retry")
def retry(call: Call, cluster: Cluster) -> Json:
    """Run again a batch job's elements that failed or were cancelled."""
    return _submitted(cluster.retry_job(call.id, namespace=call.namespace))


@routes.write("job/{id:path}/hold")
def hold(call: Call, cluster: Cluster) -> Json:
    """Place no more of a batch job until it is released."""
    return _submitted(cluster.hold_job(call.id, namespace=call.namespace))


@routes.write("job/{id:path}/release")
def release(call: Call, cluster: Cluster) -> Json:
    """Let a held job's waiting elements be placed."""
    return _submitted(cluster.release_job(call.id, namespace=call.namespace))


@routes.write("job/{id:path}/revert")
def revert(call: Call, cluster: Cluster, body: _Revert) -> Json:
    """Run an earlier version again."""
    at, prior = _stored(call, cluster, body).namespace, body.enforce_prior_version
    if body.version_tag and body.job_version:
        raise HttpError("give JobVersion or VersionTag, not both")
    if (version := body.version_tag or body.job_version) is None:
        raise HttpError("JobVersion is required")
    return _submitted(cluster.revert_job(call.id, version, namespace=at, check_version=prior))


@routes.write("job/{id:path}/stable")
def set_stability(call: Call, cluster: Cluster, body: _Stable) -> Json:
    """Mark a version as stable, or as not."""
    job = _stored(call, cluster, body)
    cluster.set_version_stable(job.id, body.job_version, body.stable, namespace=job.namespace)
    return {"JobModifyIndex": job.job_modify_index}


@routes.write("job/{id:path}/versions/{name}/tag")
def tag(call: Call, cluster: Cluster, body: _Tag) -> Json:
    """Tag a version."""
    at, name = _stored(call, cluster, body).namespace, call.names["name"]
    tagged = cluster.tag_version(
        call.id, name, namespace=at, version=body.version, description=body.description
    )
    return write(tagged.tag)


@routes.delete("job/{id:path}/versions/{name}/tag")
def untag(call: Call, cluster: Cluster, body: _OfJob) -> Json:
    """Remove a tag."""
    job = _stored(call, cluster, body)
    cluster.untag_version(job.id, call.names["name"], namespace=job.namespace)
    return {}


@routes.write("job/{id:path}/scale")
def scale(call: Call, cluster: Cluster, body: _Scale) -> Json:
    """Set a group's count, unless a deployment is active. With no count, only record an event."""
    agree("Target.Job", body.target.job, call.id)
    job, group = _stored(call, cluster, body, body.target.namespace), body.target.group
    terms: dict[str, Any] = {"namespace": job.namespace, "message": body.message, "meta": body.meta}
    terms["check_index"] = body.job_modify_index or None
    if body.count is None:
        cluster.note_scaling(job.id, group, error=body.error, **terms)
        return _reply(job, None)
    if body.error:
        raise HttpError("a scaling request that reports an Error cannot also give a Count")
    done = cluster.scale_job(job.id, group, body.count, during_deployment=False, **terms)
    return _submitted(done)


@routes.write("job/{id:path}/dispatch", ["idempotency_token"])
def dispatch(call: Call, cluster: Cluster, body: _Dispatch) -> Json:
    """Launch a child of a parameterized job."""
    token = call.text("idempotency_token") or body.idempotency_token
    if body.idempotency_token not in ("", token):
        raise HttpError("IdempotencyToken and the parameter idempotency_token differ")
    done = cluster.dispatch(
        call.id,
        namespace=_stored(call, cluster, body).namespace,
        meta=body.meta,
        payload=body.payload,
        idempotency_token=token,
        priority=body.priority or None,
        id_prefix=body.id_prefix,
    )
    child = {"DispatchedJobID": done.job.id, "JobCreateIndex": done.job.create_index}
    return evaluation_reply(done.evaluation) | child


@routes.write("job/{id:path}/periodic/force")
def force_launch(call: Call, cluster: Cluster, body: _OfJob) -> Json:
    """Launch a child of a periodic job now."""
    job = _stored(call, cluster, body)
    return evaluation_reply(cluster.force_launch(job.id, namespace=job.namespace).evaluation)
