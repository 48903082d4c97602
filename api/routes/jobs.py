"""Reading jobs, and asking what one would do."""

from collections.abc import Callable
from io import BytesIO
from itertools import pairwise

import attrs

from ...control import Cluster
from ...control.operations.diff import diff_jobs
from ...control.registration.admission import check_rules, received
from ...control.registration.job_events import find_version
from ...control.registration.sent_back import may_lack_own_fields, mended
from ...jobspec import parse_job
from ...state.snapshot import Snapshot
from ...state.tables.listing import last_alloc_change
from ...state.tables.rows import HEALTHY, UNHEALTHY
from ...structs import InvalidJob, Job, JobSource, SteppeError, job_from_api
from ...structs.codec.nomad.api_allocs import Json, rfc3339
from ...structs.codec.nomad.api_jobs import (
    deployment_json,
    explanation_json,
    plan_json,
    summary_json,
)
from ...structs.codec.nomad.nomad_json import write
from ...structs.codec.nomad.sent_back import uses_own_fields
from ...structs.syntax.cron import next_launch
from ...structs.validation.faults import Faults
from ...structs.validation.job import prepare_job
from ...structs.warning import collecting_warnings
from .. import lists
from ..calls import Call, Fields, Refusal, found, require_region
from ..intake import POLICY_OVERRIDE, body
from ..job_bodies import read_job
from ..paging import window
from ..routing import Routes

routes = Routes()


def stored_job(call: Call, snapshot: Snapshot) -> Job:
    return found(snapshot.find_job((call.namespace, call.id)), "job")


def given_job(call: Call, cluster: Cluster) -> Job:
    """As in Nomad, the namespace of the query, and then of the body, overrides the job's own."""
    given = Fields(call.body.need("Job", dict), "Job")
    if "id" in call.names:
        given.agree("ID", call.id)
    job = read_job(plain := given.plain)
    require_region(job.region)
    if (namespace := call.namespace_of(f'job "{job.id}"', job.namespace)) != job.namespace:
        job = attrs.evolve(job, namespace=namespace)
    if not may_lack_own_fields(plain):
        return job
    with cluster._engine.snapshot() as snapshot:
        return mended(snapshot, job, plain)


@routes.listing("jobs", "job", "job_summary", query=lists.JOB_OPTIONS)
def job_list(call: Call, snapshot: Snapshot) -> list[Json]:
    return lists.jobs(call, snapshot)


@routes.read("job/{id:path}", "job")
def job(call: Call, snapshot: Snapshot) -> Json:
    job = stored_job(call, snapshot)
    call.at(job.modify_index)
    return write(job)


@routes.read("job/{id:path}/summary", "job", "job_summary")
def summary(call: Call, snapshot: Snapshot) -> Json:
    job = stored_job(call, snapshot)
    counts = snapshot.job_summary(job.id, namespace=job.namespace)
    return summary_json(job, counts, snapshot.children(job)) | {"ModifyIndex": call.index}


@routes.read("job/{id:path}/versions", "job", query=["diffs", "diff_tag", "diff_version"])
def versions(call: Call, snapshot: Snapshot) -> Json:
    job = stored_job(call, snapshot)
    call.at(job.modify_index)
    kept = snapshot.job_versions(job.id, namespace=job.namespace)
    pairs = [(older, newer) for newer, older in pairwise(kept)]
    if call.text("diff_tag") and call.text("diff_version"):
        raise Refusal("give diff_tag or diff_version, not both")
    if (base := call.text("diff_tag") or call.number("diff_version")) is not None:
        other = find_version(snapshot, job, base)
        pairs = [(other, each) for each in kept]
    diffs = [diff_jobs(*pair) for pair in pairs] if call.flag("diffs", base is not None) else []
    return {"Versions": write(kept), "Diffs": write(diffs)}


@routes.read("job/{id:path}/submission", "job", query=["version"])
def submission(call: Call, snapshot: Snapshot) -> Json:
    job, version = stored_job(call, snapshot), call.number("version")
    version = job.version if version is None else version
    source = found(snapshot.job_source(job.id, version, namespace=job.namespace), "job source")
    # `nomad job start` fails on a file that it cannot parse, and does without one that is absent.
    if job.stop and call.number("version") == job.version and not _is_nomads(source):
        raise Refusal("job source not found for this stopped version; ask for the one before", 404)
    return write(source) | {"JobID": job.id, "Namespace": job.namespace, "Version": version}


def _is_nomads(kept: JobSource) -> bool:
    """Whether Nomad's command line can parse it, with no other file at hand."""
    try:
        with collecting_warnings():
            return kept.format == "json" or not uses_own_fields(_parsed(kept))
    except SteppeError:
        return False


def _parsed(given: JobSource) -> Json:
    """With no folder and no environment, the text can read nothing on this machine."""
    variables = BytesIO(given.variables.encode())
    variables.name = "Variables"
    files = [variables] if given.variables else []
    return parse_job(given.source, variables=given.variable_flags, var_files=files)


