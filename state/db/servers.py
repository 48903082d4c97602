"""The servers of a store: which of them are alive, and up to when each has stored what it heard.

Each has a row, and holds a lock that ends with its process but outlasts a pause. So a row with no
lock is that of a server which has stopped.
"""

import fcntl
import os
import secrets
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Protocol

from ...structs import StoreError
from ...structs.codec.packing import pack_plain, unpack_plain
from ..times import from_column, to_column
from .link import Link
from .named_rows import read_named, write_named

_KIND = "server"
_NOBODY = 0


class Locks(Protocol):
    """The locks by which servers show that they are alive. A server is known by a number."""

    def hold(self, number: int) -> None:
        """Take a server's lock, unless it has it."""

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        """Return those of these servers that are alive."""
        ...

    def drop(self, number: int) -> None:
        """Give up a lock, or clear away that of a server which has stopped."""


def new_number() -> int:
    """Draw a server's number. It fits in half of an advisory lock's key, above the fixed ones."""
    return 2**30 + secrets.randbits(30)


def heard_until(link: Link) -> dict[int, datetime]:
    """Return, for each server, a time by which every heartbeat that had reached it was stored."""
    rows = read_named(link, _KIND).items()
    return {int(name): from_column(unpack_plain(body)) for name, body in rows}


def save_server(link: Link, number: int, heard: datetime) -> None:
    """Record up to when a server has stored what it heard."""
    write_named(link, _KIND, {str(number): pack_plain(to_column(heard))})


def delete_servers(link: Link, numbers: Collection[int]) -> None:
    """Delete servers' rows."""
    write_named(link, _KIND, dict.fromkeys(map(str, numbers)))


def mark_as_copy(link: Link) -> None:
    """Make it a store whose only server has stopped, since no heartbeat reaches a copy."""
    delete_servers(link, heard_until(link))
    save_server(link, _NOBODY, from_column(0))


class FileLocks:
    """An empty file beside the store for each server. A lock on the store would upset SQLite's."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._own: dict[int, BinaryIO] = {}

    def _path(self, number: int) -> Path:
        return Path(f"{self._store.resolve()}-server-{number}")

    def hold(self, number: int) -> None:
        if (path := self._path(number)).exists():
            return
        self.drop(number)
        try:
            self._own[number] = new_lock(path, self._store)
        except OSError as error:
            raise StoreError(f"cannot write {path}: {error.strerror}") from None

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        return {each for each in numbers if is_held(self._path(each))}

    def drop(self, number: int) -> None:
        with suppress(OSError):
            self._path(number).unlink()
        if file := self._own.pop(number, None):
            file.close()


def new_lock(path: Path, store: Path) -> BinaryIO:
    """Make and lock a file for the same users as the store, whatever the umask."""
    like = store.stat()
    file = open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    for owner in ((-1, like.st_gid), (like.st_uid, -1)):
        with suppress(OSError):  # only root may give it away
            os.fchown(file.fileno(), *owner)
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(file.fileno(), like.st_mode & 0o666)
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_held(path: Path) -> bool:
    """Whether a file is locked. One that this user cannot read counts as held by nobody."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | PermissionError)
    return False
