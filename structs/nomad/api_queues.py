"""Queues and topologies, to and from API JSON, and their status and reservations.

What Steppe works out is under `Status`, which reading ignores, so a reply can be sent back.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..codec.nomad_json import lookup, rfc3339, write
from ..codec.reader import salvage
from ..errors import brief
from ..faults import Faults
from ..fields import JsonObject, UnknownKeys, declared
from ..frozen import EMPTY
from ..queues import Queue, QueueStatus, Reservation, WaitingJob
from ..topology import Domain, Topology
from ..validation.queues import check_queue, check_topology
from ..waiting import ExpectedStart
from .api_allocs import Json, waiting_json

Entry = Queue | Topology
Starts = Mapping[tuple[str, str], ExpectedStart]
_KEYS = {each.name: each.json for each in declared(Queue)}


class _Lists(JsonObject, unknown=UnknownKeys.FORBIDDEN, json_paths=True):
    queues: list[Any] | None = None
    topologies: list[Any] | None = None


def label(kind: type[Entry], name: str) -> str:
    """Give the start of a fault's path, as `Cluster.apply_queues` has it too."""
    return f'{kind.__name__.lower()} "{brief(name)}"'


def entries(plain: Any, faults: Faults) -> Iterator[tuple[type[Entry], str, Any]]:
    """Walk `{"Queues": [...], "Topologies": [...]}`, for each entry's kind, path and JSON."""
    lists = salvage(_Lists, plain, faults)
    yield from ((Queue, f"Queues[{n}]", each) for n, each in enumerate(lists.queues or ()))
    for number, each in enumerate(lists.topologies or ()):
        yield Topology, f"Topologies[{number}]", each


def read_entry(plain: Any, kind: type[Entry], faults: Faults, path: str = "") -> Entry | None:
    """Read an entry, and add its faults. One with no name is known by its `path`, and is None."""
    name = lookup(plain, "Name")
    at = faults.at(label(kind, name) if name and isinstance(name, str) else path)
    if not (entry := salvage(kind, plain, at)).name:
        return None
    if isinstance(entry, Queue):
        check_queue(at, entry)
    else:
        check_topology(at, entry)
    return entry


def queue_status_json(status: QueueStatus, starts: Starts = EMPTY) -> Json:
    """Write a queue, with its status and any expected starts of its jobs."""
    standing = {
        "NodePool": status.node_pool,
        "Depth": status.depth,
        **{_KEYS[name]: write(each) for name, each in status.resources.items()},
        **({"GPUModels": write(status.gpu_models)} if status.gpu_models else {}),
        "Jobs": [_waiting_job(each, starts) for each in status.jobs] or None,
        "Reservation": status.reservation and reservation_json(status.reservation),
    }
    return write(status.queue) | {"Status": standing}


def _waiting_job(job: WaitingJob, starts: Starts) -> Json:
    start = start_json(starts[job.key]) if job.key in starts else {}
    return write(job) | {"Waiting": waiting_json(job.waiting)} | start


def start_json(start: ExpectedStart | None) -> Json:
    """Write when a job should start. For one that does not wait, both keys are null."""
    why = None
    if start and not start.at:
        behind = [{"Namespace": namespace, "JobID": job_id} for namespace, job_id in start.behind]
        why = {"Message": str(start), "Behind": behind or None, "GaveUp": start.gave_up}
    return {"ExpectedStart": rfc3339(start and start.at), "NoExpectedStart": why}


def reservation_json(reservation: Reservation) -> Json:
    """Write the nodes that are kept for a job."""
    return {
        "NodePool": reservation.node_pool,
        "Namespace": reservation.namespace,
        "JobID": reservation.job_id,
        "Queue": reservation.queue,
        "NodeIDs": list(reservation.node_ids),
        "ExpectedStart": rfc3339(reservation.expected_start),
        "CreateIndex": reservation.create_index,
        "ModifyIndex": reservation.modify_index,
    }


def topology_status_json(topology: Topology, domains: Sequence[Domain], ready: int) -> Json:
    """Write a topology, with its domains. `ready` counts the cluster's ready nodes."""
    lacking = lacking_keys(topology, domains, ready)
    return write(topology) | {"Status": {"Domains": write(domains), "NodesLackingKeys": lacking}}


def lacking_keys(topology: Topology, domains: Sequence[Domain], ready: int) -> int:
    """Count the ready nodes that lack a level's key, and so are in no narrowest domain."""
    return ready - sum(each.nodes for each in domains if each.level == topology.levels[-1].name)
