"""What a scheduler is: a function from a snapshot, a time and some IDs to a plan."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

import attrs

from ..state.shelf import Shelf
from ..state.snapshot import Snapshot
from ..structs import Evaluation, Job, JobType, Plan
from .rules import Check, Scorer

if TYPE_CHECKING:
    from .judgement import Judgement

NewId = Callable[[], str]


@attrs.frozen(kw_only=True)
class Context:
    snapshot: Snapshot
    evaluation: Evaluation
    job: Job | None
    """None once it has been purged."""
    now: datetime
    new_id: NewId
    checks: Sequence[Check] = ()
    scorers: Sequence[Scorer] = ()
    """An embedder's own, which the stack applies after the built-in ones."""
    witness: Callable[["Judgement"], None] | None = None
    """Shown the verdicts on each group that leaves something unplaced, for its explanation."""
    shelf: Shelf = attrs.Factory(Shelf)
    """Where the built-in schedulers keep what they have read of queues."""
    foreign: Collection[JobType] = ()
    """The types of job that have an embedder's scheduler."""


class Scheduler(Protocol):
    attempts: int
    """How many plans in a row the applier may turn down before the evaluation fails."""

    def schedule(self, context: Context) -> Plan:
        """Propose a plan. It must not write, read a clock or draw random numbers."""
        ...
