"""Telling a SQLite database's files from others.

Look at a file only while the store is closed: closing it drops this process's locks on it.
"""

import os
from pathlib import Path

ENDINGS = ("-wal", "-shm", "-journal")
"""SQLite takes a file with a store's name and one of these for its own, and may delete it."""
_SIGNATURE = b"SQLite format 3\0"


def is_part_of_database(name: str | os.PathLike[str]) -> bool:
    """Whether a path leads to a database, or to a name that one keeps for a companion."""
    path = os.path.realpath(name)
    owners = {path.removesuffix(suffix) for suffix in ("", *ENDINGS)}
    return any(first_bytes(each, len(_SIGNATURE)) == _SIGNATURE for each in owners)


def first_bytes(path: str, count: int) -> bytes:
    """Read the start of a plain file. Any other gives nothing, as reading a pipe could hang."""
    if not Path(path).is_file():
        return b""
    with Path(path).open("rb") as file:
        return file.read(count)
