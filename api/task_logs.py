"""Nomad's route for a task's output, which `nomad alloc logs` reads."""

from base64 import b64encode
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import orjson

from ..structs import SteppeError, TimedOut
from ..structs.agents import LogChunk
from .calls import Call, HttpError, check_query
from .long_polls import long_poll
from .replies import JSON, TEXT, Pieces, Reply
from .runtime import Runtime

_PATIENCE, _HEARTBEAT = 10, 1
"""Seconds: for the agent's answer, and between the empty frames that show a follower is alive."""


class TaskLog:
    """One request for a task's standard output or error."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        check_query(call, ["task", "type", "follow", "offset", "origin", "plain"])
        if not (task := call.text("task")):
            raise HttpError("the parameter task is required")
        if (kind := call.text("type")) not in ("stdout", "stderr"):
            raise HttpError("the parameter type must be stdout or stderr")
        if call.text("origin") not in ("", "start", "end"):
            raise HttpError("the parameter origin must be start or end")
        self._runtime, self._call, self._file = runtime, call, f"alloc/logs/{task}.{kind}.0"
        self._follows, self._is_plain = call.flag("follow"), call.flag("plain")
        self._read = partial(call.cluster.read_log, call.id, task, stderr=kind == "stderr")

    async def reply(self) -> Reply:
        """Read the first piece, so that a refusal has its status, and stream the rest."""
        call = self._call
        start = {"offset": call.number("offset") or 0, "from_end": call.text("origin") == "end"}
        try:
            first = await self._chunk(_PATIENCE, **start)
            is_whole = self._follows or first.ended or not first.data
            end = first if is_whole else await self._chunk(_PATIENCE, from_end=True)
        except TimedOut as silence:
            raise HttpError(str(silence), 504) from None
        body = b"" if call.method == "HEAD" else self._pieces(first, end.offset)
        return Reply(body, TEXT if self._is_plain else JSON)

    async def _pieces(self, chunk: LogChunk, end: int) -> Pieces:
        yield self._frame(chunk)
        # The status has been sent, so the only way to tell of an error is to end.
        with suppress(SteppeError, HttpError):
            while not chunk.ended and (self._follows or (chunk.data and chunk.offset < end)):
                chunk = await self._after(chunk)
                yield self._frame(chunk)

    async def _after(self, chunk: LogChunk) -> LogChunk:
        if not self._follows:
            return await self._chunk(_PATIENCE, offset=chunk.offset)
        try:
            return await self._chunk(_HEARTBEAT, offset=chunk.offset, follow=True)
        except TimedOut:
            if not self._runtime.is_listening:
                raise
            return LogChunk(b"", chunk.offset, False)

    async def _chunk(self, seconds: float, **where: Any) -> LogChunk:
        look = partial(self._read, **where, timeout=0)
        return await long_poll(self._runtime, self._call, look, monotonic() + seconds)

    def _frame(self, chunk: LogChunk) -> bytes:
        if self._is_plain:
            return chunk.data
        frame = {"Data": b64encode(chunk.data).decode(), "File": self._file, "Offset": chunk.offset}
        return orjson.dumps(frame if chunk.data else {}) + b"\n"
