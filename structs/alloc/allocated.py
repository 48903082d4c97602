"""What an allocation was given on its node, and what that books."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat

import attrs

from ..fields import declare, field
from ..frozen import EMPTY, FrozenDict, amended, map_field, sparse, tuple_field
from ..limits import WHOLE_DEVICE
from ..resources import CARD_MEMORY, HOLDERS, TILE_HOLDERS, Charge, Footprint, Item, tile_kind


@attrs.frozen(kw_only=True)
class AllocatedPort:
    """A host port that an allocation holds."""

    label: str
    """Its name in the job."""
    value: int
    """Its number on the host."""
    address: str = attrs.field(metadata=declare(json="HostIP"))
    """The node's address on which it is held."""
    to: int = 0
    """The port inside the task that it is mapped to."""
    ignore_collision: bool = field(False, shown=False)


@attrs.frozen(kw_only=True)
class AllocatedNetwork:
    """A task's own network, the older form that also books bandwidth."""

    device: str
    address: str
    mbits: int = 0
    ports: Sequence[AllocatedPort] = tuple_field()


@attrs.frozen(kw_only=True, slots=False)
class AllocatedDevice:
    """The cards that a task holds. Amounts are for each; `tiles` is in the order of `ids`."""

    vendor: str
    """Such as `nvidia`."""
    type: str
    """Such as `gpu`."""
    name: str
    """The model."""
    ids: Sequence[str] = tuple_field()
    """The cards' IDs."""
    millicores: int = WHOLE_DEVICE
    """The part of each card, of 1,000."""
    memory: int = 0
    """The MiB of each card; 0 for a plain whole one."""
    tiles: Sequence[Sequence[int]] = attrs.field(
        default=(), converter=lambda lists: tuple(map(tuple, lists))
    )
    """For each card, the numbers of its tiles."""

    @property
    def shared(self) -> bool:
        """Whether it is a part of each card, and not the plain whole."""
        return self.millicores < WHOLE_DEVICE or bool(self.memory or self.tiles)

    @property
    def key(self) -> str:
        return f"{self.vendor}/{self.type}/{self.name}"


@attrs.frozen(kw_only=True, slots=False)
class AllocatedTask:
    """What one task was given. `stage` says which other tasks run at the same time."""

    cpu: int = 0
    """In MHz, also if it has whole cores."""
    memory: int = 0
    """The MB that are booked for it."""
    memory_max: int = 0
    """The MB that it may burst to; 0 if it may not, and -1 for no limit."""
    cores: Sequence[int] = tuple_field()
    """The numbers of the cores that it has to itself."""
    networks: Sequence[AllocatedNetwork] = tuple_field()
    devices: Sequence[AllocatedDevice] = tuple_field()
    """Its cards."""
    named: Mapping[str, int] = map_field()
    """Its amounts of what the node counts by name."""
    stage: str = "main"


@attrs.frozen(kw_only=True, slots=False)
class AllocatedResources:
    """All that an allocation was given on its node."""

    tasks: Mapping[str, AllocatedTask] = map_field()
    """What each task was given, by name."""
    disk: int = 0
    """The MB that the tasks share."""
    ports: Sequence[AllocatedPort] = tuple_field()
    """The group's own ports."""

    @cached_property
    def footprint(self) -> Footprint:
        pinned, cpu, memory, by_name = 0, [], [], self.ports
        for task in self.tasks.values():
            memory.append((task.stage, task.memory))
            if task.cores:
                pinned += task.cpu
            else:
                cpu.append((task.stage, task.cpu))
            by_name = by_name or task.cores or task.networks or task.devices or task.named
        items = (self._items() if by_name else None) or EMPTY
        return Footprint(pinned + peak(cpu), peak(memory), self.disk, 1, items)

    @property
    def charge(self) -> Charge:
        # Not a `cached_property`, whose lock costs more than this.
        known = vars(self)
        return known.get("_charge") or known.setdefault("_charge", Charge.of(self.footprint))

    def with_items(
        self, ports: Sequence[AllocatedPort], task: str, devices: Sequence[AllocatedDevice]
    ) -> "AllocatedResources":
        """A copy with ports for the group and cards for a task. It must book nothing by name."""
        tasks = self.tasks
        items = {("port", p.address, p.value): 1 for p in ports if not p.ignore_collision}
        if devices:
            tasks = FrozenDict({**tasks, task: amended(tasks[task], devices=devices)})
            for each in devices:
                items |= device_items(each)
        copy = resources_from({"tasks": tasks, "disk": self.disk, "ports": ports})
        vars(copy)["footprint"] = Footprint(*self.footprint[:4], items or EMPTY)
        return copy

    @property
    def all_ports(self) -> list[AllocatedPort]:
        """The group's ports and those of its tasks."""
        networks = (each for task in self.tasks.values() for each in task.networks)
        return [*self.ports, *(port for each in networks for port in each.ports)]

    def _items(self) -> dict[Item, int]:
        items: defaultdict[Item, int] = defaultdict(int)
        for port in self.all_ports:
            if not port.ignore_collision:
                items["port", port.address, port.value] += 1
        for task in self.tasks.values():
            for core in task.cores:
                items["core", "", core] += 1
            for network in task.networks:
                items["bandwidth", network.device, ""] += network.mbits
            for device in task.devices:
                for item, amount in device_items(device).items():
                    items[item] += amount
        for name in {name for task in self.tasks.values() for name in task.named}:
            asked = [(task.stage, task.named.get(name, 0)) for task in self.tasks.values()]
            items["resource", name, ""] = peak(asked)
        return {item: amount for item, amount in items.items() if amount}


def device_items(device: AllocatedDevice) -> dict[Item, int]:
    """List what a grant of cards books. For a whole card, its millicores say all."""
    key = device.key
    items: dict[Item, int] = {("device", key, card): device.millicores for card in device.ids}
    if device.shared:
        for card, tiles in zip(device.ids, device.tiles or repeat(()), strict=False):
            items[HOLDERS, key, card] = 1
            if device.memory:
                items[CARD_MEMORY, key, card] = device.memory
            if tiles:
                items |= {(kind, key, card): 1 for kind in (TILE_HOLDERS, *map(tile_kind, tiles))}
    return items


def peak(amounts: Sequence[tuple[str, int]]) -> int:
    """The most that tasks of these stages use at once.

    `init` tasks run before the `main` ones, `sidecar` ones beside both, and `cleanup` ones last.
    """
    sums = {"init": 0, "sidecar": 0, "main": 0, "cleanup": 0}
    for stage, amount in amounts:
        sums[stage] += amount
    return max(sums["sidecar"] + max(sums["init"], sums["main"]), sums["cleanup"])


resources_from, task_from = sparse(AllocatedResources), sparse(AllocatedTask)
