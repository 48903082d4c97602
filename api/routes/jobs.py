"""Reading jobs, and asking what one would do."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

import attrs

from ...control import Cluster
from ...control.api_json import plan_reply
from ...control.values import GroupHealth, maybe
from ...jobspec import parse_job
from ...structs import InvalidJob, Job, JobSource, SteppeError, TaskGroup, job_from_api
from ...structs.codec.nomad_json import lookup, write
from ...structs.errors import collecting_warnings
from ...structs.fields import field
from ...structs.nomad import api_jobs
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_jobs import deployment_json, explanation_json, summary_json
from ...structs.nomad.api_queues import start_json
from ...structs.nomad.sent_back import uses_own_fields
from ...structs.syntax.cron import next_launch
from .. import lists
from ..calls import Call, HttpError, PolicedBody, RequestBody, agree, found, require_region
from ..lists import in_order, page, stored
from ..routing import Routes

routes = Routes()


class WithJob(RequestBody):
    """A body that holds a job, which `given_job` reads."""

    job: dict[str, Any]


class _Plan(WithJob, PolicedBody):
    diff: bool = False


class _Parse(RequestBody):
    hcl: str = field("", json="JobHCL")
    variables: str = ""
    canonicalize: bool = False


def given_job(call: Call, cluster: Cluster, body: WithJob) -> Job:
    """Read a body's job. As in Nomad, the query's namespace, and then the body's, overrides its."""
    if "id" in call.names:
        agree("Job.ID", lookup(body.job, "ID"), call.id)
    job = api_jobs.read_job(body.job)
    require_region(job.region)
    namespace = call.namespace_of(f'job "{job.id}"', body.namespace, job.namespace)
    if namespace != job.namespace:
        job = attrs.evolve(job, namespace=namespace)
    return cluster.mend_job(job, body.job)


def _named(call: Call, cluster: Cluster) -> Job | None:
    return cluster.find_job(call.id, namespace=call.namespace)


@routes.listing("jobs", "job", "job_summary", query=lists.JOB_OPTIONS)
def job_list(call: Call, cluster: Cluster) -> list[Json]:
    """List the jobs."""
    return lists.jobs(call, cluster)


@routes.read("job/{id:path}", "job")
def job(call: Call, cluster: Cluster) -> Json:
    """Read a job."""
    job = found(_named(call, cluster), "job")
    call.at(job.modify_index)
    return write(job)


@routes.read("job/{id:path}/summary", "job", "job_summary")
def summary(call: Call, cluster: Cluster) -> Json:
    """Count a job's allocations and children."""
    own = found(maybe(cluster.job_listing, call.id, namespace=call.namespace), "job")
    return summary_json(own.job, own.summary, own.children) | {"ModifyIndex": call.index}


@routes.read("job/{id:path}/elements", "job", "job_summary")
def elements(call: Call, cluster: Cluster) -> Json:
    """Count a batch job's elements by group and outcome, and give the failed ones' indexes."""
    return write(cluster.job_elements(call.id, namespace=call.namespace))


@routes.read("job/{id:path}/versions", "job", query=["diffs", "diff_tag", "diff_version"])
def versions(call: Call, cluster: Cluster) -> Json:
    """List a job's versions, and what differs between them."""
    kept = found(maybe(cluster.job_versions, call.id, namespace=call.namespace), "job")
    call.at(kept[0].modify_index)
    if call.text("diff_tag") and call.text("diff_version"):
        raise HttpError("give diff_tag or diff_version, not both")
    base, diffs = call.text("diff_tag") or call.number("diff_version"), []
    if call.flag("diffs", base is not None):
        diffs = cluster.job_diffs(call.id, namespace=call.namespace, against=base)
    return {"Versions": write(kept), "Diffs": write(diffs)}


@routes.read("job/{id:path}/submission", "job", query=["version"])
def submission(call: Call, cluster: Cluster) -> Json:
    """Read the file that a version was made from."""
    job, version = found(_named(call, cluster), "job"), call.number("version")
    version = job.version if version is None else version
    source = found(cluster.job_source(job.id, version, namespace=job.namespace), "job source")
    # `nomad job start` fails on a file that it cannot parse, and does without one that is absent.
    if job.stop and call.number("version") == job.version and not _is_nomads(source):
        raise HttpError(
            "job source not found for this stopped version; ask for the one before", 404
        )
    return write(source) | {"JobID": job.id, "Namespace": job.namespace, "Version": version}


def _is_nomads(kept: JobSource) -> bool:
    """Whether Nomad's command line can parse it, with no other file at hand."""
    try:
        with collecting_warnings():
            return kept.format == "json" or not uses_own_fields(_parsed(kept))
    except SteppeError:
        return False


def _parsed(given: JobSource) -> Json:
    """Parse HCL with no folder and no environment, so that it can read nothing on this machine."""
    variables = BytesIO(given.variables.encode())
    variables.name = "Variables"
    files = [variables] if given.variables else []
    return parse_job(given.source, variables=given.variable_flags, var_files=files)


@routes.listing(
    "job/{id:path}/allocations", "allocation", "job", query=["all", *lists.ALLOC_OPTIONS]
)
def allocations(call: Call, cluster: Cluster) -> list[Json]:
    """List a job's allocations. Only `all` shows those of a purged job that had its ID."""
    if job := _named(call, cluster):
        last = cluster.last_allocation_change(namespace=job.namespace, job_id=job.id)
        call.at(max(job.create_index, last))
    born = job.create_index if job and not call.flag("all") else None
    return lists.allocations(
        call, cluster, keep=lambda each: born in (None, each.job.create_index), job_id=call.id
    )


