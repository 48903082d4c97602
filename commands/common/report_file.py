"""Writing a report to a file that the user names. It replaces only an earlier report."""

import os
import re
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...structs import SteppeError
from ...structs.codec.sqlite_files import first_bytes, is_part_of_database
from . import store

_REPORT = re.compile(
    rb"<!doctype html>.*Content-Security-Policy.*<title>Steppe (cluster|simulation)</title>", re.S
)
_HEAD_BYTES = 1024


class ReportFile:
    """A file to write a report to. Make it before the long work, as it checks the name.

    A `private` report shows what a store holds, so a new one is its owner's alone.
    """

    def __init__(self, name: str, *, private: bool, inputs: Sequence[str] = ()) -> None:
        self._name, self._inputs = name, inputs
        self._path, self._new_mode = Path(os.path.realpath(name)), 0o600 if private else 0o666
        with self._refusing():
            if not self._is_stream():
                self._check()
                with self._draft():  # the one sure test of the folder
                    pass

    def write(self, page: str) -> None:
        """Write the whole page, or leave the file as it was."""
        with self._refusing():
            if self._is_stream():
                Path(self._name).write_bytes(page.encode())
                return
            with self._draft() as (draft, file):
                file.write(page.encode())
                file.flush()
                os.fsync(file.fileno())
                self._check()  # another file may have come meanwhile
                draft.replace(self._path)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise SteppeError(f'cannot write the report to "{self._name}": {reason}') from None

    def _is_stream(self) -> bool:
        return Path(self._name).is_fifo() or Path(self._name).is_char_device()

    def _check(self) -> None:
        if reason := self._objection():
            raise OSError(reason)

    def _objection(self) -> str:
        path = self._path
        if path.is_dir() and self._name:
            return "it is a folder"
        if self._name in ("", "-") or self._name.endswith(os.sep):
            return "name a file, such as report.html"
        if not path.parent.is_dir():
            return "its folder does not exist"
        if any(os.path.realpath(each) == str(path) for each in self._inputs):
            return "it is one of the inputs"
        if str(path) in store.files():
            return "it is the store"
        if is_part_of_database(path):
            return "it is a database, or part of one"
        if os.path.lexists(path) and not _is_replaceable(path):
            return "it exists, and is not one of Steppe's reports; give another name, or remove it"
        return "it is read-only" if path.exists() and not os.access(path, os.W_OK) else ""

    @contextmanager
    def _draft(self) -> Iterator[tuple[Path, BinaryIO]]:
        """Open a new file beside the report, which nobody can read who could not read that."""
        draft = self._path.with_name(f".steppe-{secrets.token_hex(8)}")
        earlier = self._path.stat() if self._path.exists() else None
        mode = 0o600 if earlier else self._new_mode
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if earlier:
                    _give_access_of(earlier, descriptor)
                yield draft, file
        finally:
            draft.unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    head = first_bytes(str(path), _HEAD_BYTES)
    return path.is_file() and (not head or _REPORT.match(head) is not None)


def _give_access_of(earlier: os.stat_result, descriptor: int) -> None:
    """Copy a file's owner, group and mode, as far as that is allowed."""
    with suppress(OSError):
        os.fchown(descriptor, -1, earlier.st_gid)
        os.fchown(descriptor, earlier.st_uid, -1)
    same_group = os.fstat(descriptor).st_gid == earlier.st_gid
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, stat.S_IMODE(earlier.st_mode) & (0o777 if same_group else 0o707))
