"""The operations that serve agents, and the reading of a task's output through them."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from ...state.snapshot import Snapshot
from ...state.tables.rows import RESIZED, AllocRow
from ...state.view import NODE_ALLOCATIONS
from ...structs import Allocation, Conflict, Node, NotFound, TimedOut
from ...structs.access import current_actor
from ...structs.agents import (
    AGENT_ID,
    LOG_TIMEOUT,
    Assignment,
    LogAnswer,
    LogChunk,
    LogRequest,
    NodeWork,
    require_token,
)
from ...structs.alloc import ENDED, ClientStatus
from ...structs.errors import brief
from ...structs.faults import Faults
from ...structs.frozen import EMPTY
from ...structs.node import NodeStatus
from ...structs.validation.typecheck import require_type
from ..log_relay import answers_on, requests_for
from ..reads.waiting import wait_until
from ..watchers import node_events
from .core import CoreOperations


class AgentOperations(CoreOperations):
    """Handing a node's work to its agent, and fetching output from there."""

    def check_in(
        self, node: str, known: Mapping[str, str] = EMPTY, node_index: int = 0
    ) -> NodeWork:
        """Take an agent's heartbeat, and say how its work differs from what it knows.

        `known` is the revision of each allocation that it has, by ID, and `node_index` the
        `modify_index` of the node as it last saw that.
        """
        _check_call(node, known)
        with self._engine.transaction() as tx:
            with self._writing("node-status") as (_, new_id):
                self._listener.hear(tx, [found := tx.node(node)])
                found = node_events.set_status(tx, found, NodeStatus.READY, new_id)
            return _differences(tx, found, known, node_index)[0]

    def node_work(
        self,
        node: str,
        known: Mapping[str, str] = EMPTY,
        node_index: int = 0,
        log_serial: int = 0,
        *,
        timeout: float | None = None,
    ) -> NodeWork:
        """Wait until a node's work differs from what its agent knows, or its output is wanted.

        An allocation that the agent has itself reported as ended is no reason to return. Only the
        requests for output count that came after the `log_serial` of an earlier result.
        """
        _check_call(node, known)

        def look() -> NodeWork:
            with self._snapshot() as snapshot:
                found = snapshot.fleet.get(node) or snapshot.node(node)
                work, awaited = _differences(snapshot, found, known, node_index)
                is_news = work.changed or work.node or _any_given_up(snapshot, work.gone)
            if (asked := self._relay.requests_after(found.id, log_serial)) or is_news:
                serial = max(asked.values(), default=log_serial)
                return attrs.evolve(work, log_requests=[*asked], log_serial=serial)
            topics = [(NODE_ALLOCATIONS, each) for each in (found.id, *awaited)]
            raise TimedOut(
                f'node "{found.name}" has no new work', [*topics, requests_for(found.id)]
            )

        return wait_until(self._engine, look, timeout)

    def answer_logs(self, node: str, answers: Sequence[LogAnswer]) -> None:
        """Take an agent's answers to the `log_requests` of its work."""
        require_type(answers, Sequence[LogAnswer], "the answers")
        self._relay.answer(self.node(node).id, answers)

    def read_log(
        self,
        alloc_id: str,
        task: str,
        *,
        stderr: bool = False,
        offset: int = 0,
        from_end: bool = False,
        tail: int | None = None,
        follow: bool = False,
        timeout: float | None = LOG_TIMEOUT,
    ) -> LogChunk:
        """Fetch a piece of a task's output from its agent, which must be working for this process.

        It starts `offset` bytes from the start, or `from_end`; or else with the last `tail` lines.
        With `follow`, it waits until there is some or the task has ended.
        """
        request = LogRequest(
            alloc_id=alloc_id,
            task=task,
            stderr=stderr,
            offset=offset,
            from_end=from_end,
            tail=tail,
            follow=follow,
        )
        _check_request(request)

        def look() -> LogChunk:
            with self._snapshot() as snapshot:
                alloc = snapshot.allocation(alloc_id)
                _require_reachable(alloc, task, node := snapshot.node(alloc.node_id))
            if (answer := self._relay.ask(node.id, request)) is None:
                silence = f'the agent of node "{node.name}" has sent no output; is it running?'
                raise TimedOut(silence, [answers_on(alloc.id)])
            return answer.chunk or _no_output(alloc, node)

        return wait_until(self._engine, look, timeout)


