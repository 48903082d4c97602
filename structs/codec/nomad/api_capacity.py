"""Capacity's configuration, status and plans in the HTTP API's shapes.

What Steppe works out is under `Status`, which `capacity_json.py` ignores, so it can be sent back.
"""

from collections.abc import Iterable

from ...capacity import (
    BucketStatus,
    CapacityConfig,
    CapacityPlan,
    CapacityStatus,
    ManagedNode,
    NodeArray,
    Shape,
)
from ...frozen import thaw
from .api_allocs import Json, rfc3339
from .nomad_json import write


def capacity_status_json(config: CapacityConfig, status: CapacityStatus) -> Json:
    standing = {
        "Buckets": [_bucket(each) for each in status.buckets],
        "Limits": [write(each) for each in status.limits],
        "Nodes": [managed_node_json(each) for each in status.nodes],
        "Claims": dict(status.claims),
        "Requests": [write(each) for each in status.requests],
        "HourlyCost": hourly_cost(status.nodes),
    }
    return {
        "Cluster": write(config.cluster),
        "Regions": [write(each) for each in config.regions],
        "Arrays": [_array(each) for each in config.arrays],
        "Status": standing,
    }


def capacity_plan_json(plan: CapacityPlan) -> Json:
    return {
        "Start": [managed_node_json(each) for each in plan.start],
        "Stop": [managed_node_json(each) for each in plan.stop],
        "Unmet": [write(each) for each in plan.unmet],
        "StartHourlyCost": hourly_cost(plan.start),
        "StopHourlyCost": hourly_cost(plan.stop),
        "AgainAt": rfc3339(plan.again_at),
    }


def managed_node_json(node: ManagedNode) -> Json:
    return write(node) | {"Since": rfc3339(node.since), "IdleSince": rfc3339(node.idle_since)}


def hourly_cost(nodes: Iterable[ManagedNode]) -> float:
    """Of those that have a price. It is rounded so that three at 0.2 make 0.6."""
    return round(sum(each.price or 0.0 for each in nodes), 9)


def _array(array: NodeArray) -> Json:
    return _with_node(array) | {"Shapes": [_with_node(each) for each in array.shapes]}


def _with_node(value: NodeArray | Shape) -> Json:
    """`write` would turn `"drivers": []` into null, which means the default drivers."""
    return write(value) | {"Node": thaw(value.node)}


def _bucket(bucket: BucketStatus) -> Json:
    limits = [write(each) for each in bucket.limits]
    return write(bucket) | {"Limits": limits, "BackoffUntil": rfc3339(bucket.backoff_until)}
