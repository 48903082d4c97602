"""The files that make up a SQLite database, which no other output may take the place of.

Look at a file only while the store is closed: closing it drops this process's locks on it.
"""

import os
from pathlib import Path

_SIGNATURE = b"SQLite format 3\0"


def _suffixes() -> tuple[str, ...]:
    from ...state.db.files import ENDINGS  # the store's package is too slow to import for `--help`

    return "", *ENDINGS


def files_of(database: str) -> list[str]:
    """A database's own file and its companions, whether or not they exist."""
    return [os.path.realpath(database) + suffix for suffix in _suffixes()]


def is_part_of_database(name: str | os.PathLike[str]) -> bool:
    """Whether a path leads to a database, or to a name that one keeps for a companion."""
    path = os.path.realpath(name)
    owners = {path.removesuffix(suffix) for suffix in _suffixes()}
    return any(first_bytes(each, len(_SIGNATURE)) == _SIGNATURE for each in owners)


def first_bytes(path: str, count: int) -> bytes:
    """The start of a plain file. Any other gives nothing, as reading a pipe could hang."""
    if not Path(path).is_file():
        return b""
    with Path(path).open("rb") as file:
        return file.read(count)
