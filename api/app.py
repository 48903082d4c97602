"""The ASGI application: from a request to its handler's thread, and from the result to a reply."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from prometheus_client import CONTENT_TYPE_LATEST

from ..client import messages
from ..control import ActingCluster, Cluster
from ..control.hosting import Mergeable
from ..structs.caches import MIB, Newest
from ..structs.errors import StoreError, brief
from ..structs.nomad.api_events import EventFilter
from ..structs.syntax.duration import parse_duration
from . import stream
from .bodies import Bodies, Receive
from .calls import (
    NO_ROOM,
    Call,
    HttpError,
    LongList,
    NothingNewer,
    Overloaded,
    Written,
    check_query,
    require_region,
)
from .guard import Guard, Headers
from .operations import OperationRoute
from .pages import Pages
from .replies import TEXT, Reply, Send, error_reply, json_reply, log, text_reply
from .router import Path, Router
from .routes import ROUTES
from .routing import Mode, Route
from .runtime import Runtime
from .task_logs import TaskLog

_USUAL_WAIT, _LONGEST_WAIT = 300.0, 600.0
_SHORT_LIST = 500
_MOST_WRITTEN = 16_384, 16 * MIB
Endpoint = Callable[[Call], Awaitable[Reply]]


class App:
    """Matches a request to its route, runs the handler where its mode says, and replies."""

    def __init__(self, runtime: Runtime, guard: Guard) -> None:
        self._runtime, self._guard = runtime, guard
        self._bodies = Bodies(runtime.spools)
        self._written: Written = Newest(*_MOST_WRITTEN)
        self._router = router = Router[Endpoint]()
        for path, endpoint in {
            "/v1/agent/health": self._health,
            "/v1/event/stream": self._events,
            "/v1/client/fs/logs/{id}": lambda call: TaskLog(runtime, call).reply(),
            "/v1/metrics": self._metrics,
            "/metrics": partial(self._metrics, as_text=True),
            **dict(Pages(runtime).endpoints()),
            "/": self._lead_to_page,
        }.items():
            router.add(path, ["GET"], endpoint)
        operations = OperationRoute(runtime)
        router.add(messages.PATH + "{id}", ["POST"], operations.call)
        router.add(messages.OUTCOME_PATH, ["POST"], operations.outcome)
        for route in ROUTES:
            router.add(f"/v1/{route.path}", route.methods, self._endpoint(route))

    def _endpoint(self, route: Route) -> Endpoint:
        handler = route.handler
        return {
            Mode.READ: partial(self._read, route),
            Mode.WRITE: partial(self._write, lambda call: partial(handler, call, call.cluster)),
            Mode.MERGED: partial(self._write, partial(_mergeable, handler)),
            Mode.WORK: partial(self._work, route),
            Mode.CONSTANT: partial(self._constant, route),
        }[route.mode]

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        method, path, host = scope["method"], scope["path"], self._runtime.host
        # Of a header that is given twice, the first counts.
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in reversed(scope["headers"])}
        departure = scope["state"]["departure"]
        if isinstance(admitted := await self._admit(method, path, headers), Reply):
            return await admitted.send(send, {}, departure)
        found, names = self._router.find(method, path)
        parameters = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
        call = Call(
            admitted,
            method,
            names,
            parameters,
            departure,
            scope["server"],
            self._written,
            host.leadership.servers,
        )
        call.given_headers, call.raw_path = headers, scope.get("raw_path", b"")
        if found is None:
            reply = text_reply(f"Steppe has no route {brief(path)}", 404)
        elif method not in found.methods:
            reply = text_reply("Method Not Allowed", 405, {"Allow": ", ".join(found.methods)})
        else:
            reply = await self._answer(found, call, receive, int(headers.get("content-length", 0)))
        call.headers["X-Nomad-Index"] = str(call.index or host.index)
        return await reply.send(send, call.headers, departure)

    async def _admit(self, method: str, path: str, headers: Headers) -> ActingCluster | Reply:
        try:
            return await self._guard.admit(method, path, headers)
        except StoreError as error:  # its text names the store, and the caller may be anyone
            log.error("a token could not be checked: %s", error)
            return text_reply("the token could not be checked; the server's log says why", 500)

    async def _answer(self, path: Path[Endpoint], call: Call, receive: Receive, size: int) -> Reply:
        started = monotonic()
        try:
            require_region(call.text("region"))
            reply = await self._bodies.handle(call, receive, size, path.endpoint)
            reply = await self._runtime.spools.holding(reply)
        except asyncio.CancelledError:
            # Only a stopping server that has run out of patience does this.
            text = "the server stopped first; a write that had begun may or may not be stored"
            reply = text_reply(text, 503)
        except Exception as error:
            reply = error_reply(error, call.method, path.template)
            # Its frames hold the request, in a cycle that the collector may not reach for long.
            error.__traceback__ = error.__context__ = error.__cause__ = None
        seconds = None if call.waits else monotonic() - started
        self._runtime.metrics.note_request(path.template, call.method, reply.status, seconds)
        return reply

    async def _read(self, route: Route, call: Call) -> Reply:
        seen, deadline = call.number("index") or 0, monotonic() + _wait(call)
        if not (seen and route.kinds):
            return await self._attempt(route, call)
        call.newer_than, call.key = seen, call.id if route.key else ""
        while True:
            key = call.key
            topics = [(kind, key) for kind in route.kinds]
            with self._runtime.waiters.waiting(topics, call.departure) as waiter:
                with suppress(NothingNewer):
                    return await self._attempt(route, call)
                if call.key == key:  # else the path has a name, and the attempt has found its key
                    await waiter.wait(deadline - monotonic())
                if waiter.is_shed:
                    raise Overloaded(NO_ROOM)
                if waiter.released or monotonic() >= deadline:
                    call.newer_than = 0

    async def _attempt(self, route: Route, call: Call) -> Reply:
        """Read once. A list that turns out to be long starts again, and goes alone."""
        call.longest_list, read = _SHORT_LIST, partial(_reply, route, call)
        with suppress(LongList):
            return await self._runtime.read(read)
        call.longest_list = None
        return await self._runtime.read(read, alone=True)

    async def _constant(self, route: Route, call: Call) -> Reply:
        if call.cluster.actor.token_id:
            await self._runtime.read(call.cluster.whoami)
        reply = route.handler(call)  # that a route is absent matters more than its parameters
        check_query(call, ())
        return json_reply(reply, call.flag("pretty"))

    async def _write(self, act_for: Callable[[Call], Callable[[], Any]], call: Call) -> Reply:
        pretty = call.flag("pretty")
        result, call.index = await self._runtime.write(act_for(call))
        return json_reply(result and result | {"Index": call.index}, pretty)

    async def _work(self, route: Route, call: Call) -> Reply:
        def work() -> Reply:
            pretty, call.index = call.flag("pretty"), call.cluster.index
            return json_reply(route.handler(call, call.cluster), pretty)

        return await self._runtime.work(work)

    async def _events(self, call: Call) -> Reply:
        check_query(call, ["topic"])
        topics = [value for name, value in call.parameters if name == "topic"]
        wanted, first = EventFilter(topics, call.namespace), call.number("index") or 0
        actor = await self._runtime.read(call.cluster.whoami)
        if wanted.is_about_work and call.namespace != "*":
            actor.require_namespace(call.namespace)
        if self._runtime.waiters.is_full:
            raise Overloaded(NO_ROOM)
        if call.method == "HEAD":
            return Reply(b"")
        return Reply(stream.lines(self._runtime, call, wanted, first))

    async def _health(self, call: Call) -> Reply:
        fault = await self._runtime.health.fault()
        health = {"server": {"ok": not fault, "message": fault or "ok"}}
        return json_reply(health, call.flag("pretty"))._replace(status=500 if fault else 200)

    async def _metrics(self, call: Call, as_text: bool = False) -> Reply:
        check_query(call, ["format"])
        if call.text("format") not in ("", "json", "prometheus"):
            raise HttpError("the parameter format must be json or prometheus")
        metrics = await self._runtime.read(partial(self._runtime.metrics.scrape, call.cluster))
        if as_text or call.text("format") == "prometheus":
            return Reply(await self._runtime.read(metrics.text), CONTENT_TYPE_LATEST)
        return json_reply(await self._runtime.read(metrics.json), call.flag("pretty"))

    async def _lead_to_page(self, _: Call) -> Reply:
        """Redirect by a relative address, as a proxy may add a prefix."""
        return Reply(b"", TEXT, 307, {"Location": "ui"})


class _Together(NamedTuple):
    """Writes the calls of one route. Only those of one caller are equal, and so are merged."""

    handler: Callable[..., Any]
    cluster: Cluster

    def __call__(self, calls: list[Call]) -> Any:
        return self.handler(self.cluster, calls)


def _mergeable(handler: Callable[..., Any], call: Call) -> Mergeable:
    return Mergeable(_Together(handler, call.cluster), call)


def _reply(route: Route, call: Call) -> Reply:
    """Answer a read. Its index is that of the route's kinds, unless the handler has a closer."""
    with call.cluster.reading() as view:
        call.key = route.key(call, view) if route.key else ""
        call.at(view.last_change(route.kinds))
        return json_reply(route.handler(call, view), call.flag("pretty"))


def _wait(call: Call) -> float:
    try:
        seconds = parse_duration(call.text("wait") or "0").total_seconds()
    except ValueError as error:
        raise HttpError(f"the parameter wait: {brief(str(error))}") from None
    return min(seconds or _USUAL_WAIT, _LONGEST_WAIT)
