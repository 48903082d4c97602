"""How a process that takes heartbeats, and is no server, shows the others that it is running.

A paused process can say nothing, so a running one keeps renewing a sign. It is kept outside the
store, where it needs no write lock, and it ends with its process.
"""

import glob
import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ...structs import StoreError
from ..times import from_column, to_column
from .link import Link
from .servers import is_held, new_lock, new_number

_SIGN = re.compile(r"steppe (\d{16}) (\d{16}) (\d{16})")
"""It fits in the 63 bytes of a PostgreSQL session's name."""


class Sign(NamedTuple):
    """What a beacon shows: when its process last ran, and when it was paused."""

    running_at: datetime
    paused_from: datetime
    """With `paused_until`, it spans every pause that the process may not have stored yet."""
    paused_until: datetime

    def __str__(self) -> str:
        return " ".join(["steppe", *(f"{to_column(each):016}" for each in self)])


class Handle(Protocol):
    """The open file or connection that keeps a beacon lit."""

    def fileno(self) -> int: ...
    def close(self) -> None: ...


H = TypeVar("H", bound=Handle)


class Beacon(Generic[H]):
    """Shows this process's sign and reads others'. On a fault it goes out until it is lit again."""

    def __init__(self) -> None:
        self._number, self._guard = new_number(), threading.Lock()
        self._lit: tuple[H, weakref.finalize[..., Beacon[H]]] | None = None
        _BEACONS.add(self)

    def _open(self, ending: ExitStack) -> H:
        raise NotImplementedError

    def _write(self, handle: H, text: str) -> None:
        raise NotImplementedError

    def _read(self, link: Link) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each beacon that is lit."""
        raise NotImplementedError

    @property
    def is_lit(self) -> bool:
        return self._lit is not None

    def light(self, sign: Sign) -> None:
        with self._guard, suppress(OSError, StoreError), ExitStack() as ending:
            if not self._lit:
                self._write(handle := self._open(ending), str(sign))
                self._lit = handle, weakref.finalize(self, _end, self._guard, ending.pop_all())

    def renew(self, sign: Sign) -> None:
        try:
            with self._guard:
                if (lit := self._lit) and lit[1].alive:
                    self._write(lit[0], str(sign))
        except (OSError, StoreError):
            self.put_out()

    def put_out(self) -> None:
        with self._guard:
            lit, self._lit = self._lit, None
        if lit:
            lit[1]()

    def others(self, link: Link) -> list[Sign]:
        found = (_SIGN.fullmatch(text) for each, text in self._read(link) if each != self._number)
        return [Sign(*(from_column(int(n)) for n in each.groups())) for each in found if each]

    def disown(self) -> None:
        """Let go of it in a forked child, which would keep it lit after its parent had ended."""
        lit, self._lit = self._lit, None
        self._number, self._guard = new_number(), threading.Lock()
        if lit and lit[1].detach():
            with Path(os.devnull).open("wb") as nowhere:
                # Closing the descriptor itself would say goodbye on the parent's connection.
                os.dup2(nowhere.fileno(), lit[0].fileno(), inheritable=False)
            lit[0].close()


def _end(guard: threading.Lock, ending: ExitStack) -> None:
    with guard, suppress(OSError):
        ending.close()


class FileBeacon(Beacon[Handle]):
    """A beacon in a locked file beside the store."""

    def __init__(self, store: Path) -> None:
        super().__init__()
        self._store, self._prefix = store, f"{store.name}-listener-"

    def _open(self, ending: ExitStack) -> Handle:
        path = self._store.with_name(f"{self._prefix}{self._number}")
        file = ending.enter_context(new_lock(path, self._store))
        ending.callback(path.unlink)
        return file

    def _write(self, handle: Handle, text: str) -> None:
        if not os.fstat(handle.fileno()).st_nlink:
            raise FileNotFoundError
        os.pwrite(handle.fileno(), text.encode(), 0)

    def _read(self, link: Link) -> Iterator[tuple[int, str]]:
        """Also delete those of killed processes. A file is locked before it is written."""
        for path in self._store.parent.glob(f"{glob.escape(self._prefix)}{'[0-9]' * 10}"):
            with suppress(OSError, UnicodeError):
                text = path.read_text("ascii")
                if is_held(path):
                    yield int(path.name.removeprefix(self._prefix)), text
                elif _SIGN.fullmatch(text):
                    path.unlink()


_BEACONS: "weakref.WeakSet[Beacon[Any]]" = weakref.WeakSet()


def _disown_all() -> None:
    for each in _BEACONS:
        each.disown()


os.register_at_fork(after_in_child=_disown_all)
