"""A query for testing a check or a scorer by itself, with no store."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import attrs

from ..scheduler import Query, Verdict
from ..scheduler.feasibility.query import require_node, verdict_on
from ..state.columns.fleet import Column
from ..structs import Allocation, Job, Node, NotFound, TaskGroup
from ..structs.validation.job import prepare_job
from ..structs.validation.typecheck import require_type

T = TypeVar("T", bound=Hashable)


@attrs.frozen
class _GivenQuery:
    job: Job
    group: TaskGroup
    nodes: Sequence[Node]
    _held: Sequence[Allocation]

    def allocations(self, node: Node) -> Sequence[Allocation]:
        node_id = require_node(node).id
        return [each for each in self._held if each.node_id == node_id]

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        return verdict_on(Column.of(map(read, self.nodes)), rule, wanted, test)


def query(
    job: Job,
    nodes: Iterable[Node],
    allocations: Iterable[Allocation] = (),
    *,
    group: str | None = None,
) -> Query:
    """Make what a hook is asked about a job's first group, or the named one, on these nodes.

    Each node holds those of the `allocations` that have its ID and have not ended.
    """
    job, nodes, allocations = prepare_job(job), tuple(nodes), tuple(allocations)
    require_type(nodes, Sequence[Node], "the list of nodes")
    require_type(allocations, Sequence[Allocation], "the list of allocations")
    if (asked := job.groups[0] if group is None else job.group(group)) is None:
        raise NotFound(
            f'job "{job.id}" has no group "{group}"', "group", group or "", job.namespace
        )
    ids = {each.id for each in nodes}
    if stray := next((each for each in allocations if each.node_id not in ids), None):
        raise ValueError(f'allocation "{stray.name}" is on none of the nodes')
    return _GivenQuery(job, asked, nodes, [each for each in allocations if not each.ended])
