"""A machine's name, CPU, memory and disk. What the root does not tell is the running machine's."""

import os
import platform
import re
import shutil
from pathlib import Path

from ..structs import limits
from .found import Entry, log
from .sysfs import read_or_empty

_ASSUMED_MHZ = 2000
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # Jobs use Nomad's names.


def host_name(root: Path) -> str:
    return read_or_empty(root / "proc/sys/kernel/hostname") or platform.node() or "local"


def describe(root: Path) -> Entry:
    cpuinfo = read_or_empty(root / "proc/cpuinfo")
    speeds = _core_speeds(root, cpuinfo)
    attributes = {
        "kernel.name": platform.system().lower(),
        "cpu.arch": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "cpu.modelname": _first(r"^model name\s*: *(.+)", cpuinfo),
        "cpu.numcores": str(len(speeds)),
    }
    return {
        "cpu": sum(speeds),
        "cores": len(speeds),
        "memory": _memory(root),
        # Its size and not what is free, which would make every scan a change to the node.
        "disk": max(1, min(shutil.disk_usage(root).total >> 20, limits.AMOUNT)),
        "attributes": {key: value for key, value in attributes.items() if value},
    }


def _first(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1].strip() if match else ""


def _core_speeds(root: Path, cpuinfo: str) -> list[int]:
    """In MHz, for each logical processor."""
    listed = re.findall(r"^processor\s*: *([0-9]+)", cpuinfo, re.MULTILINE)
    if cpuinfo and not listed:
        log.warning("proc/cpuinfo lists no processors; counting those of this machine")
    usual = _usual_speed(cpuinfo)
    return [_top_speed(root, str(n)) or usual for n in listed or range(os.cpu_count() or 1)]


def _top_speed(root: Path, core: str) -> int:
    khz = read_or_empty(root / f"sys/devices/system/cpu/cpu{core}/cpufreq/cpuinfo_max_freq")
    return int(khz) // 1000 if re.fullmatch("[0-9]{1,8}", khz) else 0


def _usual_speed(cpuinfo: str) -> int:
    """The rated speed goes first, as `cpu MHz` may follow the load."""
    rated = _first(r"^model name.*@ *([0-9]{1,2}\.[0-9]+) *GHz", cpuinfo)
    present = _first(r"^cpu MHz\s*: *([0-9]{1,5}(?:\.[0-9]+)?)\s*$", cpuinfo)
    return round(float(rated or 0) * 1000) or round(float(present or 0)) or _ASSUMED_MHZ


def _memory(root: Path) -> int:
    meminfo = read_or_empty(root / "proc/meminfo")
    if megabytes := int(_first(r"^MemTotal: *([0-9]{1,12}) kB", meminfo) or 0) >> 10:
        return megabytes
    if meminfo:
        log.warning("proc/meminfo gives no MemTotal; taking the memory of this machine")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
