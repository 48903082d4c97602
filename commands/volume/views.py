"""Volumes, with their plugins and claims, as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...structs import Allocation, CSIPlugin, CSIVolume, HostVolume
from ...structs.codec.nomad import api_settings
from ...structs.codec.nomad.api_allocs import Json
from ...structs.volume import Claim
from ..common import terminal, words

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot


class VolumeView(NamedTuple):
    volume: CSIVolume | HostVolume
    claims: Sequence[Claim]
    plugin: CSIPlugin
    """Of a CSI volume."""
    node_name: str
    """Of a host volume."""

    @classmethod
    def of(cls, snapshot: Snapshot, volume: CSIVolume | HostVolume) -> VolumeView:
        claims = snapshot.volume_claims(volume)
        if isinstance(volume, CSIVolume):
            plugin = snapshot.csi_plugins().get(volume.plugin_id) or CSIPlugin(id=volume.plugin_id)
            return cls(volume, claims, plugin, "")
        nodes = snapshot.find_nodes("id", [volume.node_id])
        return cls(volume, claims, CSIPlugin(id=""), nodes[0].name if nodes else volume.node_id)

    @property
    def type(self) -> str:
        return "csi" if isinstance(self.volume, CSIVolume) else "host"

    @property
    def state(self) -> str:
        if isinstance(self.volume, HostVolume):
            return self.volume.state
        return "schedulable" if self.plugin.schedulable else "unschedulable"

    def stub(self) -> Json:
        """The API has a list for each type; `Type` tells them apart in one."""
        if isinstance(self.volume, HostVolume):
            return api_settings.host_volume_stub(self.volume) | {"Type": self.type}
        plain = api_settings.csi_volume_stub(self.volume, self.plugin, self.claims)
        return plain | {"Type": self.type}

    def record(self, snapshot: Snapshot) -> Json:
        holders = self.holders(snapshot).values()
        if isinstance(self.volume, HostVolume):
            return api_settings.host_volume_json(self.volume, holders) | {"Type": self.type}
        plain = api_settings.csi_volume_json(self.volume, self.plugin, self.claims, holders)
        return plain | {"Type": self.type}

    def holders(self, snapshot: Snapshot) -> dict[str, Allocation]:
        rows = snapshot.rows_by_id([each.alloc_id for each in self.claims])
        return {alloc_id: row.full for alloc_id, row in rows.items()}


def show_table(views: Sequence[VolumeView], limit: int | None) -> None:
    mixed = any(each.volume.namespace != "default" for each in views)
    columns: terminal.Columns[VolumeView] = {
        "ID": lambda view: view.volume.id if view.type == "csi" else words.short(view.volume.id),
        "Name": lambda view: view.volume.name,
        "Namespace": lambda view: view.volume.namespace if mixed else "",
        "Type": lambda view: view.type,
        "Plugin": lambda view: view.plugin.id,
        "Node": lambda view: view.node_name,
        "State": lambda view: view.state,
        "Readers": lambda view: sum(not each.write for each in view.claims),
        "Writers": lambda view: sum(each.write for each in view.claims),
    }
    terminal.table(views, columns, limit=limit, more="narrow with --type, or show all with --all")


def show_plugins(plugins: Sequence[CSIPlugin]) -> None:
    columns: terminal.Columns[CSIPlugin] = {
        "ID": lambda plugin: plugin.id,
        "Healthy nodes": lambda plugin: f"{plugin.nodes_healthy}/{plugin.nodes_expected}",
        "Healthy controllers": lambda p: p.controllers_healthy if p.controller_required else None,
        "Schedulable": lambda plugin: plugin.schedulable,
    }
    terminal.heading("CSI plugins")
    terminal.table(plugins, columns)


def show_detail(snapshot: Snapshot, view: VolumeView, limit: int | None) -> None:
    volume = view.volume
    modes = (f"{each.access_mode} ({each.attachment_mode})" for each in volume.capabilities)
    facts = {"ID": volume.id, "Name": volume.name, "Namespace": volume.namespace}
    facts |= {"Type": view.type, "State": view.state, "Capabilities": ", ".join(modes)}
    if isinstance(volume, HostVolume):
        terminal.pairs(facts | {"Node": view.node_name, "Path": volume.path})
    else:
        topologies = "; ".join(map(words.settings, volume.topologies))
        terminal.pairs(facts | {"External ID": volume.external_id, "Topologies": topologies})
        show_plugins([view.plugin])
    if not view.claims:
        terminal.say("\nNo allocation claims it.")
        return
    holders = view.holders(snapshot)
    columns: terminal.Columns[Claim] = {
        "Allocation": lambda claim: words.short(claim.alloc_id),
        "Name": lambda claim: holders[claim.alloc_id].name,
        "Node": lambda claim: holders[claim.alloc_id].node_name,
        "Access": lambda claim: "write" if claim.write else "read",
        "Mode": lambda claim: claim.access_mode,
        "State": lambda claim: "releasing" if claim.releasing else "held",
    }
    terminal.heading("Claims")
    terminal.table(view.claims, columns, limit=limit, more="--all shows them")
