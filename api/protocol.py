"""Uvicorn's fast HTTP parser, with the limits on what one connection holds that it lacks."""

import asyncio
import math
import socket
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_BYTES = 2**20
_USUAL_HEAD_BYTES, _MOST_LARGE_HEADS = 2**15, 32
_MOST_HEADERS = 200
_MOST_PIPELINED = 1000
_LONGEST_STALL = 600
"""Seconds after which a client that takes nothing of its reply is cut off."""


class Crowd:
    """What the connections of one server share."""

    def __init__(self) -> None:
        self.sockets: dict[Protocol, socket.socket] = {}
        self.too_many: float = math.inf
        """Beyond so many, each is closed after its reply."""
        self.with_large_heads: dict[Protocol, None] = {}
        """Oldest first."""

    def leave(self, protocol: "Protocol") -> None:
        self.sockets.pop(protocol, None)
        self.with_large_heads.pop(protocol, None)


class Protocol(HttpToolsProtocol):
    """One HTTP connection, which is cut off if it holds too much or stalls.

    Each request's `state` has the `departure`, a future that is done once the connection has ended.
    """

    _unparsed = 0
    """Bytes since the last that completed a head, or that belonged to a body."""
    _stall: asyncio.TimerHandle | None = None

    def __init__(self, crowd: Crowd, **uvicorns: Any) -> None:
        self._departure = asyncio.get_running_loop().create_future()
        super().__init__(app_state={"departure": self._departure}, **uvicorns)
        self._crowd = crowd
        self.since = monotonic()
        """When the client was last asked for its next step."""

    @property
    def is_stalled(self) -> bool:
        """Whether its client has yet to take what was sent."""
        return self._stall is not None

    @property
    def is_idle(self) -> bool:
        """Whether it has had its reply, and has begun no further request."""
        return self.timeout_keep_alive_task is not None and not self.is_stalled

    @property
    def awaits_client(self) -> bool:
        """Whether the server has nothing to do for it until its client sends or reads more."""
        cycle = self.cycle
        if cycle is None or cycle.response_complete or self.is_stalled:
            return True
        return cycle.more_body and not self.flow.read_paused

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._unparsed > HEAD_BYTES:
            self.send_400_response(f"the request's headers are larger than {HEAD_BYTES >> 20} MiB")
        elif len(self.headers or ()) > _MOST_HEADERS:
            self.send_400_response(f"the request has more than {_MOST_HEADERS} headers")
        elif len(self.pipeline) > _MOST_PIPELINED:
            self.transport.abort()
        elif self._unparsed > _USUAL_HEAD_BYTES:
            self._hold_large_head()

    def on_message_begin(self) -> None:
        self.since = monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        crowd, may_be_large = self._crowd, self._unparsed > _USUAL_HEAD_BYTES
        if may_be_large and self._head_bytes() > _USUAL_HEAD_BYTES:
            self._hold_large_head()
        if self in crowd.with_large_heads or len(crowd.sockets) > crowd.too_many:
            self.cycle.keep_alive = False
        self._unparsed = 0

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.since = monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self.since = monotonic()
        self._stall = self.loop.call_later(_LONGEST_STALL, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        self._end_stall()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_stall()
        self._crowd.leave(self)
        self._departure.set_result(None)
        super().connection_lost(exc)

    def _end_stall(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None

    def _head_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def _hold_large_head(self) -> None:
        """Count it among the few that may hold a large head. The oldest makes way."""
        held = self._crowd.with_large_heads
        held[self] = None
        if len(held) > _MOST_LARGE_HEADS:
            del held[oldest := next(iter(held))]
            oldest.transport.abort()
