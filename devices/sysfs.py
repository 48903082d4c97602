"""Reading the small files and links of /sys and /proc."""

import re
from pathlib import Path

from ..structs.errors import brief


def read(path: Path) -> str:
    """Read a small file as text, without the space around it."""
    return path.read_text(encoding="utf-8", errors="replace").strip()


def read_or_empty(path: Path) -> str:
    """Read a small file, or nothing if it cannot be read."""
    try:
        return read(path)
    except OSError:
        return ""


def first_match(pattern: str, text: str) -> str:
    """The pattern's first group, on any line; empty if there is no match."""
    match = re.search(pattern, text, re.MULTILINE)
    return match[1].strip() if match else ""


def read_matching(path: Path, pattern: str, what: str) -> str:
    """Read a file in lower case. Raises OSError, or ValueError if it holds something else."""
    if not re.fullmatch(pattern, text := read(path).lower()):
        raise ValueError(f"{path.name} holds {brief(text)!r}, which is not {what}")
    return text


def optional_count(path: Path) -> int:
    """0 if there is no such file."""
    try:
        return int(read_matching(path, "[0-9]{1,18}", "a whole number"))
    except FileNotFoundError:
        return 0


def link_parts(path: Path) -> tuple[str, ...]:
    """The components of a link's target, which need not exist. Anything else has none."""
    return path.readlink().parts if path.is_symlink() else ()
