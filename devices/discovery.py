"""A machine, as an entry of a node file."""

import re
from collections.abc import Callable, Collection
from os import PathLike
from pathlib import Path
from typing import Any

from ..structs import limits
from ..structs.errors import brief
from ..structs.faults import Faults
from ..structs.node import CardPolicy
from . import intel, machine, nvidia
from .found import Card, gpu_groups, log
from .nvidia import PROGRAM, NvidiaSmi, Runner

Probe = Callable[[str, str], str | None]


def discover(
    root: str | PathLike[str] | None = None,
    *,
    name: str | None = None,
    shares: int | None = None,
    policy: CardPolicy | str | None = None,
    probe: Probe | None = None,
    allow: Collection[str] = (),
    deny: Collection[str] = (),
    card_memory: int | None = None,
    max_temperature: int | None = None,
    monitoring: bool = False,
    nvidia_smi: str | Runner | None = None,
    timeout: float = 10,
) -> dict[str, Any]:
    """Describe this machine, or the tree under `root`, as an entry for `nodes_from_entries`.

    `probe(card ID, PCI address)` returns why a card is unhealthy, or None. `allow`, `deny` (PCI
    IDs), `max_temperature` (C) and `monitoring` are for Intel cards. `card_memory` (MiB) is for a
    model that does not tell its own. `nvidia_smi` is the program, or a function of a command and
    `timeout` that returns its output. With a `root`, it is run only if it is given.

    A card that cannot be read is left out, with a warning to the logger `steppe.devices`. Raises
    DiscoveryError if a vendor's cards cannot be listed at all, and InvalidInput for a wrong option.
    """
    faults, top = Faults(), Path("/" if root is None else root)
    scan = intel.Scan(
        root=top,
        allow=_pci_ids(faults, "allow", allow),
        deny=_pci_ids(faults, "deny", deny),
        max_temperature=max_temperature,
    )
    _check_scan(faults, scan, card_memory)
    sharing = _sharing(faults, shares, policy)
    if name is not None:
        faults.name("name", name)
    faults.refuse(not timeout > 0, "timeout", f"must be more than 0, got {timeout}")
    faults.raise_any("discovery")

    source = PROGRAM if nvidia_smi is None and root is None else nvidia_smi
    from_intel = scan.cards()
    cards = from_intel + (nvidia.cards(top, NvidiaSmi(source, timeout)) if source else [])
    probed = (_probed(card, probe) for card in cards)
    groups = [each | sharing for each in gpu_groups(probed, card_memory)]
    groups += intel.monitoring_groups(from_intel) if monitoring else []
    return {"name": name or machine.host_name(top), **machine.describe(top), "devices": groups}


def _pci_ids(faults: Faults, field: str, given: Collection[str]) -> frozenset[str]:
    listed = [given] if isinstance(given, str) else given
    digits = {each: each.strip().lower().removeprefix("0x") for each in listed}
    for each in (each for each in listed if not re.fullmatch("[0-9a-f]{4}", digits[each])):
        faults.add(field, f'must hold PCI IDs such as 0x56c0, got "{brief(each)}"')
    return frozenset(f"0x{each}" for each in digits.values())


def _check_scan(faults: Faults, scan: intel.Scan, memory: int | None) -> None:
    faults.refuse(not scan.root.is_dir(), "root", f'"{scan.root}" is not a folder')
    faults.refuse(scan.allow and scan.deny, "deny", "cannot be given together with allow")
    for field, value in [("card_memory", memory), ("max_temperature", scan.max_temperature)]:
        if value is not None:
            faults.between(field, value, 1)


def _sharing(faults: Faults, shares: int | None, policy: str | None) -> dict[str, object]:
    settings: dict[str, object] = {}
    if shares is not None:
        faults.between("shares", shares, 1, limits.WHOLE_DEVICE)
        settings["shares"] = shares
    if policy is not None:
        faults.one_of("policy", policy, list(CardPolicy))
        settings["policy"] = str(policy)
    return settings


def _probed(card: Card, probe: Probe | None) -> Card:
    """A probe that fails says nothing against the card."""
    if probe is None or card.fault:
        return card
    try:
        return card._replace(fault=(probe(card.id, card.pci_address) or "")[: limits.NOTE_BYTES])
    except Exception as error:
        log.warning("the health probe failed on %s, which counts as healthy: %r", card.id, error)
        return card
