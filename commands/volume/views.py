"""Volumes, with their plugins and claims, as text."""

from collections.abc import Sequence

from ...control.values import VolumeStatus
from ...structs.volume import Claim, CSIPlugin, CSIVolume, HostVolume
from ..common import terminal, words


def type_of(status: VolumeStatus) -> str:
    """Say whether it is a `csi` or a `host` volume."""
    return "csi" if isinstance(status.volume, CSIVolume) else "host"


def _state(status: VolumeStatus) -> str:
    if isinstance(status.volume, HostVolume):
        return status.volume.state
    return "schedulable" if status.plugin.schedulable else "unschedulable"


def _node_name(status: VolumeStatus) -> str:
    return status.node.name if status.node else getattr(status.volume, "node_id", "")


def show_table(statuses: Sequence[VolumeStatus], limit: int | None) -> None:
    """Print a row for each volume."""
    columns: terminal.Columns[VolumeStatus] = {
        "ID": lambda each: each.volume.id if each.plugin.id else words.short(each.volume.id),
        "Name": lambda each: each.volume.name,
        "Namespace": lambda each: each.volume.namespace,
        "Type": type_of,
        "Plugin": lambda each: each.plugin.id,
        "Node": _node_name,
        "State": _state,
        "Readers": lambda each: sum(not claim.write for claim in each.claims),
        "Writers": lambda each: sum(claim.write for claim in each.claims),
    }
    terminal.table(statuses, columns, limit, more="narrow with --type, or show all with --all")


def show_plugins(plugins: Sequence[CSIPlugin]) -> None:
    """Print a row for each CSI plugin."""
    columns: terminal.Columns[CSIPlugin] = {
        "ID": lambda plugin: plugin.id,
        "Healthy nodes": lambda plugin: f"{plugin.nodes_healthy}/{plugin.nodes_expected}",
        "Healthy controllers": lambda p: p.controllers_healthy if p.controller_required else None,
        "Schedulable": lambda plugin: plugin.schedulable,
    }
    terminal.table(plugins, columns, title="CSI plugins")


def show_detail(status: VolumeStatus, limit: int | None) -> None:
    """Print one volume, with its claims."""
    volume, holders = status.volume, {each.id: each for each in status.holders}
    modes = (f"{each.access_mode} ({each.attachment_mode})" for each in volume.capabilities)
    facts = {"ID": volume.id, "Name": volume.name, "Namespace": volume.namespace}
    facts |= {"Type": type_of(status), "State": _state(status), "Capabilities": ", ".join(modes)}
    if isinstance(volume, HostVolume):
        terminal.pairs(facts | {"Node": _node_name(status), "Path": volume.path})
    else:
        topologies = "; ".join(map(words.settings, volume.topologies))
        terminal.pairs(facts | {"External ID": volume.external_id, "Topologies": topologies})
        show_plugins([status.plugin])
    if not status.claims:
        terminal.say("\nNo allocation claims it.")
    columns: terminal.Columns[Claim] = {
        "Allocation": lambda claim: words.short(claim.alloc_id),
        "Name": lambda claim: holders[claim.alloc_id].name,
        "Node": lambda claim: holders[claim.alloc_id].node_name,
        "Access": lambda claim: "write" if claim.write else "read",
        "Mode": lambda claim: claim.access_mode,
        "State": lambda claim: "releasing" if claim.releasing else "held",
    }
    terminal.table(status.claims, columns, limit, title="Claims")
