"""The scaling policies of jobs, which an autoscaler reads."""

from collections.abc import Iterator

from ...state.snapshot import Snapshot
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_scaling import STUB, has_policies, policies_json
from ..calls import Call, found
from ..paging import in_order, page
from ..routing import Routes

routes = Routes()


def policies_in(snapshot: Snapshot, namespace: str) -> Iterator[Json]:
    for job in filter(has_policies, snapshot.jobs(namespace=namespace)):
        yield from policies_json(snapshot.job_versions(job.id, namespace=job.namespace))


@routes.listing("scaling/policies", "job", query=["job", "type"])
def policies(call: Call, snapshot: Snapshot) -> list[Json]:
    """The type `vertical` stands for `vertical_cpu` and `vertical_mem`."""
    job_id, kind = call.text("job"), call.text("type")
    wanted = (
        each
        for each in policies_in(snapshot, call.namespace)
        if job_id in ("", each["Target"]["Job"]) and each["Type"].startswith(kind)
    )
    entries = in_order(call, wanted, lambda each: each["ID"])
    return page(call, entries, lambda each: {key: each[key] for key in STUB}, dict)


@routes.read("scaling/policy/{id}", "job")
def policy(call: Call, snapshot: Snapshot) -> Json:
    """An ID finds one in any namespace."""
    matches = (each for each in policies_in(snapshot, "*") if each["ID"] == call.id)
    return found(next(matches, None), "policy")
