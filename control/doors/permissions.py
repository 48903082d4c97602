"""What each of the catalog's permissions asks of a call's arguments.

An argument is known by its name. A call that has none to check is refused.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables import tokens
from ...state.tables.queries import Within
from ...state.transaction import Transaction
from ...structs import Job, Node, PermissionDenied, Report
from ...structs.access import Actor, ActorRole
from ...structs.agents import AGENT_ID, with_marks_kept
from ...structs.errors import brief
from ...structs.node import derived_id
from ...structs.validation.node import validate_nodes
from ...structs.validation.typecheck import require_type
from ..registration.ownership import require_owner
from .operation import May

Arguments = dict[str, Any]
"""A call's, by name and with their defaults."""
_FOR_USERS, _FOR_AGENTS = May.USERS | May.MEMBERS | May.OWNER, May.AGENTS | May.NODE_AGENT


@attrs.define
class CallCheck:
    """One call by a user or an agent. Its checks may narrow the arguments, and bind the actor."""

    name: str
    may: May
    actor: Actor
    arguments: Arguments
    view: Snapshot
    engine: Engine

    @property
    def is_about_a_node(self) -> bool:
        """Whether it asks what a node holds, which includes the outlines of others' work."""
        return any(self.arguments.get(name) is not None for name in ("node_id", "id_or_name"))

    def check(self) -> None:
        """Raise PermissionDenied unless the operation's permission allows it."""
        may, is_agent = self.may, self.actor.role is ActorRole.AGENT
        if not may & (_FOR_AGENTS if is_agent else _FOR_USERS):
            raise self._refusal()
        if is_agent:
            is_new = May.NEW_AGENT in may and not self.actor.node_id
            if not (May.AGENTS in may or is_new):
                self._apply(_OF_NODE)
        elif May.USERS not in may:
            self._apply(_IN_NAMESPACE)
            if May.OWNER in may:
                self._apply(_OWNED)

    def _apply(self, checks: Mapping[str, Callable[["CallCheck", Any], None]]) -> None:
        given = [
            (check, value)
            for name, value in self.arguments.items()
            if (check := checks.get(name) or checks.get(f"{self.name}.{name}"))
            and value is not None
        ]
        if not given:
            raise self._refusal()
        for check, value in given:
            check(self, value)

    def _refusal(self) -> PermissionDenied:
        whose = "an agent's" if self.actor.role is ActorRole.AGENT else "a user's"
        needed = "an operator's"
        if self.actor.role is ActorRole.USER and self.may & _FOR_AGENTS:
            needed = "an agent's or an operator's"
        elif self.actor.role is ActorRole.AGENT and self.may & _FOR_USERS:
            needed = "a user's or an operator's"
        return PermissionDenied(f"{whose} token does not allow `{self.name}`; that takes {needed}")


def _narrowed(call: CallCheck, namespace: str) -> str:
    if namespace != "*":
        call.actor.require_namespace(namespace)
    elif not call.is_about_a_node:
        return Within(call.actor.namespaces)
    return namespace


def _namespace(call: CallCheck, namespace: str) -> None:
    call.arguments["namespace"] = _narrowed(call, namespace)


def _paging(call: CallCheck, paging: Any) -> None:
    namespace = _narrowed(call, paging.namespace)
    call.arguments["paging"] = attrs.evolve(paging, namespace=namespace)


def _in_namespace(call: CallCheck, value: Any) -> None:
    call.actor.require_namespace(value.namespace)


def _all_in_namespace(call: CallCheck, jobs: Iterable[Any]) -> None:
    for each in jobs:
        _in_namespace(call, each if isinstance(each, Job) else each.job)


_IN_NAMESPACE: Mapping[str, Callable[[CallCheck, Any], None]] = {
    "namespace": _namespace,
    "namespace.name": lambda at, name: at.actor.require_namespace(name),
    "paging": _paging,
    "job": _in_namespace,
    "jobs": _all_in_namespace,
    "volume": _in_namespace,
    "alloc_id": lambda at, key: _in_namespace(at, at.view.allocation(key)),
    "eval_id": lambda at, key: _in_namespace(at, at.view.evaluation(key)),
    "deployment_id": lambda at, key: _in_namespace(at, at.view.deployment(key)),
}


