"""What `${attr.kernel.name}` and the like mean on a node."""

from collections.abc import Callable

from ...state.columns.fleet import Column, Fleet, Mask, per_row
from ...structs import Node
from ...structs.syntax.operators import EQUAL, holds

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


@per_row
def target_column(fleet: Fleet, target: str) -> Column[str | None]:
    """Resolve one side of a rule on every node."""
    return Column.of(map(reader(target), fleet.nodes))


def matches(fleet: Fleet, left: str, operator: str, right: str) -> Mask:
    """Find the nodes on which a rule holds. One that names a value needs only to look it up."""
    if operator in EQUAL and not is_target(right):
        return target_column(fleet, left).marking(right)
    return _judged(fleet, left, operator, right)


@per_row
def _judged(fleet: Fleet, left: str, operator: str, right: str) -> Mask:
    if not is_target(right):
        return target_column(fleet, left).where(lambda value: holds(value, operator, right))
    first, second = reader(left), reader(right)
    pairs = Column.of((first(node), second(node)) for node in fleet.nodes)
    return pairs.where(lambda pair: holds(pair[0], operator, pair[1]))
