"""Namespaces, pools, queues, topologies, reservations and the scheduler's configuration."""

from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from ...structs import Namespace, NodePool, NotFound, Queue, SchedulerConfig, Topology
from ...structs.codec.packing import pack, unpack
from ...structs.errors import brief
from ...structs.faults import suggest
from ...structs.queues import QueueTree, Reservation
from ...structs.settings import ALL_POOLS
from ...structs.waits import EVERYTHING, QUEUE_CHANGED, TOPOLOGY_CHANGED
from ..db.named_rows import read_named, write_named
from ..view import RowCache, View, WritableView
from .queries import text
from .waiting import note_capacity_events

_WAKES = {SchedulerConfig: EVERYTHING, Topology: TOPOLOGY_CHANGED, Queue: QUEUE_CHANGED}
S = TypeVar("S", Namespace, NodePool, SchedulerConfig, Queue, Topology, Reservation)

SETTING_KINDS: dict[type, str] = {
    Namespace: "namespace",
    NodePool: "node_pool",
    SchedulerConfig: "scheduler_config",
    Queue: "queue",
    Topology: "topology",
    Reservation: "reservation",
}
BUILT_IN: dict[type, dict[str, Any]] = {
    Namespace: {"default": Namespace(name="default", description="For jobs that name none")},
    NodePool: {
        ALL_POOLS: NodePool(name=ALL_POOLS, description="For jobs that may use every node"),
        "default": NodePool(name="default", description="For nodes and jobs that name none"),
    },
    SchedulerConfig: {"": SchedulerConfig()},
}


def _read(view: View, kind: type, names: list[str] | None = None) -> Mapping[str, Any]:
    bodies = read_named(view.link, SETTING_KINDS[kind], names)
    stored = {name: unpack(body, kind) for name, body in bodies.items()}
    return dict(sorted((BUILT_IN.get(kind, {}) | stored).items()))


def _read_one(view: View, key: tuple[type, str]) -> Any:
    kind, name = key
    return _read(view, kind, [name]).get(name)


_BY_NAME, _BY_KIND = RowCache(_read_one, 4096), RowCache(_read, 16)
_QUEUE_TREE = RowCache[None, QueueTree](lambda view, _: QueueTree(named(view, Queue)))


def find_setting(view: View, kind: type[S], name: str) -> S | None:
    """Return the setting of a kind that has this name, or None."""
    return _BY_NAME.get(view, (kind, name))


def named(view: View, kind: type[S]) -> Mapping[str, S]:
    """Return all the settings of a kind, in order of name."""
    return _BY_KIND.get(view, kind)


def get_setting(view: View, kind: type[S], name: str) -> S:
    """Return the setting of a kind that has this name."""
    if setting := find_setting(view, kind, text(name)):
        return setting
    noun = SETTING_KINDS[kind].replace("_", " ")
    raise NotFound(
        f'there is no {noun} "{brief(name)}"{suggest(name, named(view, kind))}',
        noun.replace(" ", "_"),
        name,
    )


def queue_tree(view: View) -> QueueTree:
    """Return the queues with their parents and children."""
    return _QUEUE_TREE.get(view, None)


def list_reservations(view: View) -> list[Reservation]:
    """List the reservations that hold nodes for waiting jobs."""
    return [*named(view, Reservation).values()]


def scheduler_config(view: View) -> SchedulerConfig:
    """Return the scheduler's configuration."""
    return _BY_NAME.get(view, (SchedulerConfig, ""))


def save_setting(tx: WritableView, value: S) -> S:
    """Store a setting in place of any of its name, and return it with its indexes."""
    current = find_setting(tx, type(value), getattr(value, "name", ""))
    created = (current and current.create_index) or tx.index
    value = attrs.evolve(value, create_index=created, modify_index=tx.index)
    _write(tx, value, deleted=False)
    if key := _WAKES.get(type(value)):
        note_capacity_events(tx, keys=[key])
    return value


def delete_setting(
    tx: WritableView, value: Namespace | NodePool | Queue | Topology | Reservation
) -> None:
    """Delete a stored setting."""
    _write(tx, value, deleted=True)


def _write(tx: WritableView, value: object, *, deleted: bool) -> None:
    kind, name, body = type(value), getattr(value, "name", ""), pack(value)
    tx.log(SETTING_KINDS[kind], {name: body}, deleted=deleted)
    write_named(tx.link, SETTING_KINDS[kind], {name: None if deleted else body})
    _BY_NAME.entries(tx).pop((kind, name), None)
    _BY_KIND.entries(tx).pop(kind, None)
    if kind is Queue:
        _QUEUE_TREE.entries(tx).clear()
    # Only a scheduling cycle makes reservations, so they are no outside events.
    tx.head["queue_index" if kind is Reservation else "outside_index"] = tx.index
