"""The event stream. It reads the store's log, so a slow reader costs nobody else anything."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

import orjson

from ..state.log import commits
from ..state.snapshot import Snapshot
from ..structs.api_events import EventFilter
from .runtime import Runtime

_PAGE = 10
_HEARTBEAT = 10
"""Seconds. An empty line keeps proxies from closing a quiet stream."""


class _Page(NamedTuple):
    lines: list[bytes]
    read_to: int
    more: bool


def _page(wanted: EventFilter, since: int, snapshot: Snapshot) -> _Page:
    """As in Nomad, an index that is no longer kept starts at the oldest that is."""
    since = max(since, snapshot.head["trimmed_index"])
    found = commits(snapshot, min(since, snapshot.index), kinds=wanted.kinds, limit=_PAGE)
    lines = [orjson.dumps(line) + b"\n" for line in map(wanted.line, found) if line]
    more = len(found) == _PAGE
    return _Page(lines, found[-1].index if more else max(since, snapshot.index), more)


async def lines(runtime: Runtime, wanted: EventFilter, first_index: int) -> AsyncIterator[bytes]:
    since = max(first_index - 1, 0)
    with runtime.waiters.waiting([(kind, "") for kind in wanted.kinds]) as waiter:
        yield b"{}\n"
        while not waiter.released:
            page = await runtime.read(partial(_page, wanted, since))
            for line in page.lines:
                yield line
            since = page.read_to
            if not page.more and not await waiter.wait(_HEARTBEAT):
                yield b"{}\n"
