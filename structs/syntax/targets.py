"""What `${attr.kernel.name}` and the like mean on a node."""

from collections.abc import Callable

from ..node import Node

_FIELDS = {
    "${node.unique.id}": "id",
    "${node.unique.name}": "name",
    "${node.datacenter}": "datacenter",
    "${node.class}": "node_class",
    "${node.pool}": "pool",
}


def is_target(text: str) -> bool:
    """Say whether one side of a rule names a property of nodes, and is no plain text."""
    return text.startswith("${")


def reader(text: str) -> Callable[[Node], str | None]:
    """Make a function that resolves one side of a rule. None means that the node lacks it."""
    if not is_target(text):
        return lambda _: text
    if field := _FIELDS.get(text):
        return lambda node: getattr(node, field)
    source, _, key = text[2:].removesuffix("}").partition(".")
    if source == "attr":
        return lambda node: node.attributes.get(key)
    if source == "meta":
        return lambda node: node.meta.get(key)
    return lambda _: None
