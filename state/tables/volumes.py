"""Registered volumes, their plugins, and the claims of allocations, sticky ones included."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import attrs
import sqlalchemy as sa

from ...structs import Allocation, CSIVolume, HostVolume
from ...structs.codec.packing import pack
from ...structs.ids import Ids
from ...structs.node import NodeStatus
from ...structs.volume import Claim, CSIPlugin, sticky_sources
from ...structs.waits import volume_changed
from ..columns.fleet import Fleet, per_fleet
from ..db import schema as s
from ..db.link import matching
from ..view import View, WritableView
from .alloc_reads import JobKey
from .jobs import find_job
from .queries import first, found, narrowed, text, values
from .waiting import note_capacity_events

V = TypeVar("V", CSIVolume, HostVolume)

_CSI_VOLUMES = sa.select(s.csi_volumes.c.body).order_by(*s.csi_volumes.primary_key)
_CSI_VOLUME = _CSI_VOLUMES.where(matching(s.csi_volumes, "namespace", "id"))
_HOST_VOLUMES = sa.select(s.host_volumes.c.body).order_by(s.host_volumes.c.seq)
SELECT_CLAIMS = sa.select(*s.claims.c[Claim._fields]).order_by(s.claims.c.create_index)
_CLAIMS = SELECT_CLAIMS.where(matching(s.claims, "type", "source"))
_PLUGIN_CLAIMS = SELECT_CLAIMS.where(
    s.claims.c.type == "csi",
    matching(s.csi_volumes, "plugin_id"),
    s.claims.c.source == s.csi_volumes.c.id,
    s.claims.c.namespace == s.csi_volumes.c.namespace,
)


def find_csi_volume(view: View, namespace: str, volume_id: str) -> CSIVolume | None:
    """Return the CSI volume with this ID, or None."""
    return first(view, _CSI_VOLUME, CSIVolume, namespace=namespace, id=volume_id)


def get_csi_volume(view: View, volume_id: str, *, namespace: str = "default") -> CSIVolume:
    """Return the CSI volume with this ID."""
    volume = find_csi_volume(view, text(namespace), text(volume_id))
    return found(volume, "volume", volume_id, namespace)


def list_csi_volumes(view: View, *, namespace: str = "default") -> list[CSIVolume]:
    """List CSI volumes by namespace and ID."""
    query, the = narrowed(_CSI_VOLUMES, s.csi_volumes, namespace)
    return values(view, query, CSIVolume, **the)


def list_host_volumes(
    view: View, *, namespace: str = "default", name: str | None = None
) -> list[HostVolume]:
    """List registered host volumes. Those that a node declares itself are fields of the node."""
    query, the = narrowed(_HOST_VOLUMES, s.host_volumes, namespace, name=name)
    return values(view, query, HostVolume, **the)


def csi_plugins(view: View) -> Mapping[str, CSIPlugin]:
    """Return the CSI plugins by ID. They follow from the nodes that offer them."""
    return dict(_plugins(view.fleet))


@per_fleet
def _plugins(fleet: Fleet) -> dict[str, CSIPlugin]:
    plugins: dict[str, CSIPlugin] = {}
    for node in fleet.having("csi_plugins"):
        for name, offered in node.csi_plugins.items():
            known = plugins.get(name) or CSIPlugin(id=name)
            healthy = offered.healthy and node.status is not NodeStatus.DOWN
            plugins[name] = CSIPlugin(
                id=name,
                nodes_expected=known.nodes_expected + 1,
                nodes_healthy=known.nodes_healthy + healthy,
                controller_required=known.controller_required or offered.requires_controller,
                controllers_healthy=known.controllers_healthy + (healthy and offered.controller),
            )
    return plugins


def list_claims(view: View, kind: str, source: str, namespace: str = "*") -> list[Claim]:
    """List the claims on a `csi` or `host` volume, the first one first."""
    claims = map(Claim._make, view.link.rows(_CLAIMS, type=kind, source=source))
    return [each for each in claims if namespace in ("*", each.namespace)]


def volume_claims(view: View, volume: CSIVolume | HostVolume) -> list[Claim]:
    """List the claims on one volume. A host volume shares its name with those on other nodes."""
    if isinstance(volume, CSIVolume):
        return list_claims(view, "csi", volume.id, volume.namespace)
    claims = list_claims(view, "host", volume.name, volume.namespace)
    return [each for each in claims if each.node_id == volume.node_id]


def plugin_claims(view: View, plugin_id: str) -> list[Claim]:
    """List the claims on all of a plugin's volumes."""
    return [*map(Claim._make, view.link.rows(_PLUGIN_CLAIMS, plugin_id=plugin_id))]


