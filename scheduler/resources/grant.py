"""One allocation's share of one node: which ports, devices and cores it gets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...structs import AllocatedResources, AllocatedTask, Node, Task
from ...structs.frozen import amended
from ...structs.resources import Item
from .ask import Ask
from .devices import Picked, pick_all, pick_devices
from .items import Shortage, Taken
from .ports import pick_group_ports, pick_task_network


class Grant(NamedTuple):
    """What a node would give an allocation, and how well the devices meet its affinities."""

    resources: AllocatedResources
    device_score: float = 0.0


def grant(
    ask: Ask,
    node: Node,
    held: Mapping[Item, int],
    salt: int = 0,
    prefer: Sequence[str] | None = None,
) -> Grant | Shortage:
    """Pick everything that is booked by name, or say what ran out first. Amounts are not judged."""
    if not ask.itemised:
        return Grant(ask.amounts)
    taken = Taken(held, ask.ports)
    ports = pick_group_ports(node, ask.group_ports, taken, salt) if ask.group_ports else ()
    if isinstance(ports, Shortage):
        return ports
    if ask.is_plain:
        picked = pick_devices(node, ask.devices[0], taken, prefer) if ask.devices else ((), 0.0)
        if isinstance(picked, Shortage):
            return picked
        resources = ask.amounts.with_items(tuple(ports), ask.device_task, picked[0])
        return Grant(resources, picked[1] / ask.device_weight if ask.device_weight else 0.0)
    for name, amount in ask.named.items():
        if shortage := lacking(node, name, amount, taken):
            return shortage
    picks = pick_all(node, ask.devices_by_task, taken, prefer) if ask.devices else {}
    tasks, weight = {}, 0.0
    for number, task in enumerate(ask.group.tasks):
        own = [picks[at] for at in sorted(picks) if at[0] == number]
        share = _task_share(ask.amounts.tasks[task.name], task, node, taken, salt, own)
        if isinstance(share, Shortage):
            return share
        tasks[task.name], weight = share[0], weight + share[1]
    resources = AllocatedResources(tasks=tasks, disk=ask.disk, ports=ports)
    return Grant(resources, weight / ask.device_weight if ask.device_weight else 0.0)


def lacking(node: Node, name: str, amount: int, taken: Taken) -> Shortage | None:
    """Say how short a node is of a resource that is counted by name, if it is."""
    has = node.named.get(name, 0)
    if (free := max(0, has - taken["resource", name, ""])) >= amount:
        return None
    found = f"{free:,} of {has:,} free"
    return Shortage(f"resource {name}", f"{amount:,} {name}", found, 1 - free / amount)


def _task_share(
    amounts: AllocatedTask,
    task: Task,
    node: Node,
    taken: Taken,
    salt: int,
    picks: Sequence[Picked | Shortage],
) -> tuple[AllocatedTask, float] | Shortage:
    wants = task.resources
    if not (wants.networks or wants.devices or wants.cores):
        return amounts, 0.0
    networks, devices, weight = [], [], 0.0
    for network in wants.networks:
        if isinstance(link := pick_task_network(node, network, taken, salt), Shortage):
            return link
        networks.append(link)
    for picked in picks:
        if isinstance(picked, Shortage):
            return picked
        devices, weight = [*devices, *picked[0]], weight + picked[1]
    if isinstance(cores := _pick_cores(node, wants.cores, taken), Shortage):
        return cores
    cpu = len(cores) * node.core_mhz if cores else amounts.cpu
    named = {"cores": tuple(cores), "networks": tuple(networks), "devices": tuple(devices)}
    return amended(amounts, cpu=cpu, **named), weight


def _pick_cores(node: Node, count: int, taken: Taken) -> list[int] | Shortage:
    free = [core for core in range(node.cores) if not taken["core", "", core]] if count else []
    if len(free) < count:
        found = f"{len(free)} of {node.cores} free"
        return Shortage("cores", f"{count} cores", found, 1 - len(free) / count)
    for core in free[:count]:
        taken.add(("core", "", core))
    return free[:count]
