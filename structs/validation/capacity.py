"""Everything for which arrays, their limits or a request for capacity are refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import capacity, limits
from ..capacity import META, CapacityConfig, CapacityRequest, Family, NodeArray, Region, Shape
from ..errors import InvalidInput, brief
from ..faults import Faults
from ..syntax.operators import DISTINCT
from .job import check_resources
from .node import Scales, check_nodes_size
from .node_entries import nodes_from_entries
from .rules import check_constraint
from .typecheck import check_bounds, require_type


def validate_capacity(config: CapacityConfig) -> None:
    """Raise InvalidInput, listing every fault, if the configuration cannot be applied."""
    require_type(config, CapacityConfig, "the capacity configuration")
    check_capacity(faults := Faults(), config)
    faults.raise_any("the capacity configuration")


def check_capacity(at: Faults, config: CapacityConfig) -> None:
    """Add the faults of a configuration whose types are sound."""
    if not check_size(at, config):
        return
    check_bounds(at, config)
    _check_distinct(at, "regions", config.regions, "the region")
    _check_distinct(at, "arrays", config.arrays, "the array")
    for here, region in at.each("regions", config.regions):
        _check_distinct(here, "families", region.families, "the family")
    for here, array in at.each("arrays", config.arrays):
        _check_array(here, array)


def check_size(at: Faults, config: CapacityConfig) -> bool:
    """Say whether the arrays are within the limits, and add a fault if not."""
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
    """Weigh its buckets' templates, and the nodes that it always keeps."""
    shared = scales.weigh(array.node)
    sizes = [shared + scales.weigh(shape.node) for shape in array.shapes]
    kept = max(0, min(array.min_count, limits.NODES_IN_FILE))
    return sum(sizes) * (1 + len(array.placement_groups)) + kept * max(sizes, default=0)


def _check_distinct(
    at: Faults, field: str, values: Sequence[NodeArray | Shape | Region | Family], what: str
) -> None:
    """Blame each repeat of a name, so that a file can give its line."""
    seen = set()
    for here, each in at.each(field, values):
        if each.name and each.name in seen:
            here.add("", f'{what} "{brief(each.name)}" appears more than once')
        seen.add(each.name)


def _check_array(at: Faults, array: NodeArray) -> None:
    if array.max_count is not None and array.min_count > array.max_count >= 0:
        at.add("min_count", f"must be at most max_count ({array.max_count:,})")
    at.distinct("placement_groups", array.placement_groups, "the placement group")
    is_sound = _check_fields(at.at("node"), array.node)
    at.refuse(not array.shapes, "shapes", "at least one is required")
    _check_distinct(at, "shapes", array.shapes, "the shape")
    for here, shape in at.each("shapes", array.shapes):
        if _check_fields(here.at("node"), shape.node) and is_sound:
            _check_template(at, here, array, shape)


def _check_fields(at: Faults, fields: Mapping[str, Any]) -> bool:
    """Say whether a node's fields leave alone all that Steppe sets, and add faults if not."""
    known = len(at.found)
    at.distinct("", (key.lower() for key in fields), "the field")
    for key, value in fields.items():
        if key.lower() in capacity.SET_BY_STEPPE:
            at.add(key, "is not for an array: Steppe names and counts its nodes")
        elif key.lower() in capacity.SET_BY_SHAPE:
            at.add(key, "is a field of each shape")
        elif key.lower() == "meta" and isinstance(value, Mapping):
            for own in (each for each in value if each.startswith(META)):
                at.add(key, f'"{brief(own)}": Steppe sets the keys that start with "{META}"')
    return len(at.found) == known


def _check_template(array_at: Faults, shape_at: Faults, array: NodeArray, shape: Shape) -> None:
    """Check the node that a shape makes, and report each fault where its field was given."""
    try:
        nodes_from_entries([capacity.node_entry(array, shape, "", f"{array.name}-1", "template")])
    except InvalidInput as error:
        for path, message in error.faults:
            path = path.removeprefix("[0]").removeprefix(".")
            field = path.replace("[", ".").partition(".")[0].lower().removeprefix("node_")
            if field in capacity.SET_BY_SHAPE:
                shape_at.add(path, message)
            elif field != "name":  # which is the array's, and is checked as that
                own = any(field == key.lower() for key in shape.node)
                (shape_at if own else array_at).at("node").add(path, message)


def validate_request(request: CapacityRequest) -> None:
    """Raise InvalidInput, listing every fault, if a request for capacity cannot be taken."""
    require_type(request, CapacityRequest, "the request")
    check_bounds(at := Faults(), request)
    if (request.slot_count is None) == (request.node_count is None):
        at.add("", "needs exactly one of slot_count and node_count")
    if request.slot:  # unlike a task, it may ask for no memory or no CPU
        check_bounds(at.at("slot"), request.slot, but=["memory"])
        at.between("slot.memory", request.slot.memory, 0)
        check_resources(at.at("slot"), request.slot, least_cpu=0)
    rules = [*at.each("constraints", request.constraints)]
    for here, alternative in at.each("alternatives", request.alternatives):
        rules += here.each("", alternative)
    for here, rule in rules:
        if rule.operator in DISTINCT:
            here.add("operator", f"{rule.operator} is for jobs; use node_count for distinct nodes")
        else:
            check_constraint(here, rule, "job")
    at.raise_any("the request")