def _is_wanted(call: Call, snapshot: Snapshot) -> Callable[[int], bool]:
    """A test of a job's create index. Only `all` shows what a purged namesake left."""
    job = None if call.flag("all") else snapshot.find_job((call.namespace, call.id))
    return lambda create_index: job is None or create_index == job.create_index


@routes.listing(
    "job/{id:path}/allocations", "allocation", "job", query=["all", *lists.ALLOC_OPTIONS]
)
def allocations(call: Call, snapshot: Snapshot) -> list[Json]:
    if job := snapshot.find_job((call.namespace, call.id)):
        call.at(max(job.create_index, last_alloc_change(snapshot, job.namespace, job_id=job.id)))
    wanted = _is_wanted(call, snapshot)
    return lists.allocations(
        call, snapshot, window(call), lambda row: wanted(row.job.create_index), job_id=call.id
    )


@routes.listing("job/{id:path}/evaluations", "evaluation")
def evaluations(call: Call, snapshot: Snapshot) -> list[Json]:
    return lists.evaluations(call, snapshot, job_id=call.id)


@routes.listing("job/{id:path}/deployments", "deployment", query=["all"])
def deployments(call: Call, snapshot: Snapshot) -> list[Json]:
    wanted = _is_wanted(call, snapshot)
    return lists.deployments(
        call,
        snapshot,
        lambda each: wanted(each.job_create_index),
        newest_first=True,
        job_id=call.id,
    )


@routes.read("job/{id:path}/deployment", "deployment")
def latest_deployment(call: Call, snapshot: Snapshot) -> Json | None:
    job = snapshot.find_job((call.namespace, call.id))
    if not (deployment := job and snapshot.latest_deployment(job)):
        return None
    call.at(deployment.modify_index)
    return deployment_json(deployment)


@routes.read("job/{id:path}/scale", "job", "job_summary", "allocation")
def scale_status(call: Call, snapshot: Snapshot) -> Json:
    job = stored_job(call, snapshot)
    events = snapshot.scaling_events(job.id, namespace=job.namespace)
    live = [row for row in snapshot.job_rows(job.key) if not row.terminal]

    def status(name: str, count: int) -> Json:
        rows = [row for row in live if row.group == name]
        return {
            "Desired": count,
            "Placed": len(rows),
            "Running": sum(row.client_status == "running" for row in rows),
            "Healthy": sum(bool(row.flags & HEALTHY) for row in rows),
            "Unhealthy": sum(bool(row.flags & UNHEALTHY) for row in rows),
            "Events": write([each for each in events if each.group == name]),
        }

    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": job.modify_index,
        "JobStopped": job.stop,
        "TaskGroups": {group.name: status(group.name, group.count) for group in job.groups},
    }


@routes.work_out("job/{id:path}/explain", ["node"])
def explain(call: Call, cluster: Cluster) -> Json:
    node = call.text("node") or None
    return explanation_json(cluster.explain(call.id, namespace=call.namespace, node=node))


@routes.work("job/{id:path}/plan", body("Job", "Diff", POLICY_OVERRIDE))
def plan(call: Call, cluster: Cluster) -> Json:
    result = cluster.plan(given_job(call, cluster))
    wants_diff, periodic = call.body.flag("Diff"), result.job.periodic
    reply = plan_json(
        current=result.current,
        diff=write(diff_jobs(result.current, result.job, result.changes) if wants_diff else None),
        changes=result.changes,
        placed=result.placed,
        preempted=result.preempted,
        failed=result.failed,
        explanation=result.explanation,
    )
    launch = periodic and next_launch(periodic, cluster._engine.clock.now())
    return reply | {"NextPeriodicLaunch": rfc3339(launch)}


@routes.work("validate/job", body("Job"))
def validate(call: Call, cluster: Cluster) -> Json:
    """An invalid job is an answer here, and no error."""
    reply = {"DriverConfigValidated": False, "ValidationErrors": None, "Error": "", "Warnings": ""}
    try:
        job = prepare_job(given_job(call, cluster))
        with cluster._engine.snapshot() as snapshot:
            check_rules(faults := Faults(), snapshot, received(snapshot, job))
        faults.raise_any(f'job "{job.id}"', InvalidJob)
    except InvalidJob as error:
        return reply | {"ValidationErrors": list(map(str, error.faults)), "Error": str(error)}
    return reply


@routes.work("jobs/parse", body("JobHCL", "Variables", "Canonicalize"))
def parse(call: Call, _: Cluster) -> Json:
    if not (source := call.body.text("JobHCL")).strip():
        raise Refusal("JobHCL is required")
    plain = _parsed(JobSource(source=source, variables=call.body.text("Variables")))
    if not call.body.flag("Canonicalize"):
        return plain
    # As in Nomad, the pool is left for the job's namespace to give.
    return write(job_from_api(plain)) | {"NodePool": plain.get("NodePool", "")}
