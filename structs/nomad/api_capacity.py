"""Capacity's configuration, to and from API JSON, and its status and plans.

What Steppe works out is under `Status`, which reading ignores, so a reply can be sent back.
"""

from collections.abc import Iterable
from typing import Any

from .. import capacity
from ..codec.nomad_json import rfc3339, write
from ..codec.reader import salvage
from ..faults import Faults
from ..fields import json_form
from ..validation.capacity import check_capacity
from ..validation.node_entries import ENTRY_FIELDS
from .api_allocs import Json

# HCL has a node's fields beside the others, so that is where people will put them.
_STRAYS = dict.fromkeys(
    set(ENTRY_FIELDS) - {"id", "count", *capacity.SET_BY_SHAPE},
    'is a field of a node file; put it inside "Node"',
)
for _kind in (capacity.NodeArray, capacity.Shape):
    json_form(advice=_STRAYS, write=lambda plain: plain | {"Node": plain["Node"] or {}})(_kind)


def read_capacity(plain: Any, faults: Faults) -> capacity.CapacityConfig:
    """Read a configuration, and add the faults of its types and values. With any it is no use."""
    config = salvage(capacity.CapacityConfig, plain, faults)
    if not faults.found and config == capacity.CapacityConfig():
        faults.add("", "there is no array, region or cluster in it")
    check_capacity(faults, config)
    return config


def capacity_status_json(config: capacity.CapacityConfig, status: capacity.CapacityStatus) -> Json:
    """Write the configuration, with its status."""
    standing = {
        "Buckets": [_bucket(each) for each in status.buckets],
        "Limits": [write(each) for each in status.limits],
        "Nodes": [write(each) for each in status.nodes],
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


def capacity_plan_json(plan: capacity.CapacityPlan) -> Json:
    """Write what a capacity pass would start and stop."""
    return {
        "Start": [write(each) for each in plan.start],
        "Stop": [write(each) for each in plan.stop],
        "Unmet": [write(each) for each in plan.unmet],
        "StartHourlyCost": hourly_cost(plan.start),
        "StopHourlyCost": hourly_cost(plan.stop),
        "AgainAt": rfc3339(plan.again_at),
    }


def managed_node_json(node: capacity.ManagedNode) -> Json:
    """Write a node of an array."""
    return write(node)


def hourly_cost(nodes: Iterable[capacity.ManagedNode]) -> float:
    """Add up the prices that there are, rounded so that three at 0.2 make 0.6."""
    return round(sum(each.price or 0.0 for each in nodes), 9)


def _bucket(bucket: capacity.BucketStatus) -> Json:
    return write(bucket) | {"Limits": [write(each) for each in bucket.limits]}
