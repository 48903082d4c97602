"""Writing registered volumes."""

from typing import TypeVar

import attrs
import sqlalchemy as sa

from ...structs import CSIVolume, HostVolume
from ...structs.codec.packing import pack
from ...structs.ids import Ids
from ..db import schema as s
from ..db.link import matching
from ..transaction import Transaction
from .waiting import EVERYWHERE, note_openings

V = TypeVar("V", CSIVolume, HostVolume)


def save_volume(tx: Transaction, volume: V) -> V:
    volume = attrs.evolve(
        volume, create_index=volume.create_index or tx.index, modify_index=tx.index
    )
    if not volume.id:
        volume = attrs.evolve(volume, id=Ids("volume", volume.name, tx.index)())
    row = {"namespace": volume.namespace, "body": pack(volume)}
    if isinstance(volume, CSIVolume):
        tx.log("csi_volume", {(volume.namespace, volume.id): pack(volume)})
        tx.link.write(
            s.upsert(s.csi_volumes), [row | {"id": volume.id, "plugin_id": volume.plugin_id}]
        )
    else:
        tx.log("host_volume", {volume.id: pack(volume)})
        named = {"id": volume.id, "name": volume.name, "node_id": volume.node_id}
        tx.link.write(s.upsert(s.host_volumes), [row | named])
    note_openings(tx, [EVERYWHERE], node_changed=True)
    return volume


def delete_volume(tx: Transaction, volume: CSIVolume | HostVolume) -> None:
    if isinstance(volume, CSIVolume):
        table = s.csi_volumes
        tx.log("csi_volume", {(volume.namespace, volume.id): pack(volume)}, deleted=True)
    else:
        table = s.host_volumes
        tx.log("host_volume", {volume.id: pack(volume)}, deleted=True)
        sticky = sa.delete(s.sticky_claims).where(matching(s.sticky_claims, "source", "node_id"))
        tx.link.run(sticky, source=volume.name, node_id=volume.node_id)
    tx.link.run(
        sa.delete(table).where(matching(table, "namespace", "id")),
        namespace=volume.namespace,
        id=volume.id,
    )
    note_openings(tx, [EVERYWHERE], node_changed=True)
