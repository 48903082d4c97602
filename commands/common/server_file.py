"""The file in which `server --agent` tells its own account its address and token.

The server keeps it locked. It outlasts that, so that the next server has the same token.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...structs.errors import SteppeError


class ServerFile(NamedTuple):
    """How to reach the server of a store, as an operator."""

    address: str
    token: str
    cacert: str | None = None
    """Its own certificate, if it has one."""


def state_folder() -> Path:
    """Return where this account keeps what belongs to no store's folder."""
    if os.geteuid() == 0:
        return Path("/var/lib/steppe")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "steppe")


def beside(location: str, suffix: str) -> Path:
    """Name a file beside a store. For one that is no file, it is in the account's state folder."""
    path = location.removeprefix("sqlite:///")
    if "://" in path:
        return state_folder() / f"{sha256(path.encode()).hexdigest()[:16]}{suffix}"
    return Path(f"{os.path.realpath(path)}{suffix}")


def read(location: str, *, if_running: bool = True) -> ServerFile | None:
    """Read a store's file, as a rule only while its server lives: another may take its address.

    Another account's file is refused, as it could lead astray.
    """
    path = beside(location, ".server")
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if status.st_uid != os.geteuid():
        raise SteppeError(f"{path} is another account's; give --address and a token of your own")
    with path.open("rb") as file:
        if if_running and not _is_locked(file):
            return None
        try:
            return ServerFile(**json.load(file))
        except (ValueError, TypeError):
            raise SteppeError(f"{path} is damaged; delete it and restart the server") from None


def _is_locked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextmanager
def published(location: str, content: ServerFile) -> Iterator[Path]:
    """Replace a store's file by one that only its owner can read, and that is locked in a block."""
    path = beside(location, ".server")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=path.name, delete=False) as new:
        fcntl.flock(new, fcntl.LOCK_EX)
        json.dump(content._asdict(), new)
        new.flush()
        os.fsync(new.fileno())
        yield Path(new.name).replace(path)
