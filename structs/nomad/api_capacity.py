"""Capacity's configuration, to and from API JSON, and its status and plans.

What Steppe works out is under `Status`, which reading ignores, so a reply can be sent back.
"""

from collections.abc import Iterable
from typing import Any

from ..capacity import (
    SET_BY_SHAPE,
    BucketStatus,
    CapacityConfig,
    CapacityPlan,
    CapacityStatus,
    ManagedNode,
    NodeArray,
    Shape,
)
from ..codec.nomad_json import write
from ..codec.reader import salvage
from ..faults import Faults
from ..fields import json_form
from ..validation.capacity import check_capacity
from ..validation.node_entries import ENTRY_FIELDS
from .api_allocs import Json, rfc3339

# HCL has a node's fields beside the others, so that is where people will put them.
_STRAYS = dict.fromkeys(
    set(ENTRY_FIELDS) - {"id", "count", *SET_BY_SHAPE},
    'is a field of a node file; put it inside "Node"',
)
for _kind in (NodeArray, Shape):
    json_form(advice=_STRAYS, write=lambda plain: plain | {"Node": plain["Node"] or {}})(_kind)


def read_capacity(plain: Any, faults: Faults) -> CapacityConfig:
    """Read a configuration, and add the faults of its types and values. With any it is no use."""
    config = salvage(CapacityConfig, plain, faults)
    if not faults.found and config == CapacityConfig():
        faults.add("", "there is no array, region or cluster in it")
    check_capacity(faults, config)
    return config


def capacity_status_json(config: CapacityConfig, status: CapacityStatus) -> Json:
    """Write the configuration, with its status."""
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
        "Arrays": [write(each) for each in config.arrays],
        "Status": standing,
    }


def capacity_plan_json(plan: CapacityPlan) -> Json:
    """Write what a capacity pass would start and stop."""
    return {
        "Start": [managed_node_json(each) for each in plan.start],
        "Stop": [managed_node_json(each) for each in plan.stop],
        "Unmet": [write(each) for each in plan.unmet],
        "StartHourlyCost": hourly_cost(plan.start),
        "StopHourlyCost": hourly_cost(plan.stop),
        "AgainAt": rfc3339(plan.again_at),
    }


def managed_node_json(node: ManagedNode) -> Json:
    """Write a node of an array."""
    return write(node) | {"Since": rfc3339(node.since), "IdleSince": rfc3339(node.idle_since)}


def hourly_cost(nodes: Iterable[ManagedNode]) -> float:
    """Add up the prices that there are, rounded so that three at 0.2 make 0.6."""
    return round(sum(each.price or 0.0 for each in nodes), 9)


def _bucket(bucket: BucketStatus) -> Json:
    limits = [write(each) for each in bucket.limits]
    return write(bucket) | {"Limits": limits, "BackoffUntil": rfc3339(bucket.backoff_until)}
