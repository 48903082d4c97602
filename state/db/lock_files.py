"""Files beside a store, by whose locks processes show that they are alive."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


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