def save_volume(tx: WritableView, volume: V) -> V:
    """Store a volume, and return it with its ID and indexes."""
    volume_id = volume.id or Ids("volume", volume.name, tx.index)()
    created = volume.create_index or tx.index
    volume = attrs.evolve(volume, id=volume_id, create_index=created, modify_index=tx.index)
    table = _note_changed(tx, volume, deleted=False)
    row = {name: getattr(volume, name) for name in table.c.keys() if name not in ("seq", "body")}  # noqa: SIM118
    tx.link.write(s.upsert(table), [row | {"body": pack(volume)}])
    return volume


def delete_volume(tx: WritableView, volume: CSIVolume | HostVolume) -> None:
    """Delete a volume, and free the groups that stuck to it."""
    table = _note_changed(tx, volume, deleted=True)
    delete = sa.delete(table).where(matching(table, "namespace", "id"))
    tx.link.run(delete, namespace=volume.namespace, id=volume.id)
    if isinstance(volume, HostVolume):
        sticky = sa.delete(s.sticky_claims).where(matching(s.sticky_claims, "source", "node_id"))
        tx.link.run(sticky, source=volume.name, node_id=volume.node_id)


def _note_changed(tx: WritableView, volume: CSIVolume | HostVolume, *, deleted: bool) -> sa.Table:
    """Log the change and wake what waits. Return the volume's table."""
    is_csi = isinstance(volume, CSIVolume)
    key = (volume.namespace, volume.id) if is_csi else volume.id
    tx.log("csi_volume" if is_csi else "host_volume", {key: pack(volume)}, deleted=deleted)
    note_capacity_events(tx, keys=[volume_changed(volume.id if is_csi else volume.name)])
    return s.csi_volumes if is_csi else s.host_volumes


_ALL = sa.select(s.sticky_claims)
_OF_GROUP = sa.select(*s.sticky_claims.c["alloc_index", "node_id"]).where(
    matching(s.sticky_claims, "namespace", "job_id", "task_group", "source")
)
_SAVE = s.upsert(s.sticky_claims), tuple(s.sticky_claims.c.keys())


def claim_volumes(tx: WritableView, placed: Iterable[Allocation]) -> None:
    """Record the sticky volumes of new allocations, in place of any that their indexes had."""
    rows = [
        (*each.job.key, each.group, source, each.index, each.node_id)
        for each in placed
        for source in sticky_sources(each.job, each.group)
    ]
    tx.link.write_tuples(*_SAVE, rows)


def sticky_nodes(view: View, key: JobKey, group: str, source: str) -> dict[int, str]:
    """Return, by index, the node that has its volume. A volume that is gone binds nobody."""
    registered = {each.node_id for each in list_host_volumes(view, namespace=key[0], name=source)}
    of_group = {"namespace": key[0], "job_id": key[1], "task_group": group}
    return {
        index: node_id
        for index, node_id in view.link.rows(_OF_GROUP, source=source, **of_group)
        if (node := view.fleet.get(node_id))
        if source in node.host_volumes or node_id in registered
    }


def claims_in_force(view: View) -> Iterator[tuple[str, str]]:
    """Yield the node and the volume of each claim that its job's present version still makes."""
    for namespace, job_id, group, source, _, node_id in view.link.rows(_ALL):
        if (job := find_job(view, (namespace, job_id))) and source in sticky_sources(job, group):
            yield node_id, source