def _owns(call: CallCheck, key: tuple[str, str]) -> None:
    require_owner(call.actor, call.view.job(key[1], namespace=key[0]))


def _owns_allocation(call: CallCheck, alloc_id: str) -> None:
    version = call.view.allocation(alloc_id).job
    for job in filter(None, (version, call.view.find_job(version.key))):
        require_owner(call.actor, job)


_OWNED: Mapping[str, Callable[[CallCheck, Any], None]] = {
    "job_id": lambda at, job_id: _owns(at, (at.arguments["namespace"], job_id)),
    "alloc_id": _owns_allocation,
    "deployment_id": lambda at, key: _owns(at, at.view.deployment(key).job_key),
}


def _require_nodes(call: CallCheck, node_ids: Collection[str]) -> None:
    if not (own := call.actor.node_id):
        raise PermissionDenied("this agent's token has yet to register its node")
    if any(each != own for each in node_ids):
        raise PermissionDenied(f"this agent's token is only for the node {own}")


def _own_node(call: CallCheck, node: str) -> None:
    named = [] if node == call.actor.node_id else call.view.find_nodes("name", [node])
    is_an_id = not named or call.view.find_nodes("id", [node])
    _require_nodes(call, [node] if is_an_id else [each.id for each in named])


def _on_own_node(call: CallCheck, alloc_ids: Collection[str]) -> None:
    _require_nodes(call, {row.node_id for row in call.view.rows_by_id(alloc_ids).values()})


def _own_reports(call: CallCheck, reports: Sequence[Report]) -> None:
    require_type(reports, Sequence[Report], "the report")
    _on_own_node(call, [each.alloc_id for each in reports])


def _registers_own_node(call: CallCheck, nodes: Sequence[Node]) -> None:
    """Let an agent register its node. The first that it names becomes that."""
    validate_nodes(nodes := [*nodes])
    if len(nodes) != 1:
        raise PermissionDenied("an agent's token registers exactly one node")
    view, (node,) = call.view, nodes
    namesakes = [each.id for each in view.find_nodes("name", [node.name])]
    is_by_name = node.id == derived_id(node.name) and not view.find_nodes("id", [node.id])
    meant = namesakes[0] if namesakes and is_by_name else node.id
    if any(each != meant for each in namesakes):
        raise PermissionDenied(f'another node has the name "{brief(node.name)}"')
    if not call.actor.node_id:
        _bind(call, meant, node.name)
    _require_nodes(call, [meant])
    call.arguments["nodes"] = [with_marks_kept(_stored_node(view, meant), node)]


def _stored_node(view: Snapshot, node_id: str) -> Node | None:
    return next(iter(view.find_nodes("id", [node_id])), None)


def _bind(call: CallCheck, node_id: str, name: str) -> None:
    with call.engine.operation("token") as tx:
        if holder := _holder(tx, node_id):
            raise PermissionDenied(f'node "{brief(name)}" belongs to {holder}')
        if row := tokens.find_token(tx, call.actor.token_id):
            call.actor = tokens.bind_token(tx, row, node_id).actor


def _holder(tx: Transaction, node_id: str) -> str:
    """Say which agent holds a node, if any does."""
    if token_id := tokens.last_bound_to(tx, node_id):
        row = tokens.find_token(tx, token_id)
        is_held = row and not row.token.has_expired(tx.now)
        return f"the agent with the token {token_id}, until that is revoked" if is_held else ""
    node = _stored_node(tx, node_id)
    is_held = node and AGENT_ID in node.attributes and node.status != "down"
    return "an agent with an operator's token, until it is down or purged" if is_held else ""


_OF_NODE: Mapping[str, Callable[[CallCheck, Any], None]] = {
    "node": _own_node,
    "node_id": _own_node,
    "id_or_name": _own_node,
    "node_ids": _require_nodes,
    "nodes": _registers_own_node,
    "alloc_id": lambda at, key: _on_own_node(at, [key]),
    "updates": _own_reports,
    "reports": _own_reports,
}
