"""The forms of a scheduler, a check and a scorer. An embedder's have them too."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol, TypeVar

import attrs
from numpy.typing import ArrayLike

from ..state.caches import Caches
from ..state.columns.fleet import Floats, Mask
from ..structs import Allocation, Evaluation, Job, Node, Plan, TaskGroup
from ..structs.job import JobType
from .order import Order
from .state import State


class Verdict(NamedTuple):
    """A rule's answer for every node at once, with what its explanation needs."""

    rule: str
    """As the metrics name it. Explanations do too, unless `explain.py` has a title for it."""
    fits: Mask
    """For each node, whether it passes."""
    wanted: str
    """What the rule asks for, in words."""
    found: Callable[[int], str]
    """What the node in some row has."""
    lasting: bool = True
    """Whether the refusal would stand however long the job waited for room."""
    shortfall: Floats | None = None
    """The part of the ask, from 0 to 1, that each node is short of."""
    rule_at: Callable[[int], str] | None = None
    """For a rule whose name in the metrics differs from node to node."""

    def name(self, row: int) -> str:
        return self.rule_at(row) if self.rule_at else self.rule


def passing(rows: Mask, verdicts: Iterable[Verdict]) -> Mask:
    """Narrow some nodes down to those that pass every verdict."""
    for verdict in verdicts:
        rows = rows & verdict.fits
    return rows


def listed(names: Iterable[str]) -> str:
    """Join names with commas, or say `none`."""
    return ", ".join(names) or "none"


def having(plural: str, names: Iterable[str]) -> str:
    """Word what a node has: `drivers docker, exec`, or `no drivers`."""
    return f"{plural} {joined}" if (joined := ", ".join(names)) else f"no {plural}"


T = TypeVar("T", bound=Hashable)


class Query(Protocol):
    """What a check or a scorer is asked: how does each node suit this group of this job?"""

    @property
    def job(self) -> Job:
        """The job that is being placed."""
        ...

    @property
    def group(self) -> TaskGroup:
        """The group of which an allocation is being placed."""
        ...

    @property
    def nodes(self) -> Sequence[Node]:
        """Every node of the cluster, in the order of the answers."""
        ...

    def allocations(self, node: Node) -> Sequence[Allocation]:
        """List what a node holds: the live and the stopping, those of this cycle's plans included.

        What the job's own plan stops is left out. A hook that calls this is asked again after
        each change.
        """
        ...

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        """Read one property of each node, and test each distinct value of it once."""
        ...


class Score(NamedTuple):
    """One term of every node's score, from -1 to 1. The final score is their weighted mean."""

    name: str
    """The term's name in an allocation's `scores`."""
    values: ArrayLike
    """One for each node, in the order of the query's `nodes`."""
    on_node: Callable[[Any], float] | None = None
    """For a built-in term that changes as a node fills: its value for one `Candidate`."""
    skips_zero: bool = False
    """Whether the term is left out of the mean where it is 0."""
    weight: float = 1
    """How much it counts in the mean. Each built-in term has a weight of 1."""


class Check(Protocol):
    """A rule that nodes must meet, as a function of a query."""

    def __call__(self, query: Query, /) -> Iterable[Verdict]:
        """Yield a verdict for each rule that applies. It may depend only on the query."""
        ...


class Scorer(Protocol):
    """A preference between nodes, as a function of a query."""

    def __call__(self, query: Query, /) -> Iterable[Score]:
        """Yield a score for each preference that applies. It may depend only on the query."""
        ...


NewId = Callable[[], str]


@attrs.frozen(kw_only=True)
class Context:
    """All that a scheduler is given for one evaluation."""

    snapshot: State
    """The cluster as the scheduler is to see it."""
    evaluation: Evaluation
    """The one to answer."""
    job: Job | None
    """None once it has been purged."""
    now: datetime
    """The time to plan for. A scheduler reads no clock."""
    new_id: NewId
    """Makes an ID for each allocation or evaluation that the plan adds."""
    checks: Sequence[Check] = ()
    scorers: Sequence[Scorer] = ()
    """An embedder's own, which the stack applies after the built-in ones."""
    order: Order | None = None
    """An embedder's, for the jobs that wait in one queue at one priority."""
    witness: Callable[[Any], None] | None = None
    """Shown the `FilterResult` of each group that leaves something unplaced, to explain it."""
    on_reading: Callable[[], object] = bool
    """Called when one of the `checks` has read a node's allocations."""
    caches: Caches = attrs.Factory(Caches)
    """Where the built-in schedulers keep what they have read of queues."""
    foreign: Collection[JobType] = ()
    """The types of job that have an embedder's scheduler."""


class Scheduler(Protocol):
    """Turns an evaluation into a plan."""

    attempts: int
    """How many plans in a row the applier may turn down before the evaluation fails."""

    def schedule(self, context: Context) -> Plan:
        """Propose a plan. It must not write, read a clock or draw random numbers."""
        ...
