"""Receiving requests' bodies, with a bound on the memory that all of them take together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from starlette.requests import Request

from .calls import HttpError
from .spool import SMALL, Overloaded, Spool, Spools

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
