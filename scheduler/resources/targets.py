"""What `${attr.kernel.name}` and the like mean on a node."""

from collections.abc import Callable

from ...state.columns.fleet import Column, Fleet, Mask
from ...structs import Affinity, Constraint, Node
from ...structs.syntax.operators import holds

_FIELDS = {
    "${node.unique.id}": "id",
    "${node.unique.name}": "name",
    "${node.datacenter}": "datacenter",
    "${node.class}": "node_class",
    "${node.pool}": "pool",
}


def is_target(text: str) -> bool:
    return text.startswith("${")


def reader(text: str) -> Callable[[Node], str | None]:
    """A function that resolves one side of a rule. None means that the node lacks it."""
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


def target_column(fleet: Fleet, target: str) -> Column[str | None]:
    return fleet.column(("target", target), reader(target))


def matches(fleet: Fleet, rule: Constraint | Affinity) -> Mask:
    """The nodes on which a rule holds, judged once for each distinct value."""
    left, sign, right = rule.attribute, rule.operator, rule.value

    def judge() -> Mask:
        if not is_target(right):
            return target_column(fleet, left).where(lambda value: holds(value, sign, right))
        first, second = reader(left), reader(right)
        pairs = Column.of((first(node), second(node)) for node in fleet.nodes)
        return pairs.where(lambda pair: holds(pair[0], sign, pair[1]))

    return fleet.remember(("rule", left, sign, right), judge)
