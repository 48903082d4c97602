"""What an executor gives a task, so that it uses only its own cards, and finds its gang."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import attrs

from ..structs import AllocatedDevice, Allocation, Node, NotFound
from ..structs.codec.nomad_json import write
from ..structs.fields import field
from ..structs.frozen import map_field, tuple_field
from ..structs.limits import WHOLE_DEVICE
from ..structs.node import DeviceGroup, DeviceInstance
from ..structs.nomad.api_allocs import Json
from . import cuda, level_zero
from .cdi import cdi_name

_MONITORING = "intel/monitoring/"


@attrs.frozen(kw_only=True)
class Handover:
    """A runtime that knows CDI needs only `cdi_names` and `env`."""

    files: Sequence[str] = tuple_field()
    """Device files, to be opened for reading and writing."""
    mounts: Sequence[str] = tuple_field()
    """Paths to be mounted read-only, each at its own place."""
    cdi_names: Sequence[str] = field((), json="CDINames")
    """The names of its cards, for a runtime that knows CDI."""
    env: Mapping[str, str] = map_field()
    """The variables to set for the task."""


@attrs.define(kw_only=True)
class _Held(level_zero.Seen):
    """One card, with all that the task's asks took of it."""

    device: AllocatedDevice
    portion: int = 0
    """In millicores; 0 if it is held whole."""

    def is_of(self, kind: str) -> bool:
        return self.device.key.startswith(kind)


def hand_over(alloc: Allocation, task: str, node: Node) -> Handover:
    """Work out what a task is given. One that holds no card is told to use none of the node's.

    A card that has left the node has no files or mounts.
    """
    if task not in alloc.resources.tasks:
        raise NotFound(
            f'allocation "{alloc.name}" has no task "{task}"', "task", task, alloc.namespace
        )
    if node.id != alloc.node_id:
        raise NotFound(
            f'allocation "{alloc.name}" is not on the node "{node.name}"',
            "allocation",
            alloc.id,
            alloc.namespace,
        )
    return hand_over_from(alloc, task, node.devices)


def hand_over_from(alloc: Allocation, task: str, groups: Sequence[DeviceGroup]) -> Handover:
    """Work out what a task is given, from its node's device groups."""
    held = _held(alloc.resources.tasks[task].devices, groups)
    tasks = alloc.task_group.tasks if alloc.task_group else ()
    driver, own_env = next(((t.driver, t.env) for t in tasks if t.name == task), ("", {}))
    seen = [*held, *_watched(held, groups)]
    nvidia = cuda.card_names({e.card.id: e.device.name for e in held if e.is_of(cuda.KIND)}, groups)
    intel = [each for each in seen if each.is_of(level_zero.KIND)]
    kinds, env = {group.kind for group in groups}, {}
    if cuda.KIND in kinds or any(each.is_of(cuda.KIND) for each in held):
        env |= cuda.environment([*nvidia.values()], driver)
    if intel or (level_zero.KIND in kinds and not any(e.is_of(_MONITORING) for e in held)):
        env |= level_zero.environment(intel, own_env)
    if portions := [each.portion for each in held if each.portion and each.device.type == "gpu"]:
        # One number must serve for all its cards, and the least is safe on each.
        env["GPU_PORTION"] = f"{min(portions) / WHOLE_DEVICE:g}"
    return Handover(
        files=_once(path for each in held for path in each.card.files),
        mounts=_once(path for each in held for path in each.card.mounts),
        cdi_names=[*_cdi_names(seen, nvidia)],
        env=env | {name: text for name, text in _of_gang(alloc) if text and name not in own_env},
    )


def _of_gang(alloc: Allocation) -> Iterable[tuple[str, str]]:
    """The first four are what `torch.distributed` reads."""
    if own := alloc.rendezvous:
        yield "RANK", str(own.rank)
        yield "WORLD_SIZE", str(own.world_size)
        yield "MASTER_ADDR", own.master_address
        yield "MASTER_PORT", str(own.master_port or "")
        yield "STEPPE_PEERS", own.peers


def _cdi_names(seen: Sequence[_Held], nvidia: Mapping[str, str]) -> Iterable[str]:
    for each in seen:
        card = nvidia.get(each.card.id) if each.is_of(cuda.KIND) else each.card.id
        if card and (name := cdi_name(each.device.vendor, each.device.type, card)):
            yield name


def _once(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(paths))


def _held(devices: Sequence[AllocatedDevice], groups: Sequence[DeviceGroup]) -> list[_Held]:
    known = {
        (group.key, card.id): (card, group.tiles) for group in groups for card in group.instances
    }
    held: dict[tuple[str, str], _Held] = {}
    for device in devices:
        for card, tiles in zip(device.ids, device.tiles or repeat(()), strict=False):
            found = known.get((device.key, card), (DeviceInstance(card), 1))
            each = held.setdefault((device.key, card), _Held(*found, device=device))
            each.portion += device.millicores if device.shared else 0
            each.tiles.update(tiles)
    return list(held.values())


def _watched(held: Sequence[_Held], groups: Sequence[DeviceGroup]) -> Iterable[_Held]:
    monitors = (each for each in held if each.device.type == "monitoring")
    if not (files := {path for each in monitors for path in each.card.files}):
        return
    own = {(each.device.key, each.card.id) for each in held}
    for group in (each for each in groups if each.kind == level_zero.KIND):
        device = AllocatedDevice(vendor=group.vendor, type=group.type, name=group.name, ids=())
        for card in group.instances:
            if (group.key, card.id) not in own and files.intersection(card.files):
                yield _Held(card, group.tiles, device=device, watched=True)


def handovers(alloc: Allocation, node: Node | None) -> dict[str, Handover]:
    """Say what each task is handed, if it is in a gang, holds cards or must be kept from some."""
    groups, tasks = node.devices if node else (), alloc.resources.tasks
    concerned = (name for name in tasks if groups or alloc.rendezvous or tasks[name].devices)
    given = {name: hand_over_from(alloc, name, groups) for name in concerned}
    return {name: each for name, each in given.items() if each.env or tasks[name].devices}


def handover_json(alloc: Allocation, node: Node | None) -> Json:
    """Write what each task is handed, as an addition to an allocation's record."""
    return {"Handover": write(handovers(alloc, node))}
