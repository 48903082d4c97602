"""Accepting connections, and no more of them than the process has file descriptors for.

Heartbeats must get in, and the store must be able to open its files. So blocking queries and
streams may take only part of the room, and when it is full, idle connections are closed.
"""

import asyncio
import errno
import logging
import math
import os
import resource
import select
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import nsmallest
from time import monotonic

from .protocol import Crowd, Protocol
from .waiters import Waiters

log = logging.getLogger("steppe")

BACKLOG = 4096
MOST_FILES = 2**17
"""Also a bound on the memory that connections take."""
_FOR_WAITERS, _FOR_WAITERS_AND_IDLE = 3 / 4, 7 / 8
"""Parts of the room."""
_FEWEST = 8
_AT_ONCE = 512
_RECOUNT = 1
"""Seconds for which a count of the descriptors that others use is trusted."""
_IDLE, _SLOW = 0.5, 10
"""Seconds before a connection may be closed: between requests, and in the middle of one."""
_RETRY = 0.01


def room_for_connections(connections: int) -> int:
    """Say how many may be open, given how many are. The rest of the process takes files too."""
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = MOST_FILES if soft == resource.RLIM_INFINITY else min(soft, MOST_FILES)
    try:
        used = len(os.listdir("/dev/fd"))  # noqa: PTH208 (quicker, and there may be many)
    except OSError as error:
        used = limit if error.errno in (errno.EMFILE, errno.ENFILE) else connections
    spare = min(max(48, limit // 8), 512, limit // 2)
    return max(_FEWEST, limit - spare - max(0, used - connections))


class Acceptor:
    """Accepts connections while there is room. Use it only on the event loop."""

    def __init__(self, waiters: Waiters) -> None:
        self._waiters, self._crowd = waiters, Crowd()
        self._most, self._counted_at = 0, -math.inf
        self._accepted, self._accepted_at = 0, -math.inf
        self._is_open = False
        self._connecting: set[asyncio.Task[None]] = set()

    def open(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        new_protocol: Callable[[Crowd], Protocol],
    ) -> None:
        self._listener, self._tls, self._new_protocol = listener, tls, new_protocol
        self._loop = asyncio.get_running_loop()
        listener.setblocking(False)
        self._is_open = True
        self._listen()

    def close(self) -> None:
        self._is_open = False
        self._loop.remove_reader(self._listener)
        self._listener.close()

    async def admit_all(self) -> None:
        """Wait until every connection that is queued now has been accepted."""
        last, poll = self._accepted + BACKLOG, select.poll()
        if self._is_open:
            poll.register(self._listener, select.POLLIN)
        while self._is_open and self._accepted < last and poll.poll(0):
            await asyncio.sleep(_RETRY)

    def _listen(self) -> None:
        if self._is_open:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        if monotonic() > self._counted_at + _RECOUNT:
            self._count()
        if (room := self._most - len(self._crowd.sockets)) <= 0:
            return self._make_room()
        for _ in range(min(room, _AT_ONCE)):
            try:
                self._admit(self._listener.accept()[0])
            except (BlockingIOError, ConnectionAbortedError):
                break
            except OSError:
                self._count()
                return self._make_room()
        return None

    def _count(self) -> None:
        self._most, self._counted_at = room_for_connections(len(self._crowd.sockets)), monotonic()
        self._crowd.too_many = int(self._most * _FOR_WAITERS)
        self._waiters.keep_at_most(self._crowd.too_many)

    def _admit(self, link: socket.socket) -> None:
        self._accepted, self._accepted_at = self._accepted + 1, monotonic()
        self._crowd.sockets[protocol := self._new_protocol(self._crowd)] = link
        self._connecting.add(task := self._loop.create_task(self._connect(protocol, link)))
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, protocol: Protocol, link: socket.socket) -> None:
        with suppress(OSError):
            await self._loop.connect_accepted_socket(lambda: protocol, link, ssl=self._tls)
        if not protocol.transport:  # the TLS handshake failed
            self._crowd.leave(protocol)
            link.close()

    def _make_room(self) -> None:
        """Close the connections whose clients have done nothing for longest, and try again soon."""
        log.warning("there is no room for more connections; raise the limit of open files")
        sockets, expendable = self._crowd.sockets, [*self._expendable()]
        excess = len(expendable) + len(self._waiters) - int(self._most * _FOR_WAITERS_AND_IDLE)
        for each in nsmallest(excess, expendable, lambda protocol: protocol.since):
            if each.is_stalled or not _has_input(sockets[each]):
                with suppress(OSError):
                    sockets[each].shutdown(socket.SHUT_RDWR)
        self._loop.remove_reader(self._listener)
        self._loop.call_later(_RETRY, self._listen)

    def _expendable(self) -> Iterator[Protocol]:
        """Yield those that may be closed. A slow client has longer, unless nobody gets in."""
        idle_since = monotonic() - _IDLE
        slow_since = idle_since if self._accepted_at < idle_since else monotonic() - _SLOW
        for each in self._crowd.sockets:
            if each.awaits_client and each.since < (idle_since if each.is_idle else slow_since):
                yield each


def _has_input(link: socket.socket) -> bool:
    try:
        return bool(link.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except OSError:
        return False
