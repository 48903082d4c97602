"""Replies: making one of a value or of an error, and sending it."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from importlib.metadata import version
from typing import Any, NamedTuple

import orjson

from ..client.messages import VERSION
from ..structs.errors import NotFound, PermissionDenied, SteppeError, StoreError
from ..structs.frozen import EMPTY
from .calls import HttpError, Overloaded

log = logging.getLogger("steppe")

Send = Callable[[Any], Awaitable[None]]
Pieces = AsyncGenerator[bytes, None]
JSON, TEXT = "application/json", "text/plain; charset=utf-8"
_ALWAYS = (
    (b"x-nomad-lastcontact", b"0"),
    (b"x-nomad-knownleader", b"true"),
    (VERSION.encode(), version("steppe").encode()),
    # Replies quote users' text, which no browser may take for a page.
    (b"x-content-type-options", b"nosniff"),
)
_WHEN_OVERLOADED = {"Retry-After": "5", "Connection": "close"}


class Reply(NamedTuple):
    """An HTTP response. A body in pieces is chunked, unless the headers give its length."""

    body: bytes | Pieces
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] = EMPTY

    async def send(
        self, send: Send, headers: Mapping[str, str], departure: asyncio.Future[None]
    ) -> None:
        """Send it with these further headers, for as long as its caller stays."""
        body, media_type, status, own = self
        head = [(b"content-type", media_type.encode()), *_ALWAYS]
        head += [(name.encode(), value.encode()) for name, value in {**own, **headers}.items()]
        if isinstance(body, bytes):
            head.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": head})
        if not isinstance(body, bytes):
            async with aclosing(body):
                async for piece in body:
                    if departure.done():
                        break
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            body = b""
        await send({"type": "http.response.body", "body": body})


def json_reply(value: Any, pretty: bool = False) -> Reply:
    """Reply with a value as JSON."""
    return Reply(orjson.dumps(value, option=orjson.OPT_INDENT_2 if pretty else None))


def text_reply(text: str, status: int, headers: Mapping[str, str] = EMPTY) -> Reply:
    """Reply with plain text."""
    return Reply(text.encode(), TEXT, status, headers)


def status_of(error: SteppeError) -> int:
    """Give the HTTP status for an operation's error."""
    if isinstance(error, PermissionDenied):
        return 403
    return 500 if isinstance(error, StoreError) else 404 if isinstance(error, NotFound) else 400


def error_reply(error: Exception, method: str, route: str) -> Reply:
    """Tell a caller of an error, and log one that is not the caller's fault."""
    if isinstance(error, Overloaded):
        log.warning("%s", error)
        return text_reply(str(error), error.status, _WHEN_OVERLOADED)
    if isinstance(error, HttpError):
        return text_reply(str(error), error.status)
    if isinstance(error, SteppeError) and not isinstance(error, StoreError):
        return text_reply(str(error), status_of(error))
    known = isinstance(error, StoreError)
    log.error("%s %s: %s", method, route, error, exc_info=None if known else error)
    return text_reply(str(error) if known else "Steppe failed; the server's log says why", 500)