def _check_call(node: str, known: Mapping[str, str]) -> None:
    require_token(current_actor())
    require_type(node, str, "the node")
    require_type(known, Mapping[str, str], "the known work")


def _differences(
    snapshot: Snapshot, node: Node, known: Mapping[str, str], node_index: int
) -> tuple[NodeWork, set[str]]:
    """Compare a node's work with what is known. Also list the nodes whose work it waits for."""
    rows, changed, awaited = snapshot.holders([node.id]), [], set[str]()
    for row in rows:
        if known.get(row.id) == (revision := _revision(row)):
            continue
        earlier = snapshot.rows_by_id(row.full.waits_for).values()
        nodes = {each.node_id for each in earlier if each.client_status not in ENDED}
        awaited |= nodes
        if known.get(row.id) != (revision := revision + " waits" * bool(nodes)):
            paths = _volume_paths(snapshot, node, row.full)
            changed.append(
                Assignment(alloc=row.full, revision=revision, waits=bool(nodes), volumes=paths)
            )
    gone = [*known.keys() - {row.id for row in rows}]
    new_node = None if node.modify_index == node_index else node
    return NodeWork(changed=changed, gone=gone, node=new_node), awaited


def _revision(row: AllocRow) -> str:
    is_unusual = row.client_status is ClientStatus.UNKNOWN or row.flags & RESIZED
    index = row.modify_index if is_unusual else 0
    return f"{row.desired_status} {row.job.job_modify_index} {row.flags} {index}"


def _any_given_up(snapshot: Snapshot, ids: Iterable[str]) -> bool:
    rows = snapshot.rows_by_id(wanted := [*ids]).values()
    return len(rows) < len(wanted) or any(row.client_status is ClientStatus.LOST for row in rows)


def _volume_paths(snapshot: Snapshot, node: Node, alloc: Allocation) -> Mapping[str, str]:
    if not ((group := alloc.task_group) and group.volumes):
        return EMPTY
    registered = snapshot.host_volumes(namespace=alloc.namespace)
    paths = {name: each.path for name, each in node.host_volumes.items()}
    paths |= {each.name: each.path for each in registered if each.node_id == node.id}
    return {key: paths.get(ask.source_for(alloc.index), "") for key, ask in group.volumes.items()}


def _check_request(request: LogRequest) -> None:
    require_type(request, LogRequest, "the request for output")
    faults = Faults()
    faults.between("offset", request.offset, 0, 2**62)
    faults.between("tail", request.tail or 0, 0)
    faults.raise_any("the request for output")


def _require_reachable(alloc: Allocation, task: str, node: Node) -> None:
    if task not in alloc.resources.tasks:
        words = f'allocation "{alloc.name}" has no task "{brief(task)}"'
        raise NotFound(words, "task", task, alloc.namespace)
    if AGENT_ID not in node.attributes:
        raise Conflict(f'node "{node.name}" has no agent to ask for output', "node", node.id)
    if node.status in (NodeStatus.DOWN, NodeStatus.DISCONNECTED):
        words = f'node "{node.name}" is {node.status}, and the output is kept only there'
        raise Conflict(words, "node", node.id)


def _no_output(alloc: Allocation, node: Node) -> LogChunk:
    """Tell output that never was from output that has been deleted."""
    if any(each.started_at for each in alloc.task_states.values()):
        words = f'node "{node.name}" has deleted the output of allocation "{alloc.name}"'
        raise NotFound(words, "output", alloc.id, alloc.namespace)
    return LogChunk(b"", 0, alloc.ended)
