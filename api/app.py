"""The ASGI application: from a request to its handler's thread, and from the result to a reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

import orjson
from prometheus_client import CONTENT_TYPE_LATEST
from starlette import responses
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route as StarletteRoute
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from ..control import Cluster
from ..structs.errors import NotFound, SteppeError, StoreError, brief
from ..structs.nomad.api_events import EventFilter
from ..structs.syntax.duration import parse_duration
from . import stream
from .bodies import Bodies, Overloaded
from .calls import Call, HttpError, LongList, NothingNewer, check_query, require_region
from .routes import ROUTES
from .routing import Mode, Route
from .runtime import Runtime
from .waiters import WaitingRequest

log = logging.getLogger("steppe")

_USUAL_WAIT, _LONGEST_WAIT = 300.0, 600.0
_SHORT_LIST = 500
_ALWAYS = {
    "X-Nomad-LastContact": "0",
    "X-Nomad-KnownLeader": "true",
    # Replies quote users' text, which no browser may take for a page.
    "X-Content-Type-Options": "nosniff",
}
_WHEN_OVERLOADED = {"Retry-After": "5", "Connection": "close"}
_NO_ROOM = "it has no room for another request that waits"
Endpoint = Callable[[Request, Call], Awaitable[Response]]


class App:
    """Matches a request to its route, runs the handler where its mode says, and replies."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._cluster = runtime, runtime.cluster
        self._bodies, self._drawing = Bodies(runtime.spools), asyncio.Lock()
        modes = {
            Mode.READ: self._read,
            Mode.WRITE: self._write,
            Mode.WORK: self._work,
            Mode.CONSTANT: self._constant,
        }
        endpoints = [
            ("/v1/agent/health", ["GET"], self._health),
            *((f"/v1/{r.path}", r.methods, partial(modes[r.mode], r)) for r in ROUTES),
            ("/v1/event/stream", ["GET"], self._events),
            ("/v1/metrics", ["GET"], self._metrics),
            ("/metrics", ["GET"], self._metrics),
            ("/ui", ["GET"], self._page),
            ("/ui/", ["GET"], self._page),
            ("/", ["GET"], self._lead_to_page),
        ]
        routes = [
            StarletteRoute(path, partial(self._answer, path, endpoint), methods=list(methods))
            for path, methods, endpoint in endpoints
        ]
        self._router = Router(routes, redirect_slashes=False, default=self._no_such_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    async def _answer(self, path: str, endpoint: Endpoint, request: Request) -> Response:
        started = monotonic()
        servers = self._runtime.host.leadership.servers
        call = Call(request.path_params, request.query_params, request.scope["server"], servers)
        try:
            require_region(call.text("region"))
            async with self._bodies.received(request) as call.content:
                response = await endpoint(request, call)
            response = await self._runtime.spools.holding(response)
        except asyncio.CancelledError:
            # Only a stopping server that has run out of patience does this.
            text = "the server stopped first; a write that had begun may or may not be stored"
            response = PlainTextResponse(text, 503)
        except Exception as error:
            response = _error_reply(error, request.method, path)
            # Its frames hold the request, in a cycle that the collector may not reach for long.
            error.__traceback__ = error.__context__ = error.__cause__ = None
        index = {"X-Nomad-Index": str(call.index or self._runtime.host.index)}
        response.headers.update(_ALWAYS | index | call.headers)
        seconds = None if "index" in call.query else monotonic() - started
        self._runtime.metrics.note_request(path, request.method, response.status_code, seconds)
        return response

    async def _read(self, route: Route, request: Request, call: Call) -> Response:
        seen, deadline = call.number("index") or 0, monotonic() + _wait(call)
        if not (seen and route.kinds):
            with _minding_departure(request, call):
                return await self._attempt(route, call)
        call.newer_than = seen
        key = await self._runtime.read(partial(route.key, call, self._cluster)) if route.key else ""
        with (
            self._runtime.waiters.waiting([(kind, key) for kind in route.kinds]) as waiter,
            _minding_departure(request, call, waiter),
        ):
            while True:
                with suppress(NothingNewer):
                    return await self._attempt(route, call)
                await waiter.wait(deadline - monotonic())
                if waiter.is_shed:
                    raise Overloaded(_NO_ROOM)
                if waiter.released or monotonic() >= deadline:
                    call.newer_than = 0

    async def _attempt(self, route: Route, call: Call) -> Response:
        """Read once. A list that turns out to be long starts again, and goes alone."""
        call.longest_list, read = _SHORT_LIST, partial(_reply, route, call, self._cluster)
        with suppress(LongList):
            return await self._runtime.read(read)
        call.longest_list = None
        return await self._runtime.read(read, alone=True)

    async def _constant(self, route: Route, _: Request, call: Call) -> Response:
        reply = route.handler(call)  # that a route is absent matters more than its parameters
        check_query(call, ())
        return _json(reply, call.flag("pretty"))

    async def _write(self, route: Route, _: Request, call: Call) -> Response:
        pretty = call.flag("pretty")
        act = partial(route.handler, call, self._cluster)
        result, call.index = await self._runtime.write(act)
        return _json(result and result | {"Index": call.index}, pretty)

    async def _work(self, route: Route, _: Request, call: Call) -> Response:
        def work() -> Response:
            pretty, call.index = call.flag("pretty"), self._cluster.index
            return _json(route.handler(call, self._cluster), pretty)

        return await self._runtime.work(work)

    async def _events(self, request: Request, call: Call) -> Response:
        check_query(call, ["topic"])
        wanted = EventFilter(call.query.getlist("topic"), call.namespace)
        first = call.number("index")
        if self._runtime.waiters.is_full:
            raise Overloaded(_NO_ROOM)
        lines = stream.lines(self._runtime, wanted, first or 0) if request.method == "GET" else ()
        return StreamingResponse(lines, media_type="application/json")

    async def _health(self, _: Request, call: Call) -> Response:
        fault = await self._runtime.health.fault()
        reply = _json({"server": {"ok": not fault, "message": fault or "ok"}}, call.flag("pretty"))
        reply.status_code = 500 if fault else 200
        return reply

    async def _metrics(self, request: Request, call: Call) -> Response:
        check_query(call, ["format"])
        if call.text("format") not in ("", "json", "prometheus"):
            raise HttpError("the parameter format must be json or prometheus")
        metrics = self._runtime.metrics
        if request.scope["path"] == "/metrics" or call.text("format") == "prometheus":
            text = await self._runtime.read(metrics.text)
            return Response(text, media_type=CONTENT_TYPE_LATEST)
        return _json(await self._runtime.read(metrics.json), call.flag("pretty"))

    async def _page(self, request: Request, _: Call) -> Response:
        # Reloads must not take all the threads that plans and explanations need.
        async with self._drawing:
            if await request.is_disconnected():
                raise HttpError("the request was given up")
            return await self._runtime.work(partial(_page_reply, self._cluster))

    async def _lead_to_page(self, _: Request, __: Call) -> Response:
        """Redirect by a relative address, as a proxy may add a prefix."""
        return responses.RedirectResponse("ui")

    async def _no_such_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = _ALWAYS | {"X-Nomad-Index": str(self._runtime.host.index)}
        reply = PlainTextResponse(f"Steppe has no route {brief(scope['path'])}", 404, headers)
        await reply(scope, receive, send)


def _reply(route: Route, call: Call, cluster: Cluster) -> Response:
    """Answer a read. Its index is that of the route's kinds, unless the handler has a closer."""
    with cluster.reading() as view:
        call.at(view.last_change(route.kinds))
        return _json(route.handler(call, view), call.flag("pretty"))


def _page_reply(cluster: Cluster) -> Response:
    try:
        from ..report.cluster import cluster_page, cluster_policy
    except SteppeError as error:
        raise HttpError(str(error), 501) from None
    headers = {
        "Content-Security-Policy": f"{cluster_policy()}; frame-ancestors 'none'",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
    return responses.HTMLResponse(cluster_page(cluster), headers=headers)


@contextmanager
def _minding_departure(
    request: Request, call: Call, waiter: WaitingRequest | None = None
) -> Iterator[None]:
    """Stop waiting and listing for a caller that has gone."""

    async def watch() -> None:
        await request.receive()  # the body has been read, so only the end of the link is left
        call.abandoned = True
        if waiter:
            waiter.release()

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        call.abandoned = True


def _wait(call: Call) -> float:
    try:
        seconds = parse_duration(call.text("wait") or "0").total_seconds()
    except ValueError as error:
        raise HttpError(f"the parameter wait: {brief(str(error))}") from None
    return min(seconds or _USUAL_WAIT, _LONGEST_WAIT)


def _json(value: Any, pretty: bool) -> Response:
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2 if pretty else None)
    return Response(text, media_type="application/json")


def _error_reply(error: Exception, method: str, route: str) -> Response:
    if isinstance(error, Overloaded):
        log.warning("%s", error)
        return PlainTextResponse(str(error), error.status, _WHEN_OVERLOADED)
    if isinstance(error, HttpError):
        return PlainTextResponse(str(error), error.status)
    if isinstance(error, ClientDisconnect):
        return PlainTextResponse("the request was cut short", 400)
    if isinstance(error, SteppeError) and not isinstance(error, StoreError):
        return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 400)
    known = isinstance(error, StoreError)
    log.error("%s %s: %s", method, route, error, exc_info=None if known else error)
    text = str(error) if known else "Steppe failed; the server's log says why"
    return PlainTextResponse(text, 500)
