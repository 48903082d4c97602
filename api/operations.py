"""The one route behind `Client`: any operation of the catalog, on the thread that suits it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any, NamedTuple

from ..client import messages, wire
from ..control import ActingCluster
from ..control.doors.operation import LOCAL_ONLY, Effect, deadline_after
from ..control.hosting import Mergeable
from ..structs.caches import MIB, Newest
from ..structs.errors import (
    Conflict,
    InDoubt,
    Notice,
    SteppeError,
    StoreError,
    TimedOut,
    brief,
    collecting_warnings,
)
from .bodies import SMALL
from .calls import Call, HttpError
from .changes import make_change
from .long_polls import long_poll
from .merging import MERGED
from .replies import Reply, log, status_of
from .runtime import Runtime
from .signatures import OPERATIONS, Signature, signature_of

_CHANGE = Signature(messages.CHANGE, make_change, given=2)
_SLOW_READS = frozenset(
    {"plan", "explain", "expected_starts", "gpu_fragmentation", "capacity.plan"}
)
"""They run a scheduler, and must not take the threads that other reads need."""
_MOST_KEPT = 65_536, 32 * MIB
_LONGEST_CALL_ID = 64


class _Outcome(NamedTuple):
    """A call's result or error, and its warnings."""

    value: Any
    warnings: Sequence[Notice] = ()


class OperationRoute:
    """Answers the calls of one server. Use it only on the event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._under_way: dict[str, asyncio.Future[Reply | None]] = {}
        self._answered: Newest[str, Reply] = Newest(*_MOST_KEPT)
        """Both are by the ID that a client gave its write."""

    async def call(self, call: Call) -> Reply:
        """Run the operation that the path names."""
        if (name := call.id) not in OPERATIONS and name != messages.CHANGE:
            why = f": it {LOCAL_ONLY[name]}" if name in LOCAL_ONLY else ""
            raise HttpError(f'it offers no operation "{brief(name)}"{why}', 404)
        if call.given_headers.get("content-type") != messages.MEDIA_TYPE:
            raise HttpError(f"the body must be {messages.MEDIA_TYPE}", 415)
        effect = Effect.WORKS if name == messages.CHANGE else OPERATIONS[name].effect
        call_id = _call_id(call)
        answer = partial(self._answer, name, effect, call.cluster, call)
        if effect in (Effect.READS, Effect.WAITS) or not call_id:
            return await answer()
        if call_id in self._under_way or self._answered.get(call_id):
            return await self.outcome(call)  # a proxy has sent it again
        return await self._once(call_id, answer)

    async def outcome(self, call: Call) -> Reply:
        """Give the reply of an earlier write once more. It never makes that write."""
        call_id = _call_id(call)
        ending = self._under_way.get(call_id)
        if reply := await asyncio.shield(ending) if ending else self._answered.get(call_id):
            return reply
        raise HttpError("it does not know what became of that call", 404)

    async def _once(self, call_id: str, answer: Callable[[], Awaitable[Reply]]) -> Reply:
        ending = self._under_way[call_id] = asyncio.get_running_loop().create_future()
        try:
            reply = await answer()
            assert isinstance(reply.body, bytes)
            return self._answered.add(call_id, reply, len(reply.body))
        finally:
            del self._under_way[call_id]
            ending.set_result(self._answered.get(call_id))

    async def _answer(self, name: str, effect: Effect, cluster: ActingCluster, call: Call) -> Reply:
        runtime, read = self._runtime, partial(self._bound, name, cluster, call.content)
        try:
            act = read() if len(call.content) <= SMALL else await runtime.read(read)
            if effect is Effect.WAITS:
                return await self._wait(act, call)
            if effect is Effect.WRITES:
                return await self._write(name, cluster, act, call)
            is_slow = effect is Effect.WORKS or name in _SLOW_READS
            return await (runtime.work if is_slow else runtime.read)(lambda: _reply(_attempt(act)))
        except SteppeError as error:
            return _reply(_Outcome(error))
        except asyncio.CancelledError:
            # Only a stopping server that has run out of patience does this.
            text = "the server stopped first; a write that had begun may or may not be stored"
            return _reply(_Outcome(InDoubt(text)))

    def _bound(self, name: str, cluster: ActingCluster, content: bytes) -> partial[Any]:
        if name == messages.CHANGE:
            return partial(make_change, self._runtime.cluster, cluster, **_CHANGE.read(content))
        return partial(attrgetter(name)(cluster), **signature_of(name).read(content))

    async def _write(
        self, name: str, cluster: ActingCluster, act: partial[Any], call: Call
    ) -> Reply:
        if name in MERGED:
            write = Mergeable(_Together(name, cluster), act.keywords)
            outcome, call.index = await self._runtime.write(write)
            return _reply(outcome)
        outcome, call.index = await self._runtime.write(partial(_with_warnings, act))
        return await self._runtime.read(partial(_reply, outcome))

    async def _wait(self, act: partial[Any], call: Call) -> Reply:
        """Look after each change that the operation names, and hold no thread in between."""
        deadline = min(
            deadline_after(act.keywords.get("timeout")), monotonic() + messages.LONGEST_WAIT
        )

        def look() -> Reply:
            if isinstance((outcome := _attempt(partial(act, timeout=0))).value, TimedOut):
                raise outcome.value
            return _reply(outcome)

        return await long_poll(self._runtime, call, look, deadline)


class _Together(NamedTuple):
    """Writes the calls of one operation. Only those with the same `cluster` are merged."""

    name: str
    cluster: ActingCluster

    def __call__(self, calls: list[dict[str, Any]]) -> list[_Outcome]:
        results, warnings = _with_warnings(partial(MERGED[self.name], self.cluster, calls))
        if warnings and calls[1:]:
            raise Conflict("each caller must get only its own warnings, so they go one by one")
        return [_Outcome(each, warnings) for each in results]


def _call_id(call: Call) -> str:
    """Return the ID that a client gave its write, if any, made particular to its token."""
    if len(given := call.given_headers.get(messages.CALL_ID, "")) > _LONGEST_CALL_ID:
        raise HttpError(f"{messages.CALL_ID} is longer than {_LONGEST_CALL_ID} characters")
    return given and f"{call.cluster.actor.token_id} {given}"


def _with_warnings(act: Callable[[], Any]) -> _Outcome:
    with collecting_warnings() as warnings:
        return _Outcome(act(), warnings)


def _attempt(act: Callable[[], Any]) -> _Outcome:
    try:
        return _with_warnings(act)
    except SteppeError as error:
        return _Outcome(error.with_traceback(None))


def _reply(outcome: _Outcome) -> Reply:
    value, warnings = outcome
    if isinstance(value, StoreError):
        log.error("a call failed: %s", value)
    if isinstance(value, SteppeError):
        body, status = {"error": messages.from_error(value)}, status_of(value)
    else:
        body, status = {"result": value}, 200
    body |= {"warnings": warnings} if warnings else {}
    return Reply(wire.encode(body, sharing=True), messages.MEDIA_TYPE, status)
