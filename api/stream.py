"""The event stream. It reads the store's log a page at a time, so a slow reader costs little.

A page may end in the middle of a commit's line, and no snapshot is kept between pages.
"""

import asyncio
from contextlib import closing
from functools import partial
from typing import NamedTuple

import orjson

from ..control import ActingCluster
from ..structs import Conflict, PermissionDenied
from ..structs.nomad.api_events import EventFilter
from .bodies import SMALL, Spool
from .calls import Call, Overloaded
from .replies import Pieces
from .runtime import Runtime

_EVENTS_IN_PAGE, _BYTES_IN_PAGE = 1000, 2**20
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
    is_at_end: bool = False


async def lines(runtime: Runtime, call: Call, wanted: EventFilter, first_index: int) -> Pieces:
    """Yield the stream's text. An index that is no longer kept starts at the oldest that is."""
    cursor = _Cursor(max(first_index - 1, 0))
    read_page = partial(_held_page, runtime, call.cluster, wanted)
    with runtime.waiters.waiting([(kind, "") for kind in wanted.kinds], call.departure) as waiter:
        yield b"{}\n"
        while cursor.in_line or not waiter.released:
            try:
                text, cursor = await runtime.read(partial(read_page, cursor))
            except PermissionDenied:  # its token has expired, or has been revoked
                return
            except Overloaded:
                await asyncio.sleep(_HEARTBEAT)
                continue
            if isinstance(text, Spool):
                async for piece in text.pieces():
                    yield piece
            elif text:
                yield text
            if cursor.is_at_end and not await waiter.wait(_HEARTBEAT):
                yield b"{}\n"


def _held_page(
    runtime: Runtime, cluster: ActingCluster, wanted: EventFilter, at: _Cursor
) -> tuple[bytes | Spool, _Cursor]:
    text, cursor = _page(runtime, cluster, wanted, at)
    if text:
        cluster.whoami()  # the page may hold what was written after a revocation
    if len(text) <= SMALL:
        return bytes(text), cursor
    (spool := Spool(runtime.spools)).write(text)
    return spool, cursor


def _page(
    runtime: Runtime, cluster: ActingCluster, wanted: EventFilter, cursor: _Cursor
) -> tuple[bytearray, _Cursor]:
    """Read the text that follows a cursor, and return it with the cursor after it."""
    with cluster.reading() as view:
        text, events, latest = bytearray(), 0, view.index
    since, skip, in_line, _ = cursor
    slices = runtime.host.read_log(since, skip, wanted.kinds, limit=_EVENTS_IN_PAGE, size=_SLICE)
    with closing(slices):
        for commit, rest in slices:
            if in_line and commit.index != since + 1:
                break
            if line := wanted.line(view.shown(commit)):
                text += b"," if in_line else b'{"Index":%d,"Events":[' % commit.index
                text += orjson.dumps(line["Events"])[1:-1]
                in_line = True
            if in_line and not rest:
                text += b"]}\n"
                in_line = False
            since, events = commit.index - bool(rest), events + len(commit.events)
            if events >= _EVENTS_IN_PAGE or len(text) >= _BYTES_IN_PAGE:
                return text, _Cursor(since, rest, in_line)
    if in_line:
        raise Conflict("an event stream's reader has fallen behind the log")
    return text, _Cursor(max(since, latest), is_at_end=True)
