"""Receiving and holding large bodies, with a bound on the memory that they take."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

from .calls import Call, HttpError, Overloaded
from .replies import Pieces, Reply

Receive = Callable[[], Awaitable[Any]]
SMALL = 2**16
"""A body of up to so many bytes needs no spool. A larger one is sent in pieces of that size."""
_MOST_IN_MEMORY, _MOST_ON_DISK = 32 * 2**20, 2 * 2**30
"""Over all spools. The write that passes either is the last."""


class Spools:
    """The sizes of a server's spools. Any thread may use it."""

    def __init__(self) -> None:
        self.in_memory: dict[int, int] = {}
        self.on_disk: dict[int, int] = {}

    @property
    def use_disk(self) -> bool:
        return _total(self.in_memory) >= _MOST_IN_MEMORY

    async def holding(self, reply: Reply) -> Reply:
        """Turn a large reply into one that is sent only as fast as its client reads."""
        if not isinstance(reply.body, bytes) or len(reply.body) <= SMALL:
            return reply
        spool = Spool(self)
        if self.use_disk:
            await asyncio.to_thread(spool.write, reply.body)
        else:
            spool.write(reply.body)
        headers = {**reply.headers, "Content-Length": str(spool.size)}
        return reply._replace(body=spool.pieces(), headers=headers)


class Spool:
    """Holds one large body, which is written and then read once. Dropping it closes it."""

    def __init__(self, spools: Spools) -> None:
        self._spools, self._sizes, self.size = spools, spools.in_memory, 0
        self._file = SpooledTemporaryFile(prefix="steppe-")  # noqa: SIM115

    def write(self, data: bytes | bytearray | memoryview) -> None:
        spools = self._spools
        try:
            if self._sizes is spools.in_memory and spools.use_disk:
                self._sizes.pop(id(self), None)
                self._sizes = spools.on_disk
                self._file.rollover()
            if self._sizes is spools.on_disk and _total(spools.on_disk) >= _MOST_ON_DISK:
                raise Overloaded("slow clients hold too many large requests and replies")
            self._sizes[id(self)] = self.size = self.size + len(data)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise Overloaded(f"a temporary file cannot be written ({error.strerror})") from None

    def read(self) -> bytes:
        self._file.seek(0)
        try:
            return self._file.read()
        finally:
            self.close()

    async def pieces(self) -> Pieces:
        self._file.seek(0)
        try:
            while piece := self._file.read(SMALL):
                yield piece
        finally:
            self.close()

    def close(self) -> None:
        self._sizes.pop(id(self), None)
        with suppress(OSError):
            self._file.close()

    __del__ = close


def _total(sizes: dict[int, int]) -> int:
    return sum(sizes.copy().values())


BODY_BYTES = 16 * 2**20
_LARGE_AT_ONCE = 4
_MOST_WAITING, _REQUEST_BYTES = 256 * 2**20, 2**13
"""For writes that the store keeps waiting, of which each also takes about so much beside its body.

Their clients may have given up and sent them again, so the number of connections is no bound.
"""


class Bodies:
    """Receives the bodies of one server's requests. Use it only on the event loop."""

    def __init__(self, spools: Spools) -> None:
        self._spools, self._turns = spools, asyncio.Semaphore(_LARGE_AT_ONCE)
        self._waiting = 0

    async def handle(
        self, call: Call, receive: Receive, declared: int, act: Callable[[Call], Awaitable[Reply]]
    ) -> Reply:
        """Give a call its content, and then act on it. Those with large bodies take turns."""
        _require_bounded(declared)
        if call.method in ("GET", "HEAD"):
            await self._receive(receive)
            return await act(call)
        if self._waiting > _MOST_WAITING:
            raise Overloaded("too many writes are waiting for the store")
        body = await self._receive(receive)
        size = _REQUEST_BYTES + (0 if isinstance(body, Spool) else len(body))
        self._waiting += size
        try:
            if not isinstance(body, Spool):
                call.content = body
                return await act(call)
            return await self._in_turn(call, body, act)
        finally:
            self._waiting -= size

    async def _in_turn(
        self, call: Call, body: Spool, act: Callable[[Call], Awaitable[Reply]]
    ) -> Reply:
        """A call that goes on to wait gives up its turn, and counts as waiting instead."""

        def count(size: int) -> None:
            self._waiting += size

        def give_way() -> None:
            turn.close()
            count(body.size)
            turn.callback(count, -body.size)

        await self._turns.acquire()
        with ExitStack() as turn:
            turn.callback(self._turns.release)
            call.content, call.give_way = body.read(), give_way
            return await act(call)

    async def _receive(self, receive: Receive) -> bytes | Spool:
        start, has_more = b"", True
        while has_more and len(start) <= SMALL:
            chunk, has_more = _chunk(await receive())
            start += chunk
        if len(start) <= SMALL:
            return start
        spool = Spool(self._spools)
        try:
            spool.write(start)
            while has_more:
                chunk, has_more = _chunk(await receive())
                _require_bounded(spool.size + len(chunk))
                spool.write(chunk)
        except BaseException:
            spool.close()
            raise
        return spool


def _chunk(message: dict[str, Any]) -> tuple[bytes, bool]:
    if message["type"] != "http.request":
        raise HttpError("the request was cut short")
    return message["body"], message["more_body"]


def _require_bounded(size: int) -> None:
    if size > BODY_BYTES:
        raise HttpError(f"the request is larger than {BODY_BYTES >> 20} MiB", 413)
