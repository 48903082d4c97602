"""The search for nodes for a small unit whose members differ, where one by one fails.

Sums of resources say what each node could take, and so which counts of members the nodes from each
one on could still hold. Only a choice that leaves the rest possible is really booked.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import le
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import ALLOCS, DISK, Ints, Mask
from ...state.columns.table import NodeTable
from ..feasibility.counts import most_members, uncharged
from ..feasibility.distinct import is_one_to_a_node, property_codes
from ..feasibility.query import GroupQuery
from ..feasibility.stack import Stack
from ..interface import passing
from ..reconcile.changes import Slot
from .topology import NOWHERE, Scope
from .trial import Trial

MOST_COUNTS = 4096
"""A unit is small if its members can be partly placed in no more ways than this."""
_MOST_BOOKINGS = 2000

Counts = tuple[int, ...]
"""Members, by kind."""


class Step(NamedTuple):
    """A point in the search: a place in `Reach.rows`, and the members that are yet to be booked."""

    at: int
    left: Counts


class MemberKind(NamedTuple):
    """Members that are interchangeable, and the nodes that they may use."""

    stack: Stack
    slots: Sequence[Slot]
    nodes: Mask


def kinds_of(stack: Stack, slots: Sequence[Slot], within: Mask) -> list[MemberKind]:
    """Tell a group's members apart by the nodes that their volumes allow."""
    if not stack.ask.differs_by_index:
        return [MemberKind(stack, slots, within & _open_to(stack, slots[0]))]
    alike: defaultdict[bytes, list[Slot]] = defaultdict(list)
    for slot in slots:
        alike[(within & _open_to(stack, slot)).tobytes()].append(slot)
    return [MemberKind(stack, own, np.frombuffer(nodes, bool)) for nodes, own in alike.items()]


def _open_to(stack: Stack, slot: Slot) -> Mask:
    """The nodes that pass every filter, and are in the group's required domain."""
    nodes, scope = passing(stack.allowed, stack.varying(slot.number, evicting=True)), _scope(stack)
    if not scope.required:
        return nodes
    home = scope.anchored(nodes, stack.builder.counts(stack.ask.group.name, live=True))
    return nodes & (scope.tiers[-1].codes != NOWHERE) if home is None else home


def _scope(stack: Stack) -> Scope:
    return Scope.of(stack.builder.snapshot, stack.ask.group.topology)


def is_small(kinds: Sequence[MemberKind]) -> bool:
    """Say whether a unit is small enough for the search."""
    return math.prod(len(kind.slots) + 1 for kind in kinds) <= MOST_COUNTS


class Reach:
    """What the nodes could hold, by sums alone. It never rules out what would fit."""

    def __init__(self, kinds: Sequence[MemberKind], table: NodeTable) -> None:
        self.all = tuple(len(kind.slots) for kind in kinds)
        self._shape = tuple(count + 1 for count in self.all)
        self._counts = np.indices(self._shape).reshape(len(kinds), -1).T
        asks, self._free = _resources(kinds, table)
        self._needs = self._counts @ asks
        slots = self._free[: len(kinds)].sum(axis=0)
        self.rows: list[int] = np.argsort(-slots, kind="stable")[: np.count_nonzero(slots)].tolist()
        """The nodes that could take any member, roomiest first."""
        self._from = self._reaches()

    def __bool__(self) -> bool:
        return self.holds(0, self.all)

    def holds(self, start: int, counts: Counts) -> bool:
        """Whether the nodes from a place in `rows` on could take that many."""
        return bool(self._from[start][counts])

    def loads(self, at: int) -> list[Counts]:
        """What the node at a place in `rows` could take, the most members first."""
        fitting = self._counts[self._fitting(self.rows[at])][1:]
        return sorted(map(tuple, fitting.tolist()), key=sum, reverse=True)

    def _fitting(self, row: int) -> Mask:
        return np.logical_and.reduce(self._needs <= self._free[:, row], axis=1)

    def _reaches(self) -> list[Mask]:
        reach = np.zeros(self._shape, bool)
        reach.flat[0] = True
        reaches, useless = [reach], set[bytes]()
        for at in reversed(range(len(self.rows))):
            key = None if reach[self.all] else self._fitting(self.rows[at]).tobytes()
            if key and key not in useless:
                grown = _extended(reach, self.loads(at))
                useless = {*useless, key} if np.array_equal(grown, reach) else set()
                reach = grown
            reaches.append(reach)
        return reaches[::-1]


def _extended(reach: Mask, loads: Sequence[Counts]) -> Mask:
    """The counts that can be held with one node more."""
    grown = reach.copy()
    for load in loads:
        before = tuple(slice(size - n) for size, n in zip(reach.shape, load, strict=True))
        grown[tuple(slice(n, None) for n in load)] |= reach[before]
    return grown


