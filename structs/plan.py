"""A plan: what a scheduler proposes in answer to one evaluation."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import attrs

from .alloc import Allocation
from .deployment import Deployment
from .evaluation import Evaluation
from .fields import field
from .frozen import EMPTY, sparse
from .job import Job
from .waiting import Waiting

ByNode = Mapping[str, Sequence[Allocation]]


@attrs.frozen(kw_only=True)
class GroupChanges:
    """How many of a group's allocations a plan wants to treat in each way."""

    place: int = 0
    stop: int = 0
    migrate: int = 0
    ignore: int = 0
    in_place: int = field(0, json="InPlaceUpdate")
    destructive: int = field(0, json="DestructiveUpdate")
    canary: int = 0
    preemptions: int = 0


@attrs.frozen(kw_only=True, slots=False)
class Plan:
    """A scheduler's answer to one evaluation. The three `node_` mappings are keyed by node ID."""

    evaluation: Evaluation
    """The evaluation as it is to be stored once the whole plan commits."""
    job: Job | None = None
    """The version of the job that it was made for."""
    snapshot_index: int = 0
    node_allocation: ByNode = EMPTY
    """New allocations, and updates to stored ones."""
    node_update: ByNode = EMPTY
    """Allocations to stop."""
    node_preemptions: ByNode = EMPTY
    """Other jobs' allocations to evict."""
    deployment: Deployment | None = None
    """The deployment that it starts, resizes or completes. The applier keeps the counts."""
    follow_ups: Sequence[Evaluation] = ()
    evicting_on: Collection[str] = frozenset()
    """The nodes on which it may use releasing room."""
    victims_wait: Mapping[str, Waiting] = EMPTY
    """By queue, why its victims are likely to wait. A right guess spares each a second write."""
    all_at_once: bool = False
    annotations: Mapping[str, GroupChanges] | None = None
    """By group, what it changes, if the evaluation asked for that."""

    @property
    def placed(self) -> list[Allocation]:
        """The new allocations, and the stored ones that it updates."""
        return list(chain.from_iterable(self.node_allocation.values()))

    @property
    def stopped(self) -> list[Allocation]:
        """The allocations that it stops."""
        return list(chain.from_iterable(self.node_update.values()))

    @property
    def preempted(self) -> list[Allocation]:
        """Other jobs' allocations that it evicts."""
        return list(chain.from_iterable(self.node_preemptions.values()))

    @property
    def node_ids(self) -> Collection[str]:
        """Of all the nodes that it touches."""
        return dict.fromkeys([*self.node_update, *self.node_preemptions, *self.node_allocation])

    @property
    def empty(self) -> bool:
        """Whether it leaves every allocation as it is."""
        return not (self.node_allocation or self.node_update or self.node_preemptions)


plan_from = sparse(Plan)
