"""What this process may use of the machine: its cgroups, of version 1 or 2, and its affinity."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..structs import limits
from .sysfs import first_match, read_or_empty

_MEMORY = {
    **dict.fromkeys(("memory.max", "memory.high", "memory.limit_in_bytes"), "^([0-9]{1,20})$"),
    # In version 1, this also tells of the groups above a container, which it cannot see.
    "memory.stat": "^hierarchical_memory_limit ([0-9]{1,20})$",
}
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", re.MULTILINE)


class CgroupLimits(NamedTuple):
    """What a cgroup allows. Each is None where there is no limit."""

    memory: int | None
    """In bytes."""
    processors: frozenset[int] | None
    quota: Fraction | None
    """How many processors' worth of time."""


def read_limits(root: Path) -> CgroupLimits:
    """The tightest limits of the process's own groups and of those above them."""
    status = read_or_empty(root / "proc/self/status")
    affinity = _processors(first_match(r"^Cpus_allowed_list:\s*(\S+)", status))
    # The nearest cpuset already allows for those above it.
    cpuset = next(filter(None, map(_cpuset, _groups(root, "cpuset"))), None)
    return CgroupLimits(
        memory=min((n for each in _groups(root, "memory") for n in _memory(each)), default=None),
        processors=(affinity and cpuset and affinity & cpuset) or affinity or cpuset or None,
        quota=min(filter(None, map(_quota, _groups(root, "cpu"))), default=None),
    )


def _groups(root: Path, controller: str) -> list[Path]:
    """The folders of the process's group and of those above it, nearest first."""
    own = read_or_empty(root / "proc/self/cgroup")
    in_version_1 = first_match(rf"^[0-9]+:(?:[^:\n]*,)?{controller}(?:,[^:\n]*)?:(/.*)", own)
    path = PurePosixPath(in_version_1 or first_match("^0::(/.*)", own) or "/")
    for top, point in _mounts(root, controller if in_version_1 else None):
        if path.is_relative_to(top) and ".." not in (below := path.relative_to(top)).parts:
            return [root / point.lstrip("/") / each for each in (below, *below.parents)]
    return []


def _mounts(root: Path, controller: str | None) -> Sequence[tuple[str, str]]:
    """For each mount of a controller of version 1, or of version 2: its top group, and its place.

    The usual places come last.
    """
    found = [
        (_unescaped(top), _unescaped(point))
        for top, point, kind, options in _MOUNT.findall(read_or_empty(root / "proc/self/mountinfo"))
        if (controller in options.split(",") if controller else kind == "cgroup2")
    ]
    usual = root.glob(f"sys/fs/cgroup/*{controller}*") if controller else ()
    names = [each.name for each in usual if controller in each.name.split(",")]
    return [*found, *(("/", f"/sys/fs/cgroup/{name}") for name in names or [""])]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _memory(group: Path) -> Iterator[int]:
    found = (first_match(each, read_or_empty(group / name)) for name, each in _MEMORY.items())
    return map(int, filter(None, found))


def _cpuset(group: Path) -> frozenset[int]:
    names = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus")
    return _processors(next(filter(None, (read_or_empty(group / name) for name in names)), ""))


def _processors(text: str) -> frozenset[int]:
    """Read a list such as `0-3,8`."""
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    most = 2 * limits.CORES_IN_NODE
    return frozenset().union(*(range(int(a), min(int(b or a) + 1, most)) for a, b in spans))


def _quota(group: Path) -> Fraction | None:
    version_1 = (read_or_empty(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    text = read_or_empty(group / "cpu.max") or " ".join(version_1)
    match = re.fullmatch("([0-9]{1,20}) ([1-9][0-9]{0,19})", text)
    return Fraction(int(match[1]), int(match[2])) if match else None
