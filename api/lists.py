"""The lists of jobs, allocations, evaluations, deployments and nodes, which many routes give."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from ..devices.api_json import handover_json
from ..state.snapshot import Snapshot
from ..state.tables import listing
from ..state.tables.listing import Window
from ..state.tables.rows import AllocRow
from ..structs import Deployment, GroupSummary, Job, Node
from ..structs.codec.nomad.api_allocs import (
    OPTIONAL_IN_ALLOC,
    OPTIONAL_IN_EVAL,
    Json,
    alloc_json,
    alloc_stub,
    eval_json,
    granted_json,
)
from ..structs.codec.nomad.api_jobs import deployment_json, job_stub
from ..structs.codec.nomad.api_nodes import node_json, node_stub
from ..structs.codec.nomad.nomad_json import OPTIONAL_IN_JOB, write
from .calls import Call, Refusal
from .paging import in_order, page, start_of, window

# The parameters that these lists take, beside those of every list.
JOB_OPTIONS = ("meta",)
ALLOC_OPTIONS = ("resources", "task_states")
NODE_OPTIONS = ("resources", "os")


def _everything(_: object) -> bool:
    return True


def _position(call: Call) -> int | None:
    try:
        return call.number("next_token")
    except Refusal:
        raise Refusal("next_token is not one that this list gave") from None


def jobs(call: Call, snapshot: Snapshot, keep: Callable[[Job], bool] = _everything) -> list[Json]:
    namespace, _, job_id = start_of(call).partition(".")
    found = listing.jobs(snapshot, window(call), (namespace, job_id) if namespace else None)
    entries = ((".".join(job.key), (job, summary)) for job, summary in found if keep(job))
    with_meta = call.flag("meta")

    def stub(entry: tuple[Job, Mapping[str, GroupSummary]]) -> Json:
        job, summary = entry
        plain = job_stub(job, summary, snapshot.children(job))
        return plain | {"Meta": job.meta or None} if with_meta else plain

    return page(call, entries, stub, lambda entry: write(entry[0]), OPTIONAL_IN_JOB)


def whole_allocations(snapshot: Snapshot) -> Callable[[AllocRow], Json]:
    """A function for one reply. It writes each job version, and reads each node, only once."""
    find_nodes = cache(snapshot.find_nodes)
    written: dict[tuple[Any, ...], Json] = {}

    def shape(row: AllocRow) -> Json:
        if (key := (*row.job.key, row.job.job_modify_index)) not in written:
            written[key] = write(row.job)
        return alloc_json(row.full, written[key]) | handover_json(row.full, find_nodes)

    return shape


def allocations(
    call: Call,
    snapshot: Snapshot,
    within: Window,
    keep: Callable[[AllocRow], bool] = _everything,
    *,
    whole: bool = False,
    **equal: str,
) -> list[Json]:
    with_resources, with_states = call.flag("resources"), call.flag("task_states", True)

    def stub(row: AllocRow) -> Json:
        plain = alloc_stub(row.full)
        if with_resources:
            plain["AllocatedResources"] = granted_json(row.full)
        if not with_states:
            plain["TaskStates"] = None
        return plain

    found = listing.allocations(snapshot, within, _position(call), **equal)
    record = whole_allocations(snapshot)
    kept = (each for each in found if keep(each[1]))
    return page(call, kept, record if whole else stub, record, OPTIONAL_IN_ALLOC)


def evaluations(call: Call, snapshot: Snapshot, **equal: str | None) -> list[Json]:
    found = listing.evaluations(snapshot, window(call), _position(call), **equal)
    return page(call, found, eval_json, optional=OPTIONAL_IN_EVAL)


def deployments(
    call: Call,
    snapshot: Snapshot,
    keep: Callable[[Deployment], bool] = _everything,
    *,
    newest_first: bool = False,
    **equal: str,
) -> list[Json]:
    within = window(call)._replace(reverse=call.flag("reverse") != newest_first)
    found = listing.deployments(snapshot, within, _position(call), **equal)
    return page(call, (each for each in found if keep(each[1])), deployment_json)


def nodes(call: Call, values: Iterable[Node]) -> list[Json]:
    with_resources, with_os = call.flag("resources"), call.flag("os")

    def stub(node: Node) -> Json:
        plain = node_stub(node)
        if with_resources:
            whole = node_json(node)
            plain |= {name: whole[name] for name in ("NodeResources", "ReservedResources")}
        if with_os:
            plain["Attributes"] = {"os.name": node.attributes.get("os.name", "")}
        return plain

    return page(call, in_order(call, values, lambda node: node.id), stub, node_json)
