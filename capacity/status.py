"""What the arrays hold, and what their limits leave."""

from collections import Counter
from datetime import datetime

from ..state.snapshot import Snapshot
from ..state.tables.capacity import nodes_in_use, read_inventory
from ..structs import BucketStatus, CapacityStatus
from .buckets import UNLIMITED, Bucket, bucket_key, buckets_of
from .lifecycle import observed
from .passes import in_order


def capacity_status(view: Snapshot, now: datetime) -> CapacityStatus:
    """Report on the buckets, limits, nodes and claims."""
    inventory = observed(read_inventory(view), view, nodes_in_use(view), now)
    buckets, limits = buckets_of(inventory, now)
    counts = Counter(map(bucket_key, inventory.nodes.values()))
    holders = (
        (inventory.nodes.get(k) or view.fleet.get(k), c) for k, c in inventory.claims.items()
    )
    return CapacityStatus(
        buckets=[_of_bucket(each, counts[each.key]) for each in buckets],
        limits=[each.status for each in limits.all.values()],
        nodes=in_order(inventory),
        claims={node.name: sum(claims.values()) for node, claims in holders if node},
        requests=[*inventory.requests.values()],
    )


def _of_bucket(bucket: Bucket, nodes: int) -> BucketStatus:
    return BucketStatus(
        array=bucket.array.name,
        shape=bucket.shape.name,
        placement_group=bucket.group,
        cores=bucket.shape.cores,
        price=bucket.shape.price,
        nodes=nodes,
        room=None if bucket.room == UNLIMITED else bucket.room,
        limits=[each.status for each in bucket.tightest_first()],
        backoff_until=bucket.backoff_until,
    )
