"""Everything for which arrays, their limits or a request for capacity are refused."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from .. import limits
from ..array_nodes import META, SET_BY_SHAPE, SET_BY_STEPPE, node_entry
from ..capacity import CapacityConfig, CapacityRequest, Family, NodeArray, Region, Shape
from ..codec.node_file import nodes_from_entries
from ..errors import InvalidInput
from ..sizes import Scales
from ..syntax.operators import DISTINCT
from .faults import Faults, brief
from .job import check_resources
from .node import check_nodes_size
from .policies import at_least
from .rules import check_constraint
from .settings import check_short_name
from .typecheck import require_type

_MOST_PRICE = 10**9


def validate_capacity(config: CapacityConfig) -> None:
    require_type(config, CapacityConfig, "the capacity configuration")
    check_capacity(faults := Faults(), config)
    faults.raise_any("the capacity configuration")


def check_capacity(at: Faults, config: CapacityConfig) -> None:
    if not check_size(at, config):
        return
    if config.cluster:
        _check_caps(at.at("cluster"), config.cluster, "max_cores", "max_count")
    _check_distinct(at, "regions", config.regions, "the region")
    _check_distinct(at, "arrays", config.arrays, "the array")
    for here, region in at.each("regions", config.regions):
        _check_region(here, region)
    for here, array in at.each("arrays", config.arrays):
        _check_array(here, array)


def check_size(at: Faults, config: CapacityConfig) -> bool:
    count = sum(len(each.shapes) * (1 + len(each.placement_groups)) for each in config.arrays)
    what = "buckets, one for each shape in and out of each placement group"
    if count > limits.BUCKETS:
        at.add("arrays", f"make {count:,} {what}; the most is {limits.BUCKETS:,}")
        return False
    scales = Scales()
    size = sum(_node_bytes(each, scales) for each in config.arrays)
    check_nodes_size(at.at("arrays"), size)
    return size <= limits.NODES_BYTES


def _node_bytes(array: NodeArray, scales: Scales) -> int:
    """The size of its buckets' templates, and of the nodes that it always keeps."""
    shared = scales.weigh(array.node)
    sizes = [shared + scales.weigh(shape.node) for shape in array.shapes]
    kept = max(0, min(array.min_count, limits.NODES_IN_FILE))
    return sum(sizes) * (1 + len(array.placement_groups)) + kept * max(sizes, default=0)


def _check_distinct(
    at: Faults, field: str, values: Sequence[NodeArray | Shape | Region | Family], what: str
) -> None:
    """The repeat is blamed, so that a file can give its line."""
    seen = set()
    for here, each in at.each(field, values):
        here.refuse(each.name in seen, "", f'{what} "{brief(each.name)}" appears more than once')
        seen.add(each.name)


def _check_caps(at: Faults, value: object, *fields: str) -> None:
    for field in fields:
        if (cap := getattr(value, field)) is not None:
            at.between(field, cap, 0)


def _check_region(at: Faults, region: Region) -> None:
    at.name("name", region.name)
    _check_caps(at, region, "max_cores", "used_cores", "max_spot_cores", "used_spot_cores")
    _check_distinct(at, "families", region.families, "the family")
    for here, family in at.each("families", region.families):
        here.name("name", family.name)
        _check_caps(here, family, "max_cores", "used_cores")


def _check_array(at: Faults, array: NodeArray) -> None:
    check_short_name(at, "name", array.name)
    at.refuse(array.name.startswith("-"), "name", "must not start with a hyphen")
    if array.region:
        at.name("region", array.region)
    at.between("min_count", array.min_count, 0, limits.NODES_IN_FILE)
    _check_caps(at, array, "max_count", "max_cores")
    if array.max_count is not None and array.min_count > array.max_count >= 0:
        at.add("min_count", f"must be at most max_count ({array.max_count:,})")
    at.between("max_placement_group_size", array.max_placement_group_size, 1)
    at.distinct("placement_groups", array.placement_groups, "the placement group")
    for here, name in at.each("placement_groups", array.placement_groups):
        check_short_name(here, "", name)
    at_least(at, "idle_timeout", array.idle_timeout)
    at.refuse(array.boot_timeout <= timedelta(0), "boot_timeout", "must be more than 0")
    is_sound = _check_fields(at.at("node"), array.node)
    at.refuse(not array.shapes, "shapes", "at least one is required")
    _check_distinct(at, "shapes", array.shapes, "the shape")
    for here, shape in at.each("shapes", array.shapes):
        _check_shape(here, shape)
        if _check_fields(here.at("node"), shape.node) and is_sound:
            _check_template(at, here, array, shape)


def _check_shape(at: Faults, shape: Shape) -> None:
    at.name("name", shape.name)
    if shape.family:
        at.name("family", shape.family)
    at.between("cores", shape.cores, 1, limits.CORES_IN_NODE)
    for field in ("cpu", "memory", "disk"):
        at.between(field, getattr(shape, field), 1)
    _check_caps(at, shape, "max_count")
    if shape.price is not None and not (math.isfinite(shape.price) and shape.price >= 0):
        at.add("price", f"must be a number, 0 or more, got {shape.price}")
    elif shape.price is not None and shape.price > _MOST_PRICE:
        at.add("price", f"must be at most {_MOST_PRICE:,}, got {shape.price}")


def _check_fields(at: Faults, fields: Mapping[str, Any]) -> bool:
    """Whether they leave alone all that Steppe sets."""
    known = len(at.found)
    at.distinct("", (key.lower() for key in fields), "the field")
    for key, value in fields.items():
        if key.lower() in SET_BY_STEPPE:
            at.add(key, "is not for an array: Steppe names and counts its nodes")
        elif key.lower() in SET_BY_SHAPE:
            at.add(key, "is a field of each shape")
        elif key.lower() == "meta" and isinstance(value, Mapping):
            for own in (each for each in value if each.startswith(META)):
                at.add(key, f'"{brief(own)}": Steppe sets the keys that start with "{META}"')
    return len(at.found) == known


def _check_template(array_at: Faults, shape_at: Faults, array: NodeArray, shape: Shape) -> None:
    """A fault is reported where its field was given."""
    try:
        nodes_from_entries([node_entry(array, shape, "", f"{array.name}-1", "template")])
    except InvalidInput as error:
        for path, message in error.faults:
            path = path.removeprefix("[0]").removeprefix(".")
            field = path.replace("[", ".").partition(".")[0].lower().removeprefix("node_")
            if field in SET_BY_SHAPE:
                shape_at.add(path, message)
            elif field != "name":  # which is the array's, and is checked as that
                own = any(field == key.lower() for key in shape.node)
                (shape_at if own else array_at).at("node").add(path, message)


def validate_request(request: CapacityRequest) -> None:
    require_type(request, CapacityRequest, "the request")
    at = Faults()
    at.name("id", request.id)
    counts = {name: getattr(request, name) for name in ("slot_count", "node_count")}
    given = {name: count for name, count in counts.items() if count is not None}
    at.refuse(len(given) != 1, "", "needs exactly one of slot_count and node_count")
    for name, count in given.items():
        at.between(name, count, 1, limits.ALLOCS_IN_JOB)
    if request.slot:
        check_resources(at.at("slot"), request.slot, least=0)
    rules = [*at.each("constraints", request.constraints)]
    for here, alternative in at.each("alternatives", request.alternatives):
        rules += here.each("", alternative)
    for here, rule in rules:
        if rule.operator in DISTINCT:
            here.add("operator", f"{rule.operator} is for jobs; use node_count for distinct nodes")
        else:
            check_constraint(here, rule, "job")
    at.raise_any("the request")
