"""A machine's name, system and address, under the names of Nomad's attributes."""

import platform
import re
import signal
import sys
from ipaddress import IPv4Address
from pathlib import Path

from .sysfs import first_match, read_or_empty

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SYSTEMS = {"rhel": "redhat", "amzn": "amazon", "ol": "oracle"}
_ROUTE = re.compile(
    r"^(\S+)\s+([0-9A-F]{8})\s+\S+(?:\s+\S+){3}\s+([0-9]{1,10})\s+([0-9A-F]{8})", re.MULTILINE
)


def host_name(root: Path) -> str:
    """Find the machine's name."""
    return read_or_empty(root / "proc/sys/kernel/hostname") or platform.node() or "local"


def attributes(root: Path) -> dict[str, str]:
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
    routes = [
        (interface, _number(network), int(metric), _number(mask))
        for interface, network, metric, mask in _ROUTE.findall(
            read_or_empty(root / "proc/net/route")
        )
    ]
    defaults = ((metric, interface) for interface, _, metric, mask in routes if not mask)
    _, default = min(defaults, default=(0, ""))
    networks = [(net, mask) for interface, net, _, mask in routes if mask and interface == default]
    near = (each for each in own for net, mask in networks if int(IPv4Address(each)) & mask == net)
    return next(near, own[0] if len(own) == 1 else "")


def _number(digits: str) -> int:
    """The kernel prints an address in the machine's own byte order."""
    return int.from_bytes(bytes.fromhex(digits), sys.byteorder)
