"""What passes between the cluster and its agents: a node's work, and its tasks' output."""

from collections.abc import Mapping, Sequence

import attrs

from .access import Actor
from .alloc import Allocation
from .errors import PermissionDenied
from .frozen import EMPTY
from .maintenance.cards import unmarked
from .node import DeviceInstance, Node

AGENT_ID = "unique.agent.id"
"""The attribute of a node that names its agent's folder."""
CHUNK_BYTES = 512 * 1024
LOG_TIMEOUT = 10
"""Seconds for which a reader of output waits for the agent, unless it says otherwise."""
_BY_AGENT = "agent: "
"""It starts the reason for each fault of a card that an agent has found, and so may take back."""


@attrs.frozen(kw_only=True)
class LogRequest:
    """A reader's wish for some of a task's output. See `Cluster.read_log`."""

    alloc_id: str
    task: str
    stderr: bool = False
    offset: int = 0
    from_end: bool = False
    tail: int | None = None
    follow: bool = False


@attrs.frozen
class LogChunk:
    """A piece of a task's output."""

    data: bytes
    """At most 512 KiB of it."""
    offset: int
    """Where the next piece starts."""
    ended: bool
    """Whether the task is over, and this is the last of its output."""


@attrs.frozen
class LogAnswer:
    """An agent's answer to a request: a chunk, or None if it does not have the output."""

    request: LogRequest
    chunk: LogChunk | None


@attrs.frozen(kw_only=True)
class Assignment:
    """An allocation, as its agent needs to know it."""

    alloc: Allocation
    revision: str
    """It changes with all that concerns the agent, and not with the agent's own reports."""
    waits: bool = False
    """Whether some allocation in its `waits_for` has yet to end."""
    volumes: Mapping[str, str] = EMPTY
    """The paths of its host volumes, by the names that its tasks know them by."""


@attrs.frozen(kw_only=True)
class NodeWork:
    """How a node's work differs from what its agent knows."""

    changed: Sequence[Assignment] = ()
    """The allocations that hold room, and are new or have another revision."""
    gone: Sequence[str] = ()
    """The IDs of those that hold room no more."""
    node: Node | None = None
    """The node, if it has changed."""
    log_requests: Sequence[LogRequest] = ()
    """What readers are waiting for."""
    log_serial: int = 0
    """The serial number of the latest request that it has been given."""


def with_marks_kept(stored: Node | None, found: Node) -> Node:
    """Give a node as an agent may register it: a card that an operator calls faulty stays so."""
    stored, found = stored and unmarked(stored), unmarked(found)
    disabled = {
        (group.key, card.id): card.reason
        for group in (stored.devices if stored else ())
        for card in group.instances
        if not (card.healthy or card.reason.startswith(_BY_AGENT))
    }

    def marked(key: str, card: DeviceInstance) -> DeviceInstance:
        if (key, card.id) in disabled:
            return attrs.evolve(card, healthy=False, reason=disabled[key, card.id])
        own = _BY_AGENT + card.reason.removeprefix(_BY_AGENT)
        return card if card.healthy else attrs.evolve(card, reason=own)

    devices = [
        attrs.evolve(each, instances=[marked(each.key, card) for card in each.instances])
        for each in found.devices
    ]
    return attrs.evolve(found, devices=devices)


def require_token(actor: Actor) -> None:
    """Raise PermissionDenied if an agent has got in without being asked who it is."""
    if actor.is_anonymous:
        raise PermissionDenied(
            "an agent works only for a server that asks for a token, "
            "as anyone who reached this one could run commands on its node"
        )
