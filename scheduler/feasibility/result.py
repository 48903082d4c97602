"""All of the stack's verdicts on one allocation, and the metrics that follow."""

from collections.abc import Collection, Mapping

from ...state.columns.fleet import Mask
from ...structs import PlacementMetrics
from ...structs.alloc import metrics_from
from ...structs.frozen import EMPTY, FrozenDict
from ..interface import Verdict, passing
from .room import judge_room, large_enough
from .sieve import Sieve
from .stack import Stack


class FilterResult:
    """The nodes sorted by what keeps one allocation from them, if anything does.

    It describes the plan at the moment when it was made, so use it before placing anything.
    """

    def __init__(self, stack: Stack, number: int = 0, *, among: Mask | None = None) -> None:
        self.stack, self.number, self.among = stack, number, stack.builder.fleet.everywhere
        self._tried, self._allowed = stack.screening.candidates, stack.sieve
        if among is not None:
            self.among, self._tried = among, Sieve.of(stack.candidates & among)
            self._allowed = self._tried.through(stack.fixed)
        allowed, left, _ = self._allowed
        self._varying = stack.varying(number) if stack.varies else ()
        self.feasible = passing(allowed, self._varying)
        """The nodes that pass every check, with or without room."""
        self.room = judge_room(stack.ask, stack.builder.table, allowed)
        self._roomy = Sieve(allowed, left).through(self.room.verdicts)
        self.roomy = self._roomy.rows
        """Those that the fixed checks allow, and that have room."""

    @property
    def filters(self) -> list[Verdict]:
        """The verdicts of all the checks."""
        return [*self.stack.fixed, *self._varying]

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
        return not (self.stack.may_preempt or self._roomy.left)

    def large_enough(self) -> Mask:
        """The nodes that would have room, were they empty."""
        return large_enough(self.stack.ask, self.stack.builder.fleet, self._allowed.rows)

    def metrics(self, failures: int = 0) -> PlacementMetrics:
        """Count the nodes that each rule refused, as Nomad reports them."""
        stack, tried, roomy = self.stack, self._tried, self._roomy
        feasible = self._allowed.through(self._varying)
        if feasible is not self._allowed:
            roomy = Sieve(feasible.rows, feasible.left).through(self.room.verdicts)
        return metrics_from(
            {
                "node_pool": stack.ask.job.node_pool,
                "nodes_in_pool": stack.screening.candidates.left,
                "nodes_available": stack.screening.by_datacenter,
                "nodes_evaluated": tried.left,
                "nodes_filtered": tried.left - feasible.left,
                "class_filtered": self._by_class(tried, feasible),
                "constraint_filtered": feasible.refused,
                "nodes_exhausted": feasible.left - roomy.left,
                "class_exhausted": self._by_class(feasible, roomy),
                "dimension_exhausted": roomy.refused,
                "resources_exhausted": self._asked(roomy.refused, failures) if failures else EMPTY,
                "coalesced_failures": max(0, failures - 1),
            }
        )

    def _by_class(self, before: Sieve, after: Sieve) -> Mapping[str, int]:
        """Count the nodes that were lost between two sieves, of each class that has a name."""
        if before.left == after.left:
            return EMPTY
        classes = self.stack.builder.fleet.field("node_class")
        counts = classes.tally(before.rows ^ after.rows) if any(classes.values) else {}
        counts.pop("", None)
        return FrozenDict(counts)

    def _asked(self, dimensions: Collection[str], failures: int) -> Mapping[str, Mapping[str, int]]:
        short, asked = [name for name in ("cpu", "memory") if name in dimensions], {}
        for task in self.stack.ask.group.tasks if short else ():
            asked[task.name] = FrozenDict({n: getattr(task.resources, n) * failures for n in short})
        return FrozenDict(asked)
