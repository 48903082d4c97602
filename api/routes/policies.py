"""The scaling policies of jobs, which an autoscaler reads."""

from collections.abc import Iterator

from ...control import Cluster
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_scaling import STUB, has_policies, policies_json
from ..calls import Call, found
from ..paging import in_order, page
from ..routing import Routes

routes = Routes()


def policies_in(cluster: Cluster, namespace: str) -> Iterator[Json]:
    """Yield the scaling policies of a namespace's jobs."""
    for job in filter(has_policies, cluster.jobs(namespace=namespace)):
        yield from policies_json(cluster.job_versions(job.id, namespace=job.namespace))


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
    return page(call, entries, lambda each: {key: each[key] for key in STUB}, dict)


@routes.read("scaling/policy/{id}", "job")
def policy(call: Call, cluster: Cluster) -> Json:
    """Read a scaling policy, of any namespace."""
    matches = (each for each in policies_in(cluster, "*") if each["ID"] == call.id)
    return found(next(matches, None), "policy")