@routes.listing("job/{id:path}/evaluations", "evaluation")
def evaluations(call: Call, cluster: Cluster) -> list[Json]:
    """List a job's evaluations."""
    return lists.evaluations(call, cluster, job_id=call.id)


@routes.listing("job/{id:path}/deployments", "deployment", query=["all"])
def deployments(call: Call, cluster: Cluster) -> list[Json]:
    """List a job's deployments, newest first. `all` is as for its allocations."""
    born = job.create_index if not call.flag("all") and (job := _named(call, cluster)) else None
    read = partial(cluster.deployment_page, job_id=call.id)
    entries = stored(call, read, lambda d: born in (None, d.job_create_index), newest_first=True)
    return page(call, entries, deployment_json)


@routes.read("job/{id:path}/deployment", "deployment")
def latest_deployment(call: Call, cluster: Cluster) -> Json | None:
    """Read a job's latest deployment."""
    if not (deployment := cluster.latest_deployment(call.id, namespace=call.namespace)):
        return None
    call.at(deployment.modify_index)
    return deployment_json(deployment)


@routes.read("job/{id:path}/scale", "job", "job_summary", "allocation")
def scale_status(call: Call, cluster: Cluster) -> Json:
    """Read each group's count, health and scaling events."""
    job = found(_named(call, cluster), "job")
    events = cluster.scaling_events(job.id, namespace=job.namespace)
    health = cluster.job_health(job.id, namespace=job.namespace)

    def status(group: TaskGroup) -> Json:
        own = write(health.get(group.name, GroupHealth()))
        counts = {key: own[key] for key in ("Placed", "Running", "Healthy", "Unhealthy")}
        history = [each for each in events if each.group == group.name]
        return {"Desired": group.count, **counts, "Events": write(history)}

    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": job.modify_index,
        "JobStopped": job.stop,
        "TaskGroups": {group.name: status(group) for group in job.groups},
    }


@routes.work("job/{id:path}/explain", ["GET"], ["node"])
def explain(call: Call, cluster: Cluster) -> Json:
    """Say why a job's work can or cannot be placed now."""
    node = call.text("node") or None
    return explanation_json(cluster.explain(call.id, namespace=call.namespace, node=node))


@routes.work("job/{id:path}/expected-start", ["GET"])
def expected_start(call: Call, cluster: Cluster) -> Json:
    """Say when a waiting job should start."""
    key = found(_named(call, cluster), "job").key
    return start_json(cluster.expected_starts([key]).get(key))


@routes.work("job/{id:path}/plan")
def plan(call: Call, cluster: Cluster, body: _Plan) -> Json:
    """Say what registering a job would do."""
    result = cluster.plan(given_job(call, cluster, body))
    launch = result.job.periodic and next_launch(result.job.periodic, cluster.now())
    return plan_reply(result, launch, with_diff=body.diff)


@routes.work("validate/job")
def validate(call: Call, cluster: Cluster, body: WithJob) -> Json:
    """Check a job. An invalid one is an answer here, and no error."""
    reply = {"DriverConfigValidated": False, "ValidationErrors": None, "Error": "", "Warnings": ""}
    try:
        cluster.validate(given_job(call, cluster, body))
    except InvalidJob as error:
        return reply | {"ValidationErrors": list(map(str, error.faults)), "Error": str(error)}
    return reply


@routes.work("jobs/parse")
def parse(_: Call, __: Cluster, body: _Parse) -> Json:
    """Turn a job's HCL into JSON."""
    if not body.hcl.strip():
        raise HttpError("JobHCL is required")
    plain = _parsed(JobSource(source=body.hcl, variables=body.variables))
    if not body.canonicalize:
        return plain
    # As in Nomad, the pool is left for the job's namespace to give.
    return write(job_from_api(plain)) | {"NodePool": plain.get("NodePool", "")}


def policies_in(cluster: Cluster, namespace: str) -> Iterator[Json]:
    """Yield the scaling policies of a namespace's jobs."""
    for job in filter(api_jobs.has_policies, cluster.jobs(namespace=namespace)):
        yield from api_jobs.policies_json(cluster.job_versions(job.id, namespace=job.namespace))


@routes.listing("scaling/policies", "job", query=["job", "type"])
def policies(call: Call, cluster: Cluster) -> list[Json]:
    """List the scaling policies. The type `vertical` is `vertical_cpu` and `vertical_mem`."""
    job_id, kind = call.text("job"), call.text("type")
    wanted = (
        each
        for each in policies_in(cluster, call.namespace)
        if job_id in ("", each["Target"]["Job"]) and each["Type"].startswith(kind)
    )
    entries = in_order(call, wanted, lambda each: each["ID"])
    return page(call, entries, lambda each: {key: each[key] for key in api_jobs.STUB}, dict)


@routes.read("scaling/policy/{id}", "job")
def policy(call: Call, cluster: Cluster) -> Json:
    """Read a scaling policy, of any namespace."""
    matches = (each for each in policies_in(cluster, "*") if each["ID"] == call.id)
    return found(next(matches, None), "policy")
