"""Writing namespaces, node pools and the scheduler's configuration."""

import attrs
import sqlalchemy as sa

from ..structs import Namespace, NodePool
from ..structs.packing import pack
from . import schema as s
from .link import matching
from .snapshot import SETTING_KINDS, S
from .transaction import Transaction
from .waiting import EVERYWHERE, note_openings

_SAVE = s.upsert(s.settings)


def save_setting(tx: Transaction, value: S) -> S:
    kind, name = SETTING_KINDS[type(value)], getattr(value, "name", "")
    current = tx.find_setting(type(value), name)
    created = (current and current.create_index) or tx.index
    value = attrs.evolve(value, create_index=created, modify_index=tx.index)
    tx.log(kind, {name: pack(value)})
    tx.memo.pop((type(value), name), None)
    tx.link.write(_SAVE, [{"kind": kind, "name": name, "body": pack(value)}])
    if kind == "scheduler_config":
        note_openings(tx, [EVERYWHERE], node_changed=True)
    return value


def delete_setting(tx: Transaction, value: Namespace | NodePool) -> None:
    kind = SETTING_KINDS[type(value)]
    tx.log(kind, {value.name: pack(value)}, deleted=True)
    tx.memo.pop((type(value), value.name), None)
    tx.link.run(
        sa.delete(s.settings).where(matching(s.settings, "kind", "name")),
        kind=kind,
        name=value.name,
    )
