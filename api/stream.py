"""The event stream. It reads the store's log a page at a time, so a slow reader costs little.

A page may end in the middle of a commit's line, and no snapshot is kept between pages.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

import orjson

from ..state.log import Entry, entries
from ..state.snapshot import Snapshot
from ..structs import Conflict
from ..structs.codec.nomad.api_events import EventFilter
from .runtime import Runtime
from .spool import SMALL, Overloaded, Spool

_COMMITS_IN_PAGE, _EVENTS_IN_PAGE, _BYTES_IN_PAGE = 20, 1000, 2**20
_SLICE = 32
_HEARTBEAT = 10
"""Seconds. An empty line keeps proxies from closing a quiet stream."""


class _Cursor(NamedTuple):
    since: int
    """Every commit up to this index has been sent whole."""
    events: int = 0
    """How many have been read of the next commit."""
    in_line: bool = False
    """Whether any of those was sent."""


class _Page:
    """The text that follows a cursor, and the cursor after it."""

    def __init__(self, wanted: EventFilter, cursor: _Cursor, snapshot: Snapshot) -> None:
        self._wanted, self._events = wanted, 0
        self.text, self.cursor, self.is_last = bytearray(), cursor, False
        # As in Nomad, an index that is no longer kept starts at the oldest that is.
        if cursor.since < (oldest := snapshot.head["trimmed_index"]):
            if cursor.in_line:
                raise Conflict("an event stream's reader has fallen behind the log")
            self.cursor = _Cursor(oldest)
        since = min(self.cursor.since, snapshot.index)
        for count, entry in enumerate(entries(snapshot, since, wanted.kinds, _COMMITS_IN_PAGE), 1):
            if not self._add(entry) or count == _COMMITS_IN_PAGE:
                return
        self.cursor, self.is_last = _Cursor(max(self.cursor.since, snapshot.index)), True

    def _add(self, entry: Entry) -> bool:
        """Add as much of a commit as fits, and say whether that was all of it."""
        _, start, in_line = self.cursor
        for read in range(start, entry.size, _SLICE):
            if self._events >= _EVENTS_IN_PAGE or len(self.text) >= _BYTES_IN_PAGE:
                self.cursor = _Cursor(entry.index - 1, read, in_line)
                return False
            self._events += len((commit := entry.commit(read, read + _SLICE)).events)
            if line := self._wanted.line(commit):
                self.text += b"," if in_line else b'{"Index":%d,"Events":[' % entry.index
                self.text += orjson.dumps(line["Events"])[1:-1]
                in_line = True
        self.text += b"]}\n" if in_line else b""
        self.cursor = _Cursor(entry.index)
        return True


async def lines(runtime: Runtime, wanted: EventFilter, first_index: int) -> AsyncIterator[bytes]:
    cursor = _Cursor(max(first_index - 1, 0))
    with runtime.waiters.waiting([(kind, "") for kind in wanted.kinds]) as waiter:
        yield b"{}\n"
        while cursor.in_line or not waiter.released:
            text, cursor, is_last = await _next_page(runtime, wanted, cursor)
            if isinstance(text, Spool):
                async for piece in text.pieces():
                    yield piece
            elif text:
                yield text
            if is_last and not await waiter.wait(_HEARTBEAT):
                yield b"{}\n"


async def _next_page(
    runtime: Runtime, wanted: EventFilter, cursor: _Cursor
) -> tuple[bytes | Spool, _Cursor, bool]:
    def read(snapshot: Snapshot) -> tuple[bytes | Spool, _Cursor, bool]:
        page = _Page(wanted, cursor, snapshot)
        if len(page.text) <= SMALL:
            return bytes(page.text), page.cursor, page.is_last
        (spool := Spool(runtime.spools)).write(page.text)
        return spool, page.cursor, page.is_last

    try:
        return await runtime.read(read)
    except Overloaded:
        await asyncio.sleep(_HEARTBEAT)
        return b"", cursor, False
