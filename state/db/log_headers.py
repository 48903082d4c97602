"""Whether SQLite's log still holds the commits that its index lists.

SQLite trusts the index. It would write on past a part of the log that is gone, and then copy the
hole into the file. The offsets are part of SQLite's file format.
"""

import os
import struct
import weakref
from contextlib import suppress
from pathlib import Path

from .files import Files

_INDEX_HEADER = struct.Struct("=14xHI12x8s8x")
"""The size of a page, the number of frames, and the log's salt."""
_LOG_HEADER, _FRAME_HEADER, _SALT_AT = 32, 24, 16


class _Descriptor:
    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number).atexit = False


_INDEXES: list[tuple[os.stat_result, _Descriptor]] = []
"""Closing one would release this process's locks on it, so each is kept until it is deleted."""


class LogHeaders:
    """Compares the header of a store's log with that of its index."""

    def __init__(self, files: Files) -> None:
        self._log, self._index = _Descriptor(files.log), _shared(files.index)

    def agree(self) -> bool:
        header = self._read_index()
        if len(header) < _INDEX_HEADER.size:
            return False
        page, frames, salt = _INDEX_HEADER.unpack(header)
        end = _LOG_HEADER + frames * (_FRAME_HEADER + (65_536 if page == 1 else page))
        log = self._log.number
        if not frames or (os.pread(log, len(salt), _SALT_AT) == salt and os.pread(log, 1, end - 1)):
            return True
        return self._read_index() != header  # before the log starts over, its index says so

    def _read_index(self) -> bytes:
        return os.pread(self._index.number, _INDEX_HEADER.size, 0)


def _shared(index: Path) -> _Descriptor:
    found = index.stat()
    for each, descriptor in [*_INDEXES]:
        if os.path.samestat(each, found):
            return descriptor
    _INDEXES.append((found, descriptor := _Descriptor(index)))
    return descriptor


def forget_deleted_indexes() -> None:
    """Close the descriptors of the indexes that have been deleted."""
    for each in [*_INDEXES]:
        if not os.fstat(each[1].number).st_nlink:
            with suppress(ValueError):  # another thread was first
                _INDEXES.remove(each)
