"""Noticing that the files of an open SQLite store were deleted, moved, replaced or cut short.

SQLite trusts the index. It would write on past a part of the log that is gone, and then copy the
hole into the file. The offsets are part of SQLite's file format.

SQLite would go on with those that it has open, and acknowledge writes that nobody can find again.
"""

import os
import sqlite3
import struct
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from .files import Files, belong_together, marks_of, size_of, stat_of

_Identity = tuple[int, int] | None
_OVERWRITTEN = "it was overwritten"
_OPEN_FILES = Path("/proc/self/fd")


def _identity(found: os.stat_result | None) -> _Identity:
    return found and (found.st_dev, found.st_ino)


def _version(found: os.stat_result | None) -> object:
    return found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns)


class Watch:
    """Looks at an open store's files, and salvages what it can once they are lost.

    It keeps a read-only connection, the witness, so that no process removes the log as unused.
    The last connection to close copies its log into the file and deletes whatever has the log's
    name. A read-only one does neither, so the witness closes last once the store is lost.
    """

    def __init__(self, files: Files, read_only: str | None) -> None:
        self._files, self._paths = files, [str(files.path), str(files.log), str(files.index)]
        self._is_frozen = read_only not in (None, "mode=ro")
        """It is read without locks, which is safe only while nobody writes."""
        file = stat_of(files.path)
        self._alone, self._version = files.marks_without_log(), _version(file)
        self._witness = files.connect(read_only or "mode=ro")
        try:
            self.id, _, self._is_shared = marks_of(self._witness)
            self._headers = None if read_only or not files.index.exists() else LogHeaders(files)
        except (sqlite3.Error, OSError):
            self._witness.close()
            raise
        self._ours = [*map(_identity, [file, stat_of(files.log), stat_of(files.index)])]
        self.reading = threading.Lock()
        self._log_is_damaged = f"{files.log.name} was cut short or overwritten"
        self.lost = ""
        """What has happened to the store, if anything. It is final."""
        self.log_is_marked = self._is_shared
        """Whether this process has put the store's ID in the log since the file last changed."""

    def look(self) -> str:
        """Update `lost`, and return it."""
        if not self.lost and (cause := self._change()):
            self.lost = cause
        return self.lost

    def _change(self) -> str:
        found = [*map(stat_of, self._paths)]
        if [*map(_identity, found)] != self._ours:
            names = ("it", self._files.log.name, self._files.index.name)
            for name, each, ours in zip(names, found, self._ours, strict=True):
                if _identity(each) != ours:
                    fate = "deleted or moved" if each is None else "replaced" if ours else "made"
                    return f"{name} was {fate}"
        if (headers := self._headers) and not headers.agree():
            return self._log_is_damaged
        # A host's own checkpoints leave the file half written at times, so only the history tells.
        if not self._is_shared and (version := _version(found[0])) != self._version:
            # A checkpoint changes the file too. If it cannot be read now, the next look tells.
            with self.reading, suppress(sqlite3.Error):
                # A page that is read while it is being written can be torn, but hardly twice.
                if self._is_frozen or not (self._is_still_ours() or self._is_still_ours()):
                    return _OVERWRITTEN
                self._version, self.log_is_marked = version, False
        return ""

    def _is_still_ours(self) -> bool:
        alone = self._files.marks_without_log()
        if alone.id != self.id or alone.last_index < self._alone.last_index:
            return False
        self._alone = alone
        return belong_together(alone, marks_of(self._witness))

    def salvage(self, connection: sqlite3.Connection, *, just_wrote: bool) -> None:
        """Keep a lost store's last commits, and keep its log from harming a file in its place."""
        if self._is_shared:
            return  # the host may still be using those files
        if self.lost == self._log_is_damaged:
            return  # the next to open the store finds what is whole in it
        files, (ours, our_log, our_index) = self._files, self._ours
        file, log = stat_of(files.file), stat_of(files.log)
        in_place, has_log = _identity(file) == ours, _identity(log) == our_log
        replaced = not in_place or (self.lost == _OVERWRITTEN)
        if replaced and has_log and not just_wrote and _is_newer(log, file):
            return  # another process has used it with the new file
        place = files.file if in_place else _place_of(ours)
        if place and not (in_place and replaced) and not stat_of(f"{place}-wal"):
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if replaced and has_log:
            if log and size_of(files.log):
                files.log.replace(files.place_for_lost(log))
            files.log.unlink(missing_ok=True)
        if replaced and _identity(stat_of(files.index)) == our_index:
            files.index.unlink()

    def close(self) -> None:
        self._headers = None
        self._witness.close()


def _is_newer(log: os.stat_result | None, file: os.stat_result | None) -> bool:
    return bool(log and file and log.st_mtime_ns > file.st_ctime_ns)


def _place_of(identity: _Identity) -> Path | None:
    """Find the present path of a file that this process has open. Only Linux tells."""
    for descriptor in _OPEN_FILES.glob("*"):
        with suppress(OSError):
            if _identity(descriptor.stat()) == identity and descriptor.readlink().exists():
                return descriptor.readlink()
    return None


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
