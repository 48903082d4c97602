"""The file in which `server --agent` tells its own account its address and token."""

import json
import os
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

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


def read(location: str) -> ServerFile | None:
    """Read a store's file, if it has one. Another account's is refused, as it could lead astray."""
    path = beside(location, ".server")
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if status.st_uid != os.geteuid():
        raise SteppeError(f"{path} is another account's; give --address and a token of your own")
    try:
        return ServerFile(**json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise SteppeError(f"{path} is damaged; delete it and restart the server") from None


def write(location: str, content: ServerFile) -> Path:
    """Replace a store's file in one step, by one that only its owner can read."""
    path = beside(location, ".server")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=path.name, delete=False) as new:
        json.dump(content._asdict(), new)
        new.flush()
        os.fsync(new.fileno())
    return Path(new.name).replace(path)
