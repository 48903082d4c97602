"""`steppe volume`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import attrs
import click

from ...structs import CSIVolume, HostVolume
from ..common import inputs, lookup, options, store, terminal, words
from ..common.outcome import Done
from . import views as volume_views
from .views import VolumeView

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot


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

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        for volume in volumes:
            lookup.check_namespace(snapshot, volume)
            if isinstance(volume, HostVolume):
                node = lookup.node(snapshot, volume.node_id)
                stored = cluster.register_volume(attrs.evolve(volume, node_id=node.id))
                yield Done(f"{_label(stored)} registered on {node.name}")
            else:
                yield Done(f"{_label(cluster.register_volume(volume))} registered")

    store.change(act, detach=detach)


@command.command()
@click.argument("volume", required=False)
@click.option("--type", "kind", type=click.Choice(["csi", "host"]), help="Only this type.")
@options.namespace
@options.show_all
@options.as_json
def status(
    volume: str | None, kind: str | None, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List the volumes and CSI plugins, or show one volume with its claims."""
    limit = terminal.limit(show_all)
    with store.reading() as snapshot:
        if volume is None:
            _list(snapshot, kind, lookup.scope(snapshot, namespace), limit, as_json)
            return
        view = VolumeView.of(snapshot, lookup.volume(snapshot, volume, namespace, kind))
        if as_json:
            terminal.show_json(view.record(snapshot))
        else:
            volume_views.show_detail(snapshot, view, limit)


def _list(
    snapshot: Snapshot, kind: str | None, namespace: str, limit: int | None, as_json: bool
) -> None:
    views = [VolumeView.of(snapshot, each) for each in lookup.volumes(snapshot, namespace, kind)]
    if as_json:
        terminal.show_json([each.stub() for each in views])
        return
    if views:
        volume_views.show_table(views, limit)
    else:
        terminal.say(lookup.nothing(snapshot, "volumes", namespace))
    if kind != "host" and (plugins := snapshot.csi_plugins()):
        volume_views.show_plugins(list(plugins.values()))


@command.command()
@click.argument("volume")
@click.option("--force", is_flag=True, help="Ignore the claims of allocations that were stopped.")
@options.namespace
@options.detach
def deregister(volume: str, force: bool, namespace: str, detach: bool) -> None:
    """Forget a volume that nothing claims. Its data is not touched."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.volume(snapshot, volume, namespace, whole=True)
        cluster.deregister_volume(found.id, namespace=found.namespace, force=force)
        yield Done(f"{_label(found)} deregistered")

    store.change(act, detach=detach)


def _identity(volume: CSIVolume | HostVolume) -> str:
    if isinstance(volume, CSIVolume):
        return _label(volume)
    return f'Host volume "{volume.name}" of node "{volume.node_id}"'


def _label(volume: CSIVolume | HostVolume) -> str:
    if isinstance(volume, CSIVolume):
        return f"CSI volume {words.scoped(volume.namespace, volume.id)}"
    return f"Host volume {words.scoped(volume.namespace, volume.name)} ({words.short(volume.id)})"
