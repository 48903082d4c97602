"""Queues and topologies."""

from collections.abc import Iterable
from typing import Any

from ...control import Cluster
from ...control.values import maybe
from ...structs import InvalidInput, Queue, Topology
from ...structs.codec.nomad_json import write
from ...structs.faults import Faults
from ...structs.nomad import api_queues
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_queues import Entry, queue_status_json, topology_status_json
from ..calls import Call, found
from ..lists import in_order, page
from ..routing import Routes

routes = Routes()
_STANDING = ("queue", "reservation", "job", "evaluation", "allocation", "node", "scheduler_config")
"""All that a queue's status is worked out from."""


@routes.listing("queues", *_STANDING, query=["estimate"])
def queues(call: Call, cluster: Cluster) -> list[Json]:
    """List the queues, each with its status. With `estimate`, that has the expected starts."""
    statuses = cluster.queue_status()
    waiting = (job.key for each in statuses for job in each.jobs)
    starts = cluster.expected_starts(waiting) if call.flag("estimate") else {}
    listed = in_order(call, statuses, lambda each: each.queue.name)
    return page(call, listed, lambda each: queue_status_json(each, starts))


@routes.read("queue/{id}", *_STANDING, query=["estimate"])
def queue(call: Call, cluster: Cluster) -> Json:
    """Read a queue, with its status. A blocking query must ask for the expected starts."""
    status = found(maybe(cluster.queue_status, call.id), "queue")[0]
    waiting = (job.key for job in status.jobs)
    starts = (
        cluster.expected_starts(waiting) if call.flag("estimate", not call.text("index")) else {}
    )
    return queue_status_json(status, starts)


@routes.listing("topologies", "topology")
def topologies(call: Call, cluster: Cluster) -> list[Json]:
    """List the topologies."""
    return page(call, in_order(call, cluster.topologies(), lambda each: each.name), write)


@routes.read("topology/{id}", "topology", "node", "allocation")
def topology(call: Call, cluster: Cluster) -> Json:
    """Read a topology, with its domains."""
    stored = found(maybe(cluster.topology, call.id), "topology")
    ready = sum(each.ready for each in cluster.nodes())
    return topology_status_json(stored, cluster.topology_status(call.id), ready)


@routes.write("queues")
def apply_all(call: Call, cluster: Cluster, body: Json) -> Json:
    """Add or replace queues and topologies, all or none."""
    call.require_body()
    given = list(api_queues.entries(body, faults := Faults()))
    faults.refuse(not (given or faults.found), "", "it has no Queues and no Topologies")
    return _apply(cluster, given, faults)


@routes.write("queue/{id}")
def apply_queue(call: Call, cluster: Cluster, body: Json) -> Json:
    """Add or replace a queue."""
    call.require_body()  # one that was forgotten must not wipe the limits
    return _apply(cluster, [(Queue, "", call.named(body))], Faults())


@routes.write("topology/{id}")
def apply_topology(call: Call, cluster: Cluster, body: Json) -> Json:
    """Add or replace a topology."""
    call.require_body()
    return _apply(cluster, [(Topology, "", call.named(body))], Faults())


def _apply(cluster: Cluster, given: Iterable[tuple[type[Entry], str, Any]], faults: Faults) -> Json:
    """Have the cluster judge even a faulty request, so that one refusal names every fault."""
    read = [api_queues.read_entry(plain, kind, faults, path) for kind, path, plain in given]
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
    """Delete a queue."""
    cluster.delete_queue(call.id)


@routes.delete("topology/{id}")
def delete_topology(call: Call, cluster: Cluster) -> None:
    """Delete a topology."""
    cluster.delete_topology(call.id)
