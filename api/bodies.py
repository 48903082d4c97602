"""Receiving and holding large bodies, with a bound on the memory that they take."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from tempfile import SpooledTemporaryFile

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from .calls import HttpError

SMALL = 2**16
"""A body of up to so many bytes needs no spool. A larger one is sent in pieces of that size."""
_MOST_IN_MEMORY, _MOST_ON_DISK = 32 * 2**20, 2 * 2**30
"""Over all spools. The write that passes either is the last."""


class Overloaded(HttpError):
    """A 503 for a request that changed nothing, and may be sent again."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the server is overloaded: {cause}; try again in a few seconds", 503)


class Spools:
    """The sizes of a server's spools. Any thread may use it."""

    def __init__(self) -> None:
        self.in_memory: dict[int, int] = {}
        self.on_disk: dict[int, int] = {}

    async def holding(self, response: Response) -> Response:
        """Turn a large reply into one that is sent only as fast as its client reads."""
        if isinstance(response, StreamingResponse) or len(response.body) <= SMALL:
            return response
        await asyncio.to_thread((spool := Spool(self)).write, response.body)
        return StreamingResponse(spool.pieces(), response.status_code, response.headers)


class Spool:
    """Holds one large body, which is written and then read once. Dropping it closes it."""

    def __init__(self, spools: Spools) -> None:
        self._spools, self._sizes, self.size = spools, spools.in_memory, 0
        self._file = SpooledTemporaryFile(prefix="steppe-")  # noqa: SIM115

    def write(self, data: bytes | bytearray | memoryview) -> None:
        spools = self._spools
        try:
            if self._sizes is spools.in_memory and _total(spools.in_memory) >= _MOST_IN_MEMORY:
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

    async def pieces(self) -> AsyncIterator[bytes]:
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

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[bytes]:
        """Give the body for as long as its request is handled. Large ones take turns."""
        if request.method in ("GET", "HEAD"):
            async for _ in _chunks(request):
                pass
            yield b""
            return
        if self._waiting > _MOST_WAITING:
            raise Overloaded("too many writes are waiting for the store")
        body = await self._receive(request)
        size = _REQUEST_BYTES + (0 if isinstance(body, Spool) else len(body))
        self._waiting += size
        try:
            async with self._turns if isinstance(body, Spool) else nullcontext():
                yield body.read() if isinstance(body, Spool) else body
        finally:
            self._waiting -= size

    async def _receive(self, request: Request) -> bytes | Spool:
        start = b""
        async for chunk in (chunks := _chunks(request)):
            if len(start := start + chunk) > SMALL:
                break
        else:
            return start
        spool = Spool(self._spools)
        try:
            spool.write(start)
            async for chunk in chunks:
                spool.write(chunk)
        except BaseException:
            spool.close()
            raise
        return spool


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    size = int(request.headers.get("content-length", 0))
    if size <= BODY_BYTES:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > BODY_BYTES:
                break
            yield chunk
    if size > BODY_BYTES:
        raise HttpError(f"the request is larger than {BODY_BYTES >> 20} MiB", 413)
