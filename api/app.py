"""The ASGI application: from a request to its handler's thread, and from the result to a reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import orjson
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route as StarletteRoute
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from ..state.log import last_change
from ..state.snapshot import Snapshot
from ..structs import NotFound, SteppeError, StoreError
from ..structs.api_events import EventFilter
from ..structs.duration import parse_duration
from ..structs.faults import brief
from . import stream
from .calls import Call, Refusal, Unchanged
from .routes import ROUTES
from .routing import Mode, Route
from .runtime import Runtime
from .waiters import Waiter

log = logging.getLogger("steppe")

BODY_BYTES = 16 * 2**20
_USUAL_WAIT, _LONGEST_WAIT = 300.0, 600.0
_ALWAYS = {
    "X-Nomad-LastContact": "0",
    "X-Nomad-KnownLeader": "true",
    # Replies quote users' text, which no browser may take for a page.
    "X-Content-Type-Options": "nosniff",
}
Endpoint = Callable[[Request, Call], Awaitable[Response]]


class App:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        modes = {Mode.READ: self._read, Mode.WRITE: self._write, Mode.WORK: self._work}
        endpoints = [
            *((f"/v1/{r.path}", r.methods, partial(modes[r.mode], r)) for r in ROUTES),
            ("/v1/event/stream", ["GET"], self._events),
            ("/v1/metrics", ["GET"], self._metrics),
            ("/metrics", ["GET"], self._metrics),
        ]
        routes = [
            StarletteRoute(path, partial(self._answer, path, endpoint), methods=list(methods))
            for path, methods, endpoint in endpoints
        ]
        self._router = Router(routes, redirect_slashes=False, default=_no_such_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    async def _answer(self, path: str, endpoint: Endpoint, request: Request) -> Response:
        started = monotonic()
        call = Call(request.path_params, request.query_params, request.scope["server"])
        try:
            if (region := call.text("region")) not in ("", "global"):
                raise Refusal(f'there is no region "{brief(region)}"; the only one is global')
            call.content = await _body(request)
            response = await endpoint(request, call)
        except Exception as error:
            response = _error_reply(error, request)
        index = {"X-Nomad-Index": str(call.index)} if call.index else {}
        response.headers.update(_ALWAYS | index | call.headers)
        seconds = None if "index" in call.query else monotonic() - started
        self._runtime.metrics.note_request(path, request.method, response.status_code, seconds)
        return response

    async def _read(self, route: Route, request: Request, call: Call) -> Response:
        seen, seconds = call.number("index") or 0, _wait(call)
        attempt = partial(_attempt, route, call)
        if not (seen and route.kinds):
            return await self._runtime.read(attempt)
        call.newer_than = seen
        deadline = monotonic() + seconds
        key = await self._runtime.read(partial(route.key, call)) if route.key else ""
        with self._runtime.waiters.waiting([(kind, key) for kind in route.kinds]) as waiter:
            while True:
                with suppress(Unchanged):
                    return await self._runtime.read(attempt)
                if not await _stirred(request, waiter, deadline):
                    call.newer_than = 0

    async def _write(self, route: Route, _: Request, call: Call) -> Response:
        pretty = call.flag("pretty")
        act = partial(route.handler, call, self._runtime.cluster)
        result, call.index = await self._runtime.write(act)
        return _json(result and result | {"Index": call.index}, pretty)

    async def _work(self, route: Route, _: Request, call: Call) -> Response:
        def work() -> Response:
            cluster = self._runtime.cluster
            pretty, call.index = call.flag("pretty"), cluster.index
            return _json(route.handler(call, cluster), pretty)

        return await self._runtime.work(work)

    async def _events(self, _: Request, call: Call) -> Response:
        wanted = EventFilter(call.query.getlist("topic"), call.namespace)
        lines = stream.lines(self._runtime, wanted, call.number("index") or 0)
        return StreamingResponse(lines, media_type="application/json")

    async def _metrics(self, _: Request, __: Call) -> Response:
        text = await self._runtime.read(lambda _: self._runtime.metrics.text())
        return Response(text, media_type=CONTENT_TYPE_LATEST)


def _attempt(route: Route, call: Call, snapshot: Snapshot) -> Response:
    """The index is that of the route's kinds, until its handler gives a closer one."""
    call.at(max((last_change(snapshot, kind) for kind in route.kinds), default=snapshot.index))
    return _json(route.handler(call, snapshot), call.flag("pretty"))


async def _stirred(request: Request, waiter: Waiter, deadline: float) -> bool:
    """Wait for a change. False if time is up, the caller has gone, or the server is stopping."""

    async def notice_departure() -> None:
        await request.receive()  # the body has been read, so only the end of the link is left
        waiter.release()

    watcher = asyncio.create_task(notice_departure())
    try:
        stirred = await waiter.wait(deadline - monotonic())
    finally:
        watcher.cancel()
    return stirred and not waiter.released and monotonic() < deadline


def _wait(call: Call) -> float:
    try:
        seconds = parse_duration(call.text("wait") or "0").total_seconds()
    except ValueError as error:
        raise Refusal(f"the parameter wait: {brief(str(error))}") from None
    return min(seconds if seconds > 0 else _USUAL_WAIT, _LONGEST_WAIT)


async def _body(request: Request) -> bytes:
    too_large = Refusal(f"the request is larger than {BODY_BYTES >> 20} MiB", 413)
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > BODY_BYTES:
            raise too_large
    return bytes(content)


def _json(value: Any, pretty: bool) -> Response:
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2 if pretty else None)
    return Response(text, media_type="application/json")


def _error_reply(error: Exception, request: Request) -> Response:
    if isinstance(error, Refusal):
        return PlainTextResponse(str(error), error.status)
    if isinstance(error, ClientDisconnect):
        return PlainTextResponse("the request was cut short", 400)
    if isinstance(error, SteppeError) and not isinstance(error, StoreError):
        return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 400)
    known = isinstance(error, StoreError)
    log.error(
        "%s %r: %s", request.method, request.url.path, error, exc_info=None if known else error
    )
    return PlainTextResponse(
        str(error) if known else "Steppe failed; the server's log says why", 500
    )


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    reply = PlainTextResponse(f"Steppe has no route {brief(scope['path'])}", 404, _ALWAYS)
    await reply(scope, receive, send)
