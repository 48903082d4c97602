"""Each operation of `Cluster` and `Capacity` as a coroutine, on the threads that suit it."""

from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import cache, partial
from inspect import signature
from typing import Any, Generic, TypeVar

from ...structs import Job
from ..cluster import Cluster
from ..doors.catalog import CapacityCatalog, ClusterCatalog
from ..doors.operation import Awaited, Effect, Operation, offer
from ..hosting import Mergeable
from ..operations.capacity import Capacity
from ..operations.submitting import PlaceRequest
from ..plans import Placement
from ..values import JobRequest
from .bridge import Bridge

R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)
_WAYS = {Effect.READS: Bridge.read, Effect.WRITES: Bridge.write, Effect.WORKS: Bridge.work}


class Bridged(Awaited, Generic[T_co]):
    """Offers the operations of an object as coroutines."""

    def __init__(self, bridge: Bridge, sync: T_co) -> None:
        self._bridge, self._sync = bridge, sync

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        offer(cls, _coroutine_for)


def _coroutine_for(operation: Operation[..., Any]) -> Callable[..., Any]:
    async def method(self: Bridged[Any], /, *arguments: Any, **options: Any) -> Any:
        call = _repeatable(partial(operation.function, self._sync), arguments, options)
        return await _WAYS[operation.effect](self._bridge, call)

    async def wait(self: Bridged[Any], /, *arguments: Any, **options: Any) -> Any:
        usual = signature(operation.function).parameters["timeout"].default
        timeout = options.pop("timeout", usual)
        look = _repeatable(partial(operation.function, self._sync), arguments, options)
        return await self._bridge.wait(partial(look, timeout=0), timeout)

    return wait if operation.effect is Effect.WAITS else method


def _repeatable(call: Callable[..., R], arguments: Any, options: Any) -> Callable[..., R]:
    """A write whose shared commit fails is made again, and must not find its iterators spent."""
    if not any(isinstance(each, Iterator) for each in (*arguments, *options.values())):
        return partial(call, *arguments, **options)

    @cache
    def listed() -> Callable[..., R] | Exception:
        try:
            given = [_listed(each) for each in arguments]
            return partial(call, *given, **{name: _listed(each) for name, each in options.items()})
        except Exception as error:
            return error

    def run(**more: Any) -> R:
        if isinstance(found := listed(), Exception):
            raise found
        return found(**more)

    return run


def _listed(value: Any) -> Any:
    return [*value] if isinstance(value, Iterator) else value


class AsyncOperations(Bridged[Cluster], ClusterCatalog):
    """Those of `Cluster`."""

    async def place(self, job: Job, *, check_index: int | None = None) -> Placement:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Do `Cluster.place`. Jobs that arrive together share a scheduling cycle."""
        arrival = PlaceRequest(JobRequest(job, check_index=check_index), copy_context())
        return await self._bridge.write(Mergeable(self._sync._place_all, arrival))  # noqa: SLF001


class AsyncCapacity(Bridged[Capacity], CapacityCatalog):
    """The operations on node arrays, as coroutines. See `Capacity`."""
