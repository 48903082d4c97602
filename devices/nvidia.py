"""NVIDIA cards and their health, from nvidia-smi and, where that fails, from the driver."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from ..structs import limits
from ..structs.errors import printable
from .found import Amount, Card, DiscoveryError, log
from .nvidia_smi import UUID, NvidiaSmi, SmiOutcome, SmiRow
from .sysfs import first_match, read_or_empty

_AMOUNTS = {
    "memory.total": ("memory", "MiB"),
    "power.limit": ("power", "W"),
    "clocks.max.sm": ("cores_clock", "MHz"),
    "clocks.max.memory": ("memory_clock", "MHz"),
}
_FAULTS = {
    ("mig.mode.current", "Enabled"): "it is in MIG mode, where CUDA sees only its instances",
    ("compute_mode", "Prohibited"): "its compute mode is Prohibited",
    ("reset_status.reset_required", "Yes"): "it requires a reset",
}
_BROKEN = ("GPU requires reset", "GPU is lost")
_VITAL_READINGS = ("memory.total", "temperature.gpu", "pstate")
"""Sound cards give errors in some of the other readings, such as a laptop's power limit."""
_ERRORS = ("Unknown Error", "ERR!", "Insufficient Permissions")


def cards(root: Path, smi: NvidiaSmi) -> list[Card]:
    """Every card that can be named. Raises DiscoveryError if there may be cards, but none can."""
    answer = smi.ask()
    rows = answer.rows
    if answer.outcome is SmiOutcome.WHOLE:
        return [_card(row) for row in rows]
    folders = sorted(root.glob("proc/driver/nvidia/gpus/*"))
    if answer.outcome is SmiOutcome.NO_CARDS and not (
        folders or any(root.glob("dev/nvidia[0-9]*"))
    ):
        return []
    if answer.outcome is SmiOutcome.PARTIAL and not rows:
        # Older drivers list no card while one is lost, but answer for each of the others.
        rows = [row for each in folders for row in smi.ask(f"--id={each.name}").rows]
    found = {card.id: card for card in map(_card, rows)}
    reason = printable(answer.failure or "nvidia-smi does not list it")
    for card in (card for each in folders for card in _unlisted(each, reason)):
        found.setdefault(card.id, card)
    if not found:
        raise DiscoveryError(
            f"cannot list the NVIDIA cards: {reason}\n"
            'To describe this machine without them, give --nvidia-smi "" (in Python, nvidia_smi="")'
        )
    if answer.failure:
        log.warning("%s; an NVIDIA card that did not answer is not offered", reason)
    return list(found.values())


def _card(row: SmiRow) -> Card:
    values = row.values
    attributes: dict[str, Amount | str] = {
        key: Amount(Decimal(values[column]), unit)
        for column, (key, unit) in _AMOUNTS.items()
        if column in values
    }
    if "driver_version" in values:
        attributes["driver_version"] = values["driver_version"]
    # It writes eight digits for the domain, where sysfs writes four.
    address = re.sub("^0000(?=[0-9a-f]{4}:)", "", values.get("pci.bus_id", "").lower())
    fault = next(_faults(row), "")
    return Card("nvidia", values["name"], values["uuid"], address, attributes, fault=fault)


def _faults(row: SmiRow) -> Iterator[str]:
    """The reasons for which a task cannot use the card as a whole one."""
    yield from (f'nvidia-smi says "{mark}"' for mark in _BROKEN if mark in row.marks.values())
    if (action := row.values.get("gpu_recovery_action", "None")) != "None":
        yield f'its driver asks for the recovery action "{action}"'
    yield from (why for (column, value), why in _FAULTS.items() if row.values.get(column) == value)
    for column in _VITAL_READINGS:
        if (mark := row.marks.get(column)) in _ERRORS:
            yield f'nvidia-smi says "{mark}" of its {column}'


def _unlisted(folder: Path, reason: str) -> Iterator[Card]:
    """The card that the driver has at this PCI address, as unhealthy, if the driver can name it."""
    text = read_or_empty(folder / "information")
    model = first_match(rf"^Model:[ \t]*([ -~]{{1,{limits.NAME_BYTES}}})$", text)
    uuid = first_match(rf"^GPU UUID:[ \t]*({UUID})[ \t]*$", text)
    if uuid and model not in ("", "Unknown"):
        yield Card("nvidia", model, uuid, folder.name, {}, fault=reason[: limits.NOTE_BYTES])
