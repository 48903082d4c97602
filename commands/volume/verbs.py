"""`steppe volume`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import attrs
import click

from ... import control
from ...control.api_json import volume_json, volume_stub
from ...control.values import Volume, VolumeStatus
from ...structs import CSIVolume, HostVolume
from ...structs.nomad.api_allocs import Json
from ..common import inputs, lookup, options, store, terminal, words
from ..common.outcome import Done
from ..common.terminal import Output
from . import views


@click.group("volume")
def command() -> None:
    """A volume is storage that jobs claim: through a CSI plugin, or on one host."""


@command.command()
@inputs.files
@click.option("--namespace", metavar="NAME", help="For volumes that name no other.")
@options.detach
def register(files: Sequence[str], namespace: str | None, detach: bool) -> None:
    """Add CSI or host volumes from files, or update those that are known."""
    from ...jobspec import load_volumes

    listed = inputs.load_all(files, load_volumes)
    volumes = [inputs.moved_to(namespace, each) for group in listed for each in group]
    for label, times in Counter(map(_identity, volumes)).items():
        if times > 1:
            terminal.warn(f"{label} is given {times} times; the last one stands")

    def act(cluster: control.Cluster) -> Iterator[Done]:
        located = [_located(cluster, each) for each in volumes]
        writes = [partial(cluster.register_volume, volume) for volume, _ in located]
        for stored, (_, where) in zip(store.together(writes), located, strict=True):
            yield Done(f"{_label(stored)} registered{where}")

    store.change(act, detach=detach)


def _located(cluster: control.Reader, volume: Volume) -> tuple[Any, str]:
    """Give a volume with its node's whole ID, and the words that say where it is."""
    lookup.check_namespace(cluster, volume)
    if isinstance(volume, CSIVolume):
        return volume, ""
    node = cluster.lookup_node(volume.node_id)
    return attrs.evolve(volume, node_id=node.id), f" on {node.name}"


@command.command()
@click.argument("volume", required=False)
@click.option("--type", "kind", type=click.Choice(["csi", "host"]), help="Only this type.")
@options.namespace
@options.output
@store.reading
def status(
    cluster: control.Reader, volume: str | None, kind: str | None, namespace: str, out: Output
) -> None:
    """List the volumes and CSI plugins, or show one volume with its claims."""
    if volume is not None:
        found = cluster.lookup_volume(volume, namespace=namespace, type=kind)
        out.show(cluster.volume_status(found, holders=True), _typed(volume_json), views.show_detail)
        return
    known = cluster.volumes(namespace=lookup.scope(cluster, namespace), type=kind)
    statuses = [*map(cluster.volume_status, known)]
    nothing = lookup.nothing(cluster, "volumes", namespace)
    out.show_list(statuses, _typed(volume_stub), views.show_table, nothing)
    if not out.as_json and kind != "host":
        views.show_plugins(list(cluster.csi_plugins().values()))


def _typed(to_json: Callable[[VolumeStatus], Json]) -> Callable[[VolumeStatus], Json]:
    """Add `Type`, as the API has a list for each type, and here there is one for both."""
    return lambda status: to_json(status) | {"Type": views.type_of(status)}


@command.command()
@click.argument("volume")
@click.option("--force", is_flag=True, help="Ignore the claims of allocations that were stopped.")
@options.namespace
@store.changing
def deregister(
    cluster: control.Cluster, volume: str, force: bool, namespace: str
) -> Iterator[Done]:
    """Forget a volume that nothing claims. Its data is not touched."""
    found = cluster.lookup_volume(volume, namespace=namespace, whole=True)
    cluster.deregister_volume(found.id, namespace=found.namespace, force=force)
    yield Done(f"{_label(found)} deregistered")


def _identity(volume: CSIVolume | HostVolume) -> str:
    if isinstance(volume, CSIVolume):
        return _label(volume)
    return f'Host volume "{volume.name}" of node "{volume.node_id}"'


def _label(volume: CSIVolume | HostVolume) -> str:
    if isinstance(volume, CSIVolume):
        return f"CSI volume {words.scoped(volume.namespace, volume.id)}"
    return f"Host volume {words.scoped(volume.namespace, volume.name)} ({words.short(volume.id)})"
