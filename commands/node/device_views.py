"""Cards, as text: their use on a node, and what an allocation holds and is handed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...devices import Handover
from ...structs import AllocatedDevice, Allocation, Node
from ...structs.limits import WHOLE_DEVICE
from ...structs.maintenance.cards import card_id, cards_in, cards_of
from ...structs.node import DeviceGroup, DeviceInstance
from ...structs.nomad.api_nodes import CardUse, card_use, devices_booked
from ...structs.resources import Footprint, Usage
from ..common import terminal, words


class _Card(NamedTuple):
    model: str
    id: str
    health: str
    use: CardUse
    releasing: int
    group: DeviceGroup | None = None
    """None for one that has left the node, and still has holders."""


def allocatable(group: DeviceGroup) -> int:
    """Count a group's healthy cards."""
    return sum(each.healthy for each in group.instances)


def _state(card: DeviceInstance) -> str:
    return "healthy" if card.healthy else "disabled" if card.disabled else "unhealthy"


def _health(card: DeviceInstance) -> str:
    if card.healthy or not card.reason:
        return _state(card)
    return card.reason if card.disabled else f"unhealthy: {card.reason}"


def summary(group: DeviceGroup, booked: Footprint) -> str:
    """Write `2.5/3 A100 (1 unhealthy)`."""
    out = Counter(_state(each) for each in group.instances if not each.healthy)
    note = f" ({', '.join(f'{n} {state}' for state, n in out.items())})" if out else ""
    return f"{devices_booked(group, booked)}/{allocatable(group)} {group.name}{note}"


def show_node(node: Node, usage: Usage, limit: int | None) -> None:
    """Print a node's device groups, and the use of each card."""

    def offered(group: DeviceGroup) -> str:
        healthy, total = allocatable(group), len(group.instances)
        return str(total) if healthy == total else f"{healthy} of {total}"

    columns: terminal.Columns[DeviceGroup] = {
        "Device": lambda group: group.key,
        "Booked": lambda group: devices_booked(group, usage.booked),
        "Releasing": lambda group: devices_booked(group, usage.releasing) or None,
        "Allocatable": offered,
        "Shares": lambda group: group.shares,
        "Policy": lambda group: group.policy if group.shares or group.policy != "packed" else None,
        "Attributes": lambda group: words.settings(group.attributes),
    }
    terminal.table(node.devices, columns, title="Devices")
    _show_cards([*_present(node, usage), *_gone(node, usage)], limit)
    for key in sorted(node.disabled.keys() - cards_of(node).keys()):
        terminal.say(f'The disabled card "{card_id(key)}" is missing from the node.')


def _present(node: Node, usage: Usage) -> list[_Card]:
    return [
        _Card(
            group.name,
            each.id,
            _health(each),
            card_use(usage.booked, group.key, each.id, group),
            usage.releasing.amount(("device", group.key, each.id)),
            group,
        )
        for group in node.devices
        for each in group.instances
    ]


def _gone(node: Node, usage: Usage) -> list[_Card]:
    present = {(group.key, each.id) for group in node.devices for each in group.instances}
    return [
        _Card(
            key.split("/", 2)[2],
            card,
            "gone from the node",
            card_use(usage.booked, key, card),
            usage.releasing.amount((kind, key, card)),
        )
        for kind, key, card in usage.held.items
        if kind == "device" and (key, card) not in present
    ]


def _show_cards(cards: Sequence[_Card], limit: int | None) -> None:
    def of(used: int, capacity: int | None) -> str:
        return f"{used}/{capacity}" if capacity else str(used)

    def memory(card: _Card) -> str | None:
        capacity = card.group.memory if card.group else 0
        return of(card.use.memory, capacity) if capacity or card.use.memory else None

    def tiles(card: _Card) -> str | None:
        capacity = card.group.tiles if card.group else 0
        taken = f" ({_numbers(card.use.tiles)})" if card.use.tiles else ""
        return of(len(card.use.tiles), capacity) + taken if capacity > 1 or taken else None

    columns: terminal.Columns[_Card] = {
        "Card": lambda card: card.id,
        "Model": lambda card: card.model,
        "Millicores": lambda card: of(card.use.millicores, WHOLE_DEVICE),
        "Releasing": lambda card: card.releasing or None,
        "Memory MiB": memory,
        "Used Outside": lambda card: card.group and card.group.used_memory.get(card.id),
        "Holders": lambda card: of(card.use.holders, card.group and card.group.shares),
        "Tiles": tiles,
        "Health": lambda card: card.health,
    }
    terminal.table(cards, columns, limit, title="Cards")


def _numbers(tiles: Sequence[int]) -> str:
    return ",".join(map(str, tiles))


def held(alloc: Allocation) -> str:
    """Write `2 x A100`, or for a quarter of each of two cards, `2 x 0.25 A100`."""

    def text(device: AllocatedDevice) -> str:
        part = f"{device.millicores / WHOLE_DEVICE:g} " if device.millicores < WHOLE_DEVICE else ""
        return f"{len(device.ids)} x {part}{device.name}"

    return ", ".join(text(each) for task in alloc.resources.tasks.values() for each in task.devices)


def faults(alloc: Allocation, node: Node | None) -> Iterator[str]:
    """Tell of each card that a live allocation holds, and that is handed out no more."""
    cards = cards_of(node) if node and not alloc.terminal else {}
    for key in cards_in(alloc.resources.footprint):
        if (card := cards.get(key)) and not card.healthy:
            yield f'Card "{card.id}" on {alloc.node_name} is {_health(card)}'


def show_allocation(alloc: Allocation, handovers: Mapping[str, Handover]) -> None:
    """Print the cards that an allocation holds, and what each task is handed."""
    _show_bookings(alloc)
    for task, given in handovers.items():
        if given != Handover():
            terminal.heading(f'Handed to task "{task}"')
            facts = {
                "Device files": " ".join(given.files),
                "Read-only mounts": " ".join(given.mounts),
                "CDI names": " ".join(given.cdi_names),
                "Environment": " ".join(f"{key}={value}" for key, value in given.env.items()),
            }
            terminal.pairs(facts)


def _show_bookings(alloc: Allocation) -> None:
    rows = [
        (name, device, number)
        for name, task in alloc.resources.tasks.items()
        for device in task.devices
        for number in range(len(device.ids))
    ]
    columns: terminal.Columns[tuple[str, AllocatedDevice, int]] = {
        "Task": lambda row: row[0],
        "Device": lambda row: row[1].key,
        "Card": lambda row: row[1].ids[row[2]],
        "Millicores": lambda row: row[1].millicores,
        "Memory MiB": lambda row: row[1].memory or None,
        "Tiles": lambda row: _numbers(row[1].tiles[row[2]]) if row[1].tiles else None,
    }
    terminal.table(rows, columns, title="Devices")
