"""A machine's CPU, memory, disk, name and system. What the root does not tell is this machine's."""

import math
import os
import platform
import re
import shutil
import signal
import sys
from collections.abc import Collection
from ipaddress import IPv4Address
from pathlib import Path

from ..structs import limits
from .cgroups import read_limits
from .found import Entry, log
from .sysfs import first_match, read_or_empty

_ASSUMED_MHZ = 2000


def describe(root: Path) -> Entry:
    """The part of the machine that this process may use, and its attributes."""
    allowed, cpuinfo = read_limits(root), read_or_empty(root / "proc/cpuinfo")
    speeds = _core_speeds(root, cpuinfo, allowed.processors)
    time = min(allowed.quota or len(speeds), len(speeds))
    cpu, cores = max(1, sum(speeds) * time // len(speeds)), math.ceil(time)
    memory = min(each for each in (_memory(root), allowed.memory) if each is not None)
    # Its size and not what is free, which would make every scan a change to the node.
    disk = shutil.disk_usage(root).total
    attributes = _system_attributes(root) | {
        "cpu.modelname": first_match(r"^model name\s*: *(.+)", cpuinfo),
        "cpu.frequency": max(speeds),
        **dict.fromkeys(("cpu.numcores", "cpu.reservablecores"), cores),
        **dict.fromkeys(("cpu.totalcompute", "cpu.usablecompute"), cpu),
        "memory.totalbytes": memory,
        "unique.storage.bytestotal": disk,
    }
    return {
        "cpu": cpu,
        "cores": cores,
        "memory": max(1, memory >> 20),
        "disk": max(1, min(disk >> 20, limits.AMOUNT)),
        "attributes": {key: str(value) for key, value in sorted(attributes.items()) if value},
    }


def _core_speeds(root: Path, cpuinfo: str, allowed: Collection[int] | None) -> list[int]:
    """In MHz, for each logical processor that is allowed."""
    listed = re.findall(r"^processor\s*: *([0-9]{1,9})", cpuinfo, re.MULTILINE)
    if cpuinfo and not listed:
        log.warning("proc/cpuinfo lists no processors; counting those of this machine")
    cores = [*map(int, listed or range(os.cpu_count() or 1))]
    # LXCFS lists only a container's own processors, and numbers them afresh.
    if allowed and len(allowed) != len(cores):
        cores = [each for each in cores if each in allowed] or cores[: len(allowed)]
    usual = _usual_speed(cpuinfo)
    return [_top_speed(root, each) or usual for each in cores]


def _top_speed(root: Path, core: int) -> int:
    khz = read_or_empty(root / f"sys/devices/system/cpu/cpu{core}/cpufreq/cpuinfo_max_freq")
    return int(khz) // 1000 if re.fullmatch("[0-9]{1,8}", khz) else 0


def _usual_speed(cpuinfo: str) -> int:
    """The rated speed goes first, as `cpu MHz` may follow the load."""
    rated = first_match(r"^model name.*@ *([0-9]{1,2}\.[0-9]+) *GHz", cpuinfo)
    present = first_match(r"^cpu MHz\s*: *([0-9]{1,5}(?:\.[0-9]+)?)\s*$", cpuinfo)
    return round(float(rated or 0) * 1000) or round(float(present or 0)) or _ASSUMED_MHZ


def _memory(root: Path) -> int:
    """In bytes."""
    meminfo = read_or_empty(root / "proc/meminfo")
    if kibibytes := int(first_match(r"^MemTotal: *([0-9]{1,12}) kB", meminfo) or 0):
        return kibibytes << 10
    if meminfo:
        log.warning("proc/meminfo gives no MemTotal; taking the memory of this machine")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SYSTEMS = {"rhel": "redhat", "amzn": "amazon", "ol": "oracle"}
_ROUTE = re.compile(
    r"^(\S+)\s+([0-9A-F]{8})\s+\S+(?:\s+\S+){3}\s+([0-9]{1,10})\s+([0-9A-F]{8})", re.MULTILINE
)


def host_name(root: Path) -> str:
    """Find the machine's name."""
    return read_or_empty(root / "proc/sys/kernel/hostname") or platform.node() or "local"


def _system_attributes(root: Path) -> dict[str, str]:
    """Read the attributes of the kernel and the system. Those that are not known are empty."""
    release = read_or_empty(root / "etc/os-release") or read_or_empty(root / "usr/lib/os-release")
    name, version = (
        first_match(f"""^{key}=["']?([^"'\n]*)""", release) for key in ("ID", "VERSION_ID")
    )
    kernel, mac_version = platform.system().lower(), platform.mac_ver()[0]
    return {
        "unique.hostname": host_name(root),
        "unique.network.ip-address": _address(root),
        "kernel.name": kernel,
        "kernel.version": read_or_empty(root / "proc/sys/kernel/osrelease") or platform.release(),
        "kernel.arch": platform.machine(),
        "cpu.arch": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os.name": _SYSTEMS.get(name, name) or kernel,
        "os.version": version or mac_version,
        "os.signals": ",".join(sorted(signal.Signals.__members__)),
    }


def _address(root: Path) -> str:
    """The IPv4 address on the default route's interface, or the only one that the machine has."""
    trie = read_or_empty(root / "proc/net/fib_trie")
    listed = re.findall(r"-- ((?:[0-9]{1,3}\.){3}[0-9]{1,3})\n(?: +/.*\n)*? +/32 host LOCAL", trie)
    own = [each for each in dict.fromkeys(listed) if not each.startswith("127.")]
    table = read_or_empty(root / "proc/net/route")
    routes = [
        (interface, _number(network), int(metric), _number(mask))
        for interface, network, metric, mask in _ROUTE.findall(table)
    ]
    defaults = ((metric, interface) for interface, _, metric, mask in routes if not mask)
    _, default = min(defaults, default=(0, ""))
    networks = [(net, mask) for interface, net, _, mask in routes if mask and interface == default]
    near = (each for each in own for net, mask in networks if int(IPv4Address(each)) & mask == net)
    return next(near, own[0] if len(own) == 1 else "")


def _number(digits: str) -> int:
    """The kernel prints an address in the machine's own byte order."""
    return int.from_bytes(bytes.fromhex(digits), sys.byteorder)
