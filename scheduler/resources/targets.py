"""A property of nodes, such as `${attr.kernel.name}`, on every node at once."""

from ...state.columns.fleet import Column, Fleet, Mask, per_row
from ...structs.syntax.operators import EQUAL, holds
from ...structs.syntax.targets import is_target, reader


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
