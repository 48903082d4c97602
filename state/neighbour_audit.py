"""The audit of `exclusive_by` and `apart`, worked out afresh from the allocations."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product

from ..structs import Fault
from ..structs.neighbours import Neighbour, neighbour_of
from ..structs.syntax.targets import reader
from .columns.fleet import Fleet
from .snapshot import Snapshot
from .tables.rows import AllocRow

_Kinds = Sequence[tuple[Neighbour, list[AllocRow]]]


def neighbour_faults(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    """Find the allocations that may run side by side, though a rule of one forbids it."""
    own = [neighbour_of(row.job, row.group) for row in holders]
    if not any(each.binds for each in own):
        return
    fleet = snapshot.fleet
    for kinds in _by_place(holders, own, (row.node_id for row in holders)):
        for (first, rows), (second, others) in product([k for k in kinds if k[0].binds], kinds):
            if first.excludes(second) or first.shuns(second):
                rule = "exclusive_by" if first.excludes(second) else "apart"
                yield from _faults(product(rows, others), "node", rule)
    for within in sorted({rule.within for each in own for rule in each.apart} - {""}):
        domains = [(node := fleet.get(row.node_id)) and reader(within)(node) for row in holders]
        for kinds in _by_place(holders, own, domains):
            pairs = (pair for pair in _shunning(kinds, within) if _is_as_placed(fleet, *pair))
            yield from _faults(pairs, within, "apart")


def _by_place(
    holders: Sequence[AllocRow], own: Sequence[Neighbour], places: Iterable[Hashable]
) -> list[_Kinds]:
    """Sort the allocations by a node or domain, and then by what the rules see of them."""
    found = defaultdict[Hashable, dict[int, tuple[Neighbour, list[AllocRow]]]](dict)
    for row, neighbour, place in zip(holders, own, places, strict=True):
        if place is not None:
            found[place].setdefault(id(neighbour), (neighbour, []))[1].append(row)
    return [[*each.values()] for each in found.values()]


def _shunning(kinds: _Kinds, within: str) -> Iterator[tuple[AllocRow, AllocRow]]:
    rules = {rule for own, _ in kinds for rule in own.apart if rule.within == within}
    named = {rule: [kind for kind in kinds if rule.names(kind[0])] for rule in rules}
    for own, rows in kinds:
        for other, others in (kind for rule in own.apart for kind in named.get(rule, ())):
            yield from product(rows, others) if other.job != own.job else ()


def _is_as_placed(fleet: Fleet, *pair: AllocRow) -> bool:
    """Whether they are on two nodes, neither of which may have joined the other's domain since."""
    first, second = (fleet.nodes[fleet.rows[row.node_id]] for row in pair)
    changed = max(first.modify_index, second.modify_index)
    return first is not second and changed <= max(row.create_index for row in pair)


def _faults(pairs: Iterable[tuple[AllocRow, AllocRow]], place: str, rule: str) -> Iterator[Fault]:
    for row, other in pairs:
        if not (_waits(row, other) or _waits(other, row)):
            label = f"allocation {row.name} in {row.job.namespace}"
            yield Fault(label, f"shares its {place} with {other.name}, against its {rule}")


def _waits(row: AllocRow, other: AllocRow) -> bool:
    return other.terminal and other.id in row.full.waits_for
