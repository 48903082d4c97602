"""Queues, topologies and reservations in the HTTP API's shapes.

What Steppe works out is under `Status`, which `queue_json.py` ignores, so a reply can be sent back.
"""

from collections.abc import Sequence

from ...queues import Queue, QueueStatus, Reservation, WaitingJob
from ...topology import Domain, Topology
from .api_allocs import Json, rfc3339, waiting_json
from .nomad_json import api_name, write, write_never


def queue_json(queue: Queue) -> Json:
    plain = write(queue)
    return plain | {"ReserveAfter": write_never(plain["ReserveAfter"])}


def queue_status_json(status: QueueStatus) -> Json:
    standing = {
        "NodePool": status.node_pool,
        "Depth": status.depth,
        **{api_name(Queue, name): write(each) for name, each in status.resources.items()},
        "Jobs": [_waiting_job(each) for each in status.jobs] or None,
        "Reservation": status.reservation and reservation_json(status.reservation),
    }
    return queue_json(status.queue) | {"Status": standing}


def _waiting_job(job: WaitingJob) -> Json:
    return write(job) | {"Waiting": waiting_json(job.waiting)}


def reservation_json(reservation: Reservation) -> Json:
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
    """`ready` counts the cluster's ready nodes."""
    standing = {
        "Domains": [_domain(each) for each in domains] or None,
        "NodesLackingKeys": lacking_keys(topology, domains, ready),
    }
    return write(topology) | {"Status": standing}


def lacking_keys(topology: Topology, domains: Sequence[Domain], ready: int) -> int:
    """A node is in a domain of the narrowest level only if it has every level's key."""
    return ready - sum(each.nodes for each in domains if each.level == topology.levels[-1].name)


def _domain(domain: Domain) -> Json:
    return {
        "Level": domain.level,
        "Path": list(domain.path),
        "Nodes": domain.nodes,
        "GPUs": domain.gpus,
        "FreeGPUs": domain.free_gpus,
    }
