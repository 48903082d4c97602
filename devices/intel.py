"""Intel cards, as the i915 and xe drivers show them in sysfs."""

import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from ..structs import limits
from ..structs.node import PCI_ADDRESS
from .found import Amount, Card, DiscoveryError, Entry, log
from .sysfs import link_parts, optional_count, read_matching, read_or_empty

_VENDOR = "0x8086"
_DRIVERS = ("i915", "xe")
_HEX_ID = "0x[0-9a-f]{4}"
_WITH_MEDIA_GT = re.compile("0x7d..|0xb640")
"""Meteor Lake and Arrow Lake, whose second GT is a media engine and no tile."""


@attrs.frozen(kw_only=True)
class Scan:
    """`allow` and `deny` hold PCI IDs as sysfs writes them."""

    root: Path
    allow: frozenset[str]
    deny: frozenset[str]
    max_temperature: int | None

    def cards(self) -> list[Card]:
        found = []
        for entry in self._entries():
            try:
                found += filter(None, [self._card(entry)])
            except OSError as error:
                log.warning("skipped %s: %s: %s", entry.name, error.filename, error.strerror)
            except ValueError as error:
                log.warning("skipped %s: %s", entry.name, error)
        return found

    def _entries(self) -> list[Path]:
        folder = self.root / "sys/class/drm"
        try:
            entries = [each for each in folder.iterdir() if re.fullmatch("card[0-9]+", each.name)]
        except FileNotFoundError:
            return []  # as on any machine with no graphics driver
        except OSError as error:
            cause = f"{folder}: {error.strerror}"
            raise DiscoveryError(f"cannot list the Intel cards: {cause}") from None
        return sorted(entries, key=lambda each: int(each.name.removeprefix("card")))

    def _card(self, entry: Path) -> Card | None:
        """None for a sound entry that is not to be offered."""
        if not _is_intel(entry):
            return None
        pci_id = read_matching(entry / "device/device", _HEX_ID, "a PCI ID")
        if pci_id in self.deny or (self.allow and pci_id not in self.allow):
            return None
        if optional_count(entry / "device/sriov_numvfs"):
            return None  # its virtual functions are cards of their own
        driver, address = _driver(entry), _pci_address(entry)
        return Card(
            vendor="intel",
            model=f"{driver}-{pci_id.removeprefix('0x')}",
            id=entry.name,
            pci_address=address,
            attributes={"driver": driver, "pci_id": pci_id, **_size(entry, pci_id)},
            files=self._files(entry),
            mounts=self._mounts(address),
            fault=self._overheating(entry),
        )

    def _files(self, entry: Path) -> list[str]:
        """As the machine itself names them, whatever the root."""
        names = sorted(each.name for each in (entry / "device/drm").iterdir())
        files = [
            f"/dev/dri/{name}"
            for name in filter(str.isprintable, names)
            if not re.fullmatch("controlD[0-9]+", name) and (self.root / "dev/dri" / name).exists()
        ]
        if not files:
            raise ValueError(f"it has no device file in {self.root / 'dev/dri'}")
        return files

    def _mounts(self, address: str) -> list[str]:
        folder = self.root / "dev/dri/by-path"
        names = sorted(e.name for e in folder.iterdir()) if address and folder.is_dir() else []
        own = (name for name in names if name.startswith(f"pci-{address}") and name.isprintable())
        return [f"/dev/dri/by-path/{name}" for name in own]

    def _overheating(self, entry: Path) -> str:
        """The reason leaves the reading out, or each scan of a hot card would change the node."""
        if self.max_temperature is None:
            return ""
        readings = map(read_or_empty, entry.glob("device/hwmon/hwmon*/temp*_input"))
        millidegrees = [int(each) for each in readings if re.fullmatch("[0-9]{1,9}", each)]
        is_hot = max(millidegrees, default=0) > self.max_temperature * 1000
        return f"its temperature is above {self.max_temperature} C" if is_hot else ""


def _size(entry: Path, pci_id: str) -> dict[str, Amount]:
    gts = [] if _WITH_MEDIA_GT.fullmatch(pci_id) else entry.glob("gt/gt*")
    tiles = len([*gts, *entry.glob("device/tile?")]) or 1
    if tiles > limits.TILES_IN_CARD:
        raise ValueError(f"it has {tiles:,} tiles; the most is {limits.TILES_IN_CARD}")
    memory = (optional_count(entry / "lmem_total_bytes") * tiles or _xe_memory(entry)) >> 20
    return {"tiles": Amount(tiles)} | ({"memory": Amount(memory, "MiB")} if memory else {})


def _xe_memory(entry: Path) -> int:
    """In bytes. Only some builds of the driver tell it."""
    places = ("device/tile?", "device/tile?/memory")
    files = (each for place in places for each in entry.glob(f"{place}/physical_vram_size_bytes"))
    number = "0x[0-9a-f]{1,15}|0|[1-9][0-9]{0,17}"
    return sum(int(read_matching(each, number, "a whole number"), 0) for each in files)


def _is_intel(entry: Path) -> bool:
    # A firmware framebuffer or a virtual display has no vendor, and that is no fault.
    if link_parts(entry / "device/subsystem")[-1:] in [("platform",), ("faux",)]:
        return False
    return read_matching(entry / "device/vendor", _HEX_ID, "a vendor's ID") == _VENDOR


def _driver(entry: Path) -> str:
    driver = (link_parts(entry / "device/driver") or ["i915"])[-1]
    if driver not in _DRIVERS:
        raise ValueError(f"its driver is {driver!r}, not {' or '.join(_DRIVERS)}")
    return driver


def _pci_address(entry: Path) -> str:
    """The last in the link's target: those before it are bridges."""
    return next(filter(PCI_ADDRESS.fullmatch, reversed(link_parts(entry))), "")


def monitoring_groups(cards: Sequence[Card]) -> list[Entry]:
    """Make for each driver one instance whose holder may open all of that driver's cards."""
    files: dict[str, list[str]] = {}
    for card in cards:
        files.setdefault(str(card.attributes["driver"]), []).extend(card.files)
    kind = {"vendor": "intel", "type": "monitoring"}
    return [
        kind | {"name": driver, "ids": ["all"], "files": {"all": paths}}
        for driver, paths in files.items()
    ]
