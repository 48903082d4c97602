"""Machines that register unlike their templates, and cannot run what they were started for.

Unless that counts against their bucket, each would be replaced at once by another like it.
"""

from collections.abc import Collection, Sequence

from ..scheduler.interface import Context
from ..state.tables.capacity import Blocked, Inventory
from ..structs import ManagedNode, NodeState
from .buckets import bucket_key, buckets_of
from .demand import of_request, request_key
from .job_demand import of_jobs
from .site import Site


def find_misfits(
    context: Context,
    before: Inventory,
    seen: Inventory,
    busy: Collection[str],
    blocked: Sequence[Blocked],
) -> dict[str, str]:
    """Find the nodes that have registered since `before`, and lack what they were started for."""
    arrived = [
        node
        for key, node in seen.nodes.items()
        if node.state is NodeState.READY and node.registered_id not in busy
        if before.nodes[key].state is NodeState.BOOTING
    ]
    fleet = context.snapshot.fleet
    closed = {
        node.id: "it registered as ineligible"
        for node in arrived
        if (real := fleet.get(node.registered_id))
        if not (real.eligible or real.drain or real.last_drain)
    }
    claimed = [node for node in arrived if node.id in before.claims]
    return _too_little(context, before, seen, claimed, blocked) | closed


def _too_little(
    context: Context,
    before: Inventory,
    seen: Inventory,
    arrived: Sequence[ManagedNode],
    blocked: Sequence[Blocked],
) -> dict[str, str]:
    """Those on which none of the work that claimed them fits."""
    owners = {key[:2] for node in arrived for key in before.claims[node.id]}
    jobs = [each for each in blocked if each.job.key in owners] if owners else []
    requests = [each for each in seen.requests.values() if request_key(each.id)[:2] in owners]
    if not (jobs or requests):
        return {}
    site = Site(context, seen, buckets_of(seen, context.now)[0])
    demands = [of_request(site, each) for each in requests]
    demands += of_jobs(site, jobs, reservations=False)
    wants = {want.key: want for demand in demands for want in demand.wants}
    buckets, found = {each.key: each for each in site.buckets}, {}
    for node in arrived:
        row, bucket = site.fleet.rows[node.registered_id], buckets[bucket_key(node)]
        if not site.fleet.ready[row]:
            continue
        claimed = (slot for k in before.claims[node.id] if k in wants for slot in wants[k].slots)
        slots = [each for each in claimed if bucket in each.buckets]
        if slots and not any(each.has_room[row] for each in slots):
            found[node.id] = f"it registered unlike its shape: the work {slots[0].lack_on(row)}"
    return found
