"""What a new node of an array will report."""

from typing import Any

from .capacity import CapacityConfig, ManagedNode, NodeArray, Shape
from .frozen import thaw

META = "capacity."
"""The start of the keys in a node's `meta` that say where it comes from."""
PLACEMENT_GROUP = f"{META}placement_group"
SET_BY_STEPPE = ("name", "id", "count")
SET_BY_SHAPE = ("cores", "cpu", "memory", "disk")


def node_entry(
    array: NodeArray, shape: Shape, placement_group: str, name: str, node_id: str
) -> dict[str, Any]:
    """Make a new node's entry, as in a node file. A shape's map is merged into its array's."""
    entry: dict[str, Any] = {"name": name, "id": node_id}
    entry |= {field: getattr(shape, field) for field in SET_BY_SHAPE}
    for fields in (array.node, shape.node, {"meta": _origin(array, shape, placement_group)}):
        for key, value in thaw(fields).items():
            known = entry.get(key := key.lower())
            if isinstance(known, dict) and isinstance(value, dict):
                value = known | value
            entry[key] = value
    return entry


def entry_of(config: CapacityConfig, node: ManagedNode) -> dict[str, Any]:
    """Make the entry of a managed node."""
    array = config.array(node.array)
    assert array is not None, "an array cannot be deleted while it has nodes"
    shape = next(each for each in array.shapes if each.name == node.shape)
    return node_entry(array, shape, node.placement_group, node.name, node.id)


def _origin(array: NodeArray, shape: Shape, placement_group: str) -> dict[str, str]:
    facts = {
        "array": array.name,
        "shape": shape.name,
        "family": shape.family,
        "cores": str(shape.cores),
        "region": array.region,
        "spot": str(array.spot).lower(),
        # Two arrays may each have a group of one name, and a topology must tell them apart.
        "placement_group": placement_group and f"{array.name}/{placement_group}",
    }
    return {META + key: value for key, value in facts.items() if value}
