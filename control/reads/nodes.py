"""Reading nodes, and the volumes on them."""

from collections.abc import Collection

from ...state.reads import Reads
from ...structs import HostVolume, Node
from ...structs.resources import UNUSED, Usage
from ...structs.volume import CSIPlugin
from ..values import Volume, VolumeStatus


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
