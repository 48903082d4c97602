"""Queues and topologies."""

from collections.abc import Iterable
from typing import Any

from ...control import Cluster
from ...control.operations import queue_status
from ...state.snapshot import Snapshot
from ...structs import InvalidInput, Queue, Topology
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_queues import queue_status_json, topology_status_json
from ...structs.codec.nomad.nomad_json import write
from ...structs.codec.nomad.queue_json import Entry, entries, read_entry
from ...structs.validation.faults import Faults
from ..calls import Call, found
from ..paging import in_order, page
from ..routing import Routes

routes = Routes()
_STANDING = ("queue", "reservation", "job", "evaluation", "allocation", "node", "scheduler_config")
"""All that a queue's status is worked out from."""


@routes.listing("queues", *_STANDING)
def queues(call: Call, snapshot: Snapshot) -> list[Json]:
    statuses = queue_status.queue_status(call.cluster._worker, snapshot, None)
    return page(call, in_order(call, statuses, lambda each: each.queue.name), queue_status_json)


@routes.read("queue/{id}", *_STANDING)
def queue(call: Call, snapshot: Snapshot) -> Json:
    name = found(snapshot.find_setting(Queue, call.id), "queue").name
    return queue_status_json(queue_status.queue_status(call.cluster._worker, snapshot, name)[0])


@routes.listing("topologies", "topology")
def topologies(call: Call, snapshot: Snapshot) -> list[Json]:
    return page(call, in_order(call, snapshot.topologies(), lambda each: each.name), write)


@routes.read("topology/{id}", "topology", "node", "allocation")
def topology(call: Call, snapshot: Snapshot) -> Json:
    stored = found(snapshot.find_setting(Topology, call.id), "topology")
    domains = queue_status.topology_status(snapshot, stored.name)
    return topology_status_json(stored, domains, int(snapshot.fleet.ready.sum()))


@routes.write("queues")
def apply_all(call: Call, cluster: Cluster) -> Json:
    faults = Faults()
    given = list(entries(call.required_body.plain, faults))
    faults.refuse(not (given or faults.found), "", "it has no Queues and no Topologies")
    return _apply(cluster, given, faults)


@routes.write("queue/{id}")
def apply_queue(call: Call, cluster: Cluster) -> Json:
    return _apply_one(call, cluster, Queue)


@routes.write("topology/{id}")
def apply_topology(call: Call, cluster: Cluster) -> Json:
    return _apply_one(call, cluster, Topology)


def _apply_one(call: Call, cluster: Cluster, kind: type[Entry]) -> Json:
    """A body that was forgotten must not wipe a queue's limits."""
    return _apply(cluster, [(kind, "", call.named(call.required_body))], Faults())


def _apply(cluster: Cluster, given: Iterable[tuple[type[Entry], str, Any]], faults: Faults) -> Json:
    """The cluster judges even a faulty request, so that one refusal names every fault."""
    read = [read_entry(plain, kind, faults, path) for kind, path, plain in given]
    warnings = []
    try:
        warnings = cluster.apply_queues(
            [each for each in read if isinstance(each, Queue)],
            topologies=[each for each in read if isinstance(each, Topology)],
        )
    except InvalidInput as error:
        faults.found += error.faults
    faults.raise_any("the request")
    return {"Warnings": "\n".join(warnings)}


@routes.delete("queue/{id}")
def delete_queue(call: Call, cluster: Cluster) -> None:
    cluster.delete_queue(call.id)


@routes.delete("topology/{id}")
def delete_topology(call: Call, cluster: Cluster) -> None:
    cluster.delete_topology(call.id)
