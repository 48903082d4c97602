"""The question that checks and scorers answer, and the vetting of an embedder's answers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import attrs

from ...state.columns.fleet import Column, Fleet
from ...state.tables.rows import AllocRow
from ...structs import Job, Node, TaskGroup, VolumeRequest
from ..interface import Score, Verdict
from ..plan.builder import PlanBuilder
from ..resources.ask import Ask

T = TypeVar("T", bound=Hashable)
Answer = TypeVar("Answer", Verdict, Score)


@attrs.define(eq=False)
class GroupQuery:
    """A `Query`, with the more that built-in checks and scorers know of one allocation."""

    builder: PlanBuilder
    ask: Ask
    number: int = 0
    """The index in the allocation's name."""
    previous: AllocRow | None = None
    """The allocation that it replaces."""

    @property
    def job(self) -> Job:
        return self.ask.job

    @property
    def group(self) -> TaskGroup:
        return self.ask.group

    @property
    def fleet(self) -> Fleet:
        return self.builder.fleet

    @property
    def nodes(self) -> Sequence[Node]:
        return self.builder.fleet.nodes

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        """Read one property of each node, and test each distinct value of it once."""
        column = Column.of(map(read, self.nodes))
        return Verdict(rule, column.where(test), wanted, lambda row: str(column.at(row)))

    def volumes(self, kind: str) -> list[tuple[VolumeRequest, str]]:
        """List the requests for `host` or `csi` volumes, each with its source for this index."""
        requests = self.ask.group.volumes.values()
        return [(each, each.source_for(self.number)) for each in requests if each.type == kind]


def vetted(given: Iterable[Answer], kind: type[Answer]) -> list[Answer]:
    """List a hook's answers. Their names are stored, so anything but text could spoil a row."""
    answers = list(given) if isinstance(given, Iterable) else None
    if answers is None or not all(isinstance(a, kind) and isinstance(a[0], str) for a in answers):
        raise TypeError(f"a hook must yield {kind.__name__} values, each with a string for a name")
    return answers
