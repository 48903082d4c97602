"""The question that checks and scorers answer, and the vetting of an embedder's answers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import attrs

from ...state.columns.fleet import Column, Fleet
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Node, TaskGroup, VolumeRequest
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
    has_read_allocations: bool = False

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

    def allocations(self, node: Node) -> Sequence[Allocation]:
        """List what a node holds, as the cycle and the plan now stand."""
        self.has_read_allocations = True
        there = self.builder.residents.after().on(require_node(node).id)
        return [each.allocation for each in there.values()]

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        """Read one property of each node, and test each distinct value of it once."""
        return verdict_on(Column.of(map(read, self.nodes)), rule, wanted, test)

    def volumes(self, kind: str) -> list[tuple[VolumeRequest, str]]:
        """List the requests for `host` or `csi` volumes, each with its source for this index."""
        requests = self.ask.group.volumes.values()
        return [(each, each.source_for(self.number)) for each in requests if each.type == kind]


def verdict_on(column: Column[T], rule: str, wanted: str, test: Callable[[T], bool]) -> Verdict:
    """Test each distinct value of some property of the nodes."""
    return Verdict(rule, column.where(test), wanted, lambda row: str(column.at(row)))


def require_node(node: Node) -> Node:
    """Refuse an ID or a name, for which no allocation would be found."""
    if not isinstance(node, Node):
        raise TypeError(f"allocations() takes one of the query's nodes, got {node!r}")
    return node


class Hooks(Generic[Answer]):
    """What an embedder's checks, or scorers, say of one group."""

    def __init__(
        self, query: GroupQuery, hooks: Iterable[Any], vet: Callable[[Any], list[Answer]]
    ) -> None:
        self._query, self._vet, self._asked_at = query, vet, query.builder.residents.changes
        self.fixed: list[Answer] = []
        self.readers: list[Callable[[GroupQuery], Any]] = []
        """The hooks that read allocations. `varying` has their answers."""
        self._varying: list[Answer] = []
        for hook in hooks:
            query.has_read_allocations = False
            answers = vet(hook(query))
            self.readers += [hook] * query.has_read_allocations
            (self._varying if query.has_read_allocations else self.fixed).extend(answers)

    def varying(self) -> list[Answer]:
        """Return the answers of the `readers`, which are asked again if the plan has moved on."""
        if self.readers and (now := self._query.builder.residents.changes) != self._asked_at:
            answers = (self._vet(hook(self._query)) for hook in self.readers)
            self._varying, self._asked_at = [each for own in answers for each in own], now
        return self._varying


def vetted(given: Iterable[Answer], kind: type[Answer]) -> list[Answer]:
    """List a hook's answers. Their names are stored, so anything but text could spoil a row."""
    answers = list(given) if isinstance(given, Iterable) else None
    if answers is None or not all(isinstance(a, kind) and isinstance(a[0], str) for a in answers):
        raise TypeError(f"a hook must yield {kind.__name__} values, each with a string for a name")
    return answers
