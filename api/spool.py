"""Holding large bodies for slow clients: in memory up to a bound, and in temporary files beyond."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile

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
