"""Reading nodes, and the volumes on them."""

from collections.abc import Collection

import numpy as np

from ...state.columns.fleet import ALLOCS, CHARGED
from ...state.reads import Reads
from ...structs import HostVolume, Node
from ...structs.limits import WHOLE_DEVICE
from ...structs.node import DeviceGroup, DeviceInstance
from ...structs.nomad.api_nodes import card_use
from ...structs.resources import HOLDERS, UNUSED, Footprint, Usage, free_on
from ...structs.volume import CSIPlugin
from ..values import CardAmounts, CardUsage, NodeAmounts, NodeLoad, NodeUsage, Volume, VolumeStatus


class NodeReads(Reads):
    """The reads of nodes and volumes that go beyond a store's own."""

    def find_node(self, node: str) -> Node | None:
        """Return a node, or None if there is none. A name that several have raises NotFound."""
        with self._snapshot() as snapshot:
            if by_id := snapshot.find_nodes("id", [node]):
                return by_id[0]
            return snapshot.node(node) if snapshot.find_nodes("name", [node]) else None

    def usage_by_node(self, node_ids: Collection[str]) -> dict[str, Usage]:
        """Return what is booked and what is releasing on each of these nodes."""
        with self._snapshot() as snapshot:
            return dict.fromkeys(node_ids, UNUSED) | snapshot.usage_of(node_ids)

    def node_loads(self, node_ids: Collection[str] | None = None) -> list[NodeLoad]:
        """Give the sums of what is booked on every node, or on those of these that exist."""
        with self._snapshot() as snapshot:
            booked, fleet = snapshot.table.booked, snapshot.table.fleet
        among = fleet.everywhere if node_ids is None else fleet.mask(node_ids)
        cards, rows = fleet.cards, np.flatnonzero(among)
        amounts = booked.amounts[CHARGED], fleet.chargeable, booked.amounts[ALLOCS]
        sums = np.vstack([*amounts, cards.by_node(~cards.healthy)]).T[rows].tolist()
        millicores = tuple(booked.cards.millicores.tolist())
        edges = [*cards.first.tolist(), len(millicores)]
        return [
            NodeLoad._make((fleet.nodes[row], *own, millicores[edges[row] : edges[row + 1]]))
            for row, own in zip(rows.tolist(), sums, strict=True)
        ]

    def node_usage(self, node: str) -> NodeUsage:
        """Return a node's capacity, and what is booked and free of it and of each of its cards."""
        with self._snapshot() as snapshot:
            found = snapshot.node(node)
            usage = snapshot.usage_of([found.id])[found.id]
        return NodeUsage(
            node_id=found.id,
            capacity=NodeAmounts(*found.usable),
            booked=NodeAmounts(*usage.booked[:3]),
            releasing=NodeAmounts(*usage.releasing[:3]),
            free=NodeAmounts(*[max(0, each) for each in free_on(found, usage.held)[:3]]),
            cards=tuple(_card_usage(g, card, usage) for g in found.devices for card in g.instances),
        )

    def volumes(self, *, namespace: str = "default", type: str | None = None) -> list[Volume]:
        """List the CSI volumes and then the host volumes, or those of one type: `csi` or `host`."""
        with self._snapshot() as snapshot:
            return [
                *(snapshot.csi_volumes(namespace=namespace) if type != "host" else ()),
                *(snapshot.host_volumes(namespace=namespace) if type != "csi" else ()),
            ]

    def volume_status(self, volume: Volume, *, holders: bool = False) -> VolumeStatus:
        """Return a stored volume's claims, its plugin or node and, if asked, its holders."""
        with self._snapshot() as snapshot:
            claims, plugin, node = snapshot.volume_claims(volume), CSIPlugin(id=""), None
            if isinstance(volume, HostVolume):
                node = snapshot.fleet.get(volume.node_id)
            else:
                unknown = CSIPlugin(id=volume.plugin_id)
                plugin = snapshot.csi_plugins().get(volume.plugin_id, unknown)
            rows = snapshot.rows_by_id([each.alloc_id for each in claims if holders])
        held = [row.full for row in rows.values()]
        return VolumeStatus(volume=volume, claims=claims, holders=held, plugin=plugin, node=node)


def _card_usage(group: DeviceGroup, card: DeviceInstance, usage: Usage) -> CardUsage:
    def amounts(held: Footprint) -> tuple[int, int, int]:
        use = card_use(held, group.key, card.id, group)
        is_whole = use.millicores and not held.amount((HOLDERS, group.key, card.id))
        return use.millicores, use.memory, group.tiles if is_whole else len(use.tiles)

    capacity, outside = (WHOLE_DEVICE, group.memory, group.tiles), group.used_memory.get(card.id, 0)
    booked, releasing = amounts(usage.booked), amounts(usage.releasing)
    parts = zip(capacity, booked, releasing, (0, outside, 0), strict=True)
    return CardUsage(
        id=card.id,
        device=group.key,
        healthy=card.healthy,
        capacity=CardAmounts(*capacity),
        booked=CardAmounts(*booked),
        releasing=CardAmounts(*releasing),
        used_memory=outside,
        free=CardAmounts(*[max(0, has - sum(taken)) * card.healthy for has, *taken in parts]),
    )
