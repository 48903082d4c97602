"""Checks and scorers. The built-in ones and an embedder's have the same form."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from numpy.typing import ArrayLike

from ..structs import Job, Node, TaskGroup
from .verdict import Verdict

T = TypeVar("T", bound=Hashable)


class Query(Protocol):
    """What a check or a scorer is asked: how does each node suit this group of this job?"""

    @property
    def job(self) -> Job: ...

    @property
    def group(self) -> TaskGroup: ...

    @property
    def nodes(self) -> Sequence[Node]:
        """Every node of the cluster, in the order of the answers."""
        ...

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        """Read one property of each node, and test each distinct value of it once."""
        ...


class Score(NamedTuple):
    """One term of every node's score, from -1 to 1. The final score is the mean of the terms."""

    name: str
    values: ArrayLike


class Check(Protocol):
    def __call__(self, query: Query, /) -> Iterable[Verdict]:
        """A verdict for each rule that applies. It may depend only on the query."""
        ...


class Scorer(Protocol):
    def __call__(self, query: Query, /) -> Iterable[Score]:
        """A score for each preference that applies. It may depend only on the query."""
        ...
