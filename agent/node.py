"""This machine as a node: what is discovered, what the node file says, and what an operator has."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ..devices import DiscoveryError, discover
from ..structs import Conflict, Node, limits, nodes_from_entries
from ..structs.agents import AGENT_ID, with_marks_kept
from ..structs.faults import Faults
from ..structs.maintenance.cards import registered_again, unmarked
from ..structs.node import DeviceGroup
from .folder import AgentFolder
from .orders import is_root, own_account
from .supervisor import disk

log = logging.getLogger("steppe.agent")
Entry = Mapping[str, Any]
_FEATURES = ["dispatch_payload", "stop_on_client_after", "volume_mount"]


class Machine:
    """Describes this machine. Only its cards and its disk are looked at more than once."""

    def __init__(
        self, folder: AgentFolder, given: Entry, scan: Callable[..., Entry], *, any_user: bool
    ) -> None:
        self._folder, self._given, self._scan = folder, given, scan
        found = discover(nvidia_smi="")
        own = {
            "address": found["attributes"].get("unique.network.ip-address", "127.0.0.1"),
            "disk": max(1, min(shutil.disk_usage(folder.path).total >> 20, limits.AMOUNT)),
            "drivers": ["raw_exec"],
            "features": [*_FEATURES, *(["task_user"] if is_root() else [])],
            "heartbeat_ttl": "30s",
            "users": [] if is_root() or any_user else [own_account()],
            "devices": [],
        }
        self._entry = {**found, **own, **given}
        nodes = nodes_from_entries([self._entry])
        _check(nodes)
        attributes = {**found["attributes"], **nodes[0].attributes, AGENT_ID: folder.id}
        self.node = attrs.evolve(nodes[0], attributes=attributes)
        """As it is without the cards that a scan finds."""
        self._trouble, self._is_full = "", False

    def describe(self, stored: Node | None) -> Node:
        """Scan the cards, and give the node as it should be registered."""
        groups, trouble = self._cards(stored and unmarked(stored))
        if trouble and trouble != self._trouble:
            log.warning("its cards take no new work until they can be listed: %s", trouble)
        self._trouble = trouble
        devices = [_all_unhealthy(each, trouble) for each in groups] if trouble else groups
        return with_marks_kept(
            stored, attrs.evolve(self.node, devices=devices, trouble=self.look())
        )

    def look(self) -> str:
        """Say what keeps it from taking work, if anything does."""
        was_full, self._is_full = self._is_full, disk.is_full(str(self._folder.allocs))
        if self._is_full and not was_full:
            log.warning("the node takes no work while the disk of %s is full", self._folder.path)
        return "its disk is full" if self._is_full else ""

    def _cards(self, stored: Node | None) -> tuple[Sequence[DeviceGroup], str]:
        """List the cards; or else the known ones, with the reason why there is no list."""
        if "devices" in self._given:
            return self.node.devices, ""
        try:
            found = self._scan()["devices"]
        except DiscoveryError as error:
            return stored.devices if stored else (), str(error)[:1000]
        return nodes_from_entries([self._entry | {"devices": found}])[0].devices, ""

    def has_claimed(self, stored: Node) -> bool:
        """Whether a node was last registered by this folder's agent."""
        return stored.attributes.get(AGENT_ID) == self._folder.id

    def require_unclaimed(self, stored: Node) -> None:
        """Refuse a node that the agent of another folder serves. Both would run all its work."""
        if AGENT_ID in stored.attributes and not self.has_claimed(stored):
            host = stored.attributes.get("unique.hostname", "another machine")
            raise Conflict(
                f'node "{stored.name}" is served by another agent, on {host}; give this one '
                "another name with --node, or start it once that node is down",
                "node",
                stored.id,
            )


def _check(nodes: Sequence[Node]) -> None:
    faults, node = Faults(), nodes[0]
    faults.refuse(len(nodes) > 1, "count", "must be 1, as an agent serves one node")
    faults.refuse(node.simulated, "simulated", "cannot be set for a node that has an agent")
    faults.refuse({*node.drivers} - {"raw_exec"}, "drivers", "an agent has only raw_exec")
    faults.raise_any("the node file")


def is_registered_as(stored: Node, wanted: Node) -> bool:
    """Whether registering a node would change nothing."""
    return stored == registered_again(stored, wanted)


def _all_unhealthy(group: DeviceGroup, reason: str) -> DeviceGroup:
    cards = [attrs.evolve(each, healthy=False, reason=reason) for each in group.instances]
    return attrs.evolve(group, instances=cards)
