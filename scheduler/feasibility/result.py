"""All of the stack's verdicts on one allocation, and the metrics that follow."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...state.columns.fleet import Mask
from ...state.columns.table import NodeTable
from ...structs import PlacementMetrics
from ...structs.frozen import EMPTY
from ..interface import Verdict, passing
from .room import judge_room
from .stack import Stack


class FilterResult:
    """The nodes sorted by what keeps one allocation from them, if anything does.

    It describes the plan at the moment when it was made, so use it before placing anything.
    """

    def __init__(self, stack: Stack, number: int = 0, *, among: Mask | None = None) -> None:
        self.stack = stack
        self.number = number
        self.among = stack.builder.fleet.everywhere if among is None else among
        self.tried = stack.candidates if among is None else stack.candidates & among
        self._allowed = stack.allowed if among is None else stack.allowed & among
        varying = stack.varying(number) if stack.varies else []
        self.filters = [*stack.fixed, *varying]
        self.room = judge_room(stack.ask, stack.builder.table, self._allowed)
        self.feasible = passing(self._allowed, varying)
        """The nodes that pass every check, with or without room."""
        self.roomy, self._dimensions = _sift(self._allowed, self.room.verdicts)
        """Those that the fixed checks allow, and that have room; and what the others lack."""
        if varying:
            self._dimensions = _sift(self.feasible, self.room.verdicts)[1]

    @property
    def exhausted(self) -> Mask:
        """The feasible nodes that have no room."""
        return self.feasible & ~self.roomy

    @property
    def is_held_up(self) -> bool:
        """Whether some node would do in time: it is full, or a claim or plugin is in the way."""
        lasting = passing(self.large_enough(), (each for each in self.filters if each.lasting))
        return bool((lasting & ~(self.feasible & self.roomy)).any())

    @property
    def hopeless(self) -> bool:
        """Whether no node has room, and none could be won by evicting."""
        return not (self.stack.may_preempt or np.count_nonzero(self.roomy))

    def large_enough(self) -> Mask:
        """The nodes that would have room, were they empty."""
        empty = judge_room(
            self.stack.ask, NodeTable.unused(self.stack.builder.fleet), self._allowed
        )
        return passing(self._allowed, empty.verdicts)

    def _by_class(self, rows: Mask) -> dict[str, int]:
        classes = self.stack.builder.fleet.field("node_class")
        return {name: n for name, n in classes.tally(rows).items() if name}

    def metrics(self, failures: int = 0) -> PlacementMetrics:
        """Count the nodes that each rule refused, as Nomad reports them."""
        stack, refused, dimensions = self.stack, self.tried & ~self.feasible, self._dimensions
        return PlacementMetrics(
            node_pool=stack.ask.job.node_pool,
            nodes_in_pool=_count(stack.candidates),
            nodes_available=stack.builder.fleet.field("datacenter").tally(stack.candidates),
            nodes_evaluated=_count(self.tried),
            nodes_filtered=(filtered := _count(refused)),
            class_filtered=self._by_class(refused) if filtered else EMPTY,
            constraint_filtered=_sift(self.tried, self.filters)[1] if filtered else EMPTY,
            nodes_exhausted=sum(dimensions.values()),
            class_exhausted=self._by_class(self.exhausted) if dimensions else EMPTY,
            dimension_exhausted=dimensions,
            resources_exhausted=self._asked(dimensions, failures) if failures else EMPTY,
            coalesced_failures=max(0, failures - 1),
        )

    def _asked(self, dimensions: Collection[str], failures: int) -> Mapping[str, Mapping[str, int]]:
        short = [name for name in ("cpu", "memory") if name in dimensions]
        return {
            task.name: {name: getattr(task.resources, name) * failures for name in short}
            for task in (self.stack.ask.group.tasks if short else ())
        }


def _count(rows: Mask) -> int:
    return int(np.count_nonzero(rows))


def _sift(rows: Mask, verdicts: Sequence[Verdict]) -> tuple[Mask, dict[str, int]]:
    """The rows that pass, and how many each rule is the first to refuse."""
    counts: dict[str, int] = {}
    left = _count(rows)
    for verdict in verdicts:
        if not left:
            break
        passed = rows & verdict.fits
        if refused := left - int(np.count_nonzero(passed)):
            named = {verdict.rule: refused}
            if verdict.rule_at:
                named = Counter(map(verdict.rule_at, np.flatnonzero(rows & ~passed).tolist()))
            for rule, count in named.items():
                counts[rule] = counts.get(rule, 0) + count
        rows, left = passed, left - refused
    return rows, counts