def _resources(kinds: Sequence[MemberKind], table: NodeTable) -> tuple[Ints, Ints]:
    """What one member of each kind uses of each resource, and what each node has of it.

    The slots of each kind come first, then those of each group, and then the amounts.
    """
    fleet, stacks = table.fleet, {kind.stack: kind.stack.copies(table) for kind in kinds}
    places = fleet.capacity[ALLOCS] - table.held.amounts[ALLOCS]
    if is_one_to_a_node(kinds[0].stack.ask.job):
        places = np.minimum(places, 1)
    asks = [
        [
            *(other is kind for other in kinds),
            *(stack is kind.stack for stack in stacks),
            *(*kind.stack.charge, kind.stack.ask.disk, 1),
        ]
        for kind in kinds
    ]
    slots = [stacks[kind.stack] * kind.nodes for kind in kinds]
    free = [*slots, *stacks.values(), *uncharged(table), table.free[DISK], places]
    return np.array(asks, np.int64), np.maximum(free, 0)


Put = Callable[[Stack, Sequence[Slot], int], bool]
"""Books members on the node in some row, and says whether all of them fit."""


def arrange(kinds: Sequence[MemberKind], table: NodeTable, trial: Trial, put: Put) -> bool:
    """Book every member, or none. `table` has all the room that `put` could use or make."""
    for kind in kinds:
        if most_members(kind.stack.query, kind.stack.copies(table) * kind.nodes) < len(kind.slots):
            return False
    reach = Reach(kinds, table)
    return bool(reach) and _Search(kinds, reach, trial, put).run()


def _depth_first(start: Step, steps: Callable[[Step], Iterator[Step]]) -> bool:
    """Take steps until no member is left. A step is taken back when the next one is asked for."""
    path = [iter([start])]
    while path:
        if (step := next(path[-1], None)) is None:
            path.pop()
        elif any(step.left):
            path.append(steps(step))
        else:
            return True
    return False


class _Search:
    def __init__(self, kinds: Sequence[MemberKind], reach: Reach, trial: Trial, put: Put) -> None:
        self._kinds, self._reach, self._trial, self._put = kinds, reach, trial, put
        self._bookings = _MOST_BOOKINGS
        self._traits = [codes for kind in kinds for codes in _traits(kind.stack)]

    def run(self) -> bool:
        return _depth_first(Step(0, self._reach.all), self._next_nodes)

    def _next_nodes(self, step: Step) -> Iterator[Step]:
        """Book each load in turn that one of the nodes from the step's on could take."""
        tried: set[Hashable] = set()
        for at, load, rest in self._choices(*step):
            row, mark = self._reach.rows[at], self._trial.mark()
            # What failed after this load on one node would fail after it on any other like it.
            if (key := (load, *(codes[row] for codes in self._traits))) in tried:
                continue
            if _depth_first(Step(at, load), partial(self._next_members, rest, set())):
                yield Step(at + 1, rest)
                tried.add(key)
            self._trial.undo(mark)

    def _choices(self, start: int, left: Counts) -> Iterator[tuple[int, Counts, Counts]]:
        """Each next node with a load for it, and what would then be left for the later nodes."""
        reach = self._reach
        nexts = zip(self._kinds, left, strict=True)
        usable = [_open_to(kind.stack, kind.slots[-n]) for kind, n in nexts]
        for at in range(start, len(reach.rows)):
            if self._bookings <= 0 or not reach.holds(at, left):
                return
            most = [n * nodes[reach.rows[at]] for n, nodes in zip(left, usable, strict=True)]
            for load in reach.loads(at) if any(most) else ():
                rest = tuple(n - taken for n, taken in zip(left, load, strict=True))
                if all(map(le, load, most)) and reach.holds(at + 1, rest):
                    yield at, load, rest

    def _next_members(self, rest: Counts, seen: set[Hashable], step: Step) -> Iterator[Step]:
        """Book the next of one node's load. Their order matters only to which cards they get.

        `rest` is for later nodes, and `seen` has the ways in which the node has been filled.
        """
        row, due = self._reach.rows[step.at], [k for k, n in enumerate(step.left) if n]
        rivals = [k for k in due if self._kinds[k].stack.ask.devices]
        takes_turns = len(rivals) > 1 and due[0] in rivals
        for k in rivals if takes_turns else due[:1]:
            (stack, slots, _), mark = self._kinds[k], self._trial.mark()
            own = slots[-(rest[k] + step.left[k]) :][: 1 if takes_turns else step.left[k]]
            self._bookings -= len(own)
            if self._bookings >= 0 and self._put(stack, own, row):
                left = (*step.left[:k], step.left[k] - len(own), *step.left[k + 1 :])
                key = left, frozenset(stack.builder.usage[row].booked.items.items())
                if key not in seen:
                    seen.add(key)
                    yield Step(step.at, left)
            self._trial.undo(mark)


def _traits(stack: Stack) -> list[Ints]:
    """By node, all that makes a member's place matter to other nodes."""
    properties = [codes for codes, _ in property_codes(GroupQuery(stack.builder, stack.ask))]
    return [*properties, _scope(stack).tiers[-1].codes]
