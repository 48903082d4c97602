"""What an executor gives a task, so that it can use the cards that it holds and no others."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from math import inf

import attrs

from ..structs import AllocatedDevice, Allocation, DeviceGroup, DeviceInstance, Node, NotFound
from ..structs.cards import WHOLE_DEVICE
from ..structs.frozen import map_field, tuple_field
from .cdi import cdi_name


@attrs.frozen(kw_only=True)
class Handover:
    """A runtime that knows CDI needs only `cdi_names` and `env`."""

    files: Sequence[str] = tuple_field()
    """Device files, to be opened for reading and writing."""
    mounts: Sequence[str] = tuple_field()
    """Paths to be mounted read-only, each at its own place."""
    cdi_names: Sequence[str] = tuple_field()
    env: Mapping[str, str] = map_field()


@attrs.define
class _Held:
    """One card, with all that the task's asks took of it."""

    device: AllocatedDevice
    card: DeviceInstance
    tile_count: int
    portion: int = 0
    """In millicores; 0 if it is held whole."""
    tiles: set[int] = attrs.Factory(set)
    watched: bool = False
    """The task sees it through a monitoring resource, and holds none of it."""


def hand_over(alloc: Allocation, task: str, node: Node) -> Handover:
    """What the task of this name gets. A card that has left the node has no files or mounts."""
    if task not in alloc.resources.tasks:
        raise NotFound(f'allocation "{alloc.name}" has no task "{task}"')
    if node.id != alloc.node_id:
        raise NotFound(f'allocation "{alloc.name}" is not on the node "{node.name}"')
    return hand_over_from(alloc, task, node.devices)


def hand_over_from(alloc: Allocation, task: str, groups: Sequence[DeviceGroup]) -> Handover:
    held = _held(alloc.resources.tasks[task].devices, groups)
    tasks = alloc.task_group.tasks if alloc.task_group else ()
    own_env = next((each.env for each in tasks if each.name == task), {})
    seen = [*held, *_watched(held, groups)]
    names = (cdi_name(each.device.vendor, each.device.type, each.card.id) for each in seen)
    return Handover(
        files=_once(path for each in held for path in each.card.files),
        mounts=_once(path for each in held for path in each.card.mounts),
        cdi_names=[each for each in names if each],
        env=_environment([each for each in seen if each.device.type == "gpu"], own_env),
    )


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
            each = held.setdefault((device.key, card), _Held(device, *found))
            each.portion += device.millicores if device.shared else 0
            each.tiles.update(tiles)
    return list(held.values())


def _watched(held: Sequence[_Held], groups: Sequence[DeviceGroup]) -> Iterable[_Held]:
    monitors = (each for each in held if each.device.type == "monitoring")
    if not (files := {path for each in monitors for path in each.card.files}):
        return
    own = {(each.device.key, each.card.id) for each in held}
    for group in (each for each in groups if each.kind == "intel/gpu/"):
        device = AllocatedDevice(vendor=group.vendor, type=group.type, name=group.name, ids=())
        for card in group.instances:
            if (group.key, card.id) not in own and files.intersection(card.files):
                yield _Held(device, card, group.tiles, watched=True)


def _environment(gpus: Sequence[_Held], own_env: Mapping[str, str]) -> dict[str, str]:
    env = {}
    if uuids := ",".join(each.card.id for each in gpus if each.device.vendor == "nvidia"):
        env |= {"NVIDIA_VISIBLE_DEVICES": uuids, "CUDA_VISIBLE_DEVICES": uuids}
    intel = sorted((each for each in gpus if each.device.vendor == "intel"), key=_card_number)
    if any(each.tiles and each.tile_count > 1 for each in intel):
        composite = own_env.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
        env["ZE_AFFINITY_MASK"] = ",".join((_composite_mask if composite else _flat_mask)(intel))
    if portions := [each.portion for each in gpus if each.portion]:
        # One number must serve for all its cards, and the least is safe on each.
        env["GPU_PORTION"] = f"{min(portions) / WHOLE_DEVICE:g}"
    return env


def _card_number(held: _Held) -> float:
    """A task sees its cards in the machine's order, not in that of its asks."""
    match = re.search("[0-9]{1,9}$", held.card.id)
    return int(match[0]) if match else inf


def _flat_mask(cards: Sequence[_Held]) -> Iterable[str]:
    """A mask hides what it does not name, so it names all of a card that is not held by tiles."""
    first = 0
    for each in cards:
        if not each.watched:
            yield from (str(first + tile) for tile in sorted(each.tiles or range(each.tile_count)))
        first += each.tile_count


def _composite_mask(cards: Sequence[_Held]) -> Iterable[str]:
    for number, each in enumerate(cards):
        if each.tiles and each.tile_count > 1:
            yield from (f"{number}.{tile}" for tile in sorted(each.tiles))
        elif not each.watched:
            yield str(number)
