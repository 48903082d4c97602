"""`ActingCluster`: the operations as one actor may call them, and may see their results."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cache
from typing import Any, NoReturn, Self

from ...state.snapshot import Snapshot
from ...structs import Commit, PermissionDenied
from ...structs.access import Actor, acting
from ...structs.events import EventKind
from ..cluster import Cluster
from ..operations.capacity import Capacity
from ..operations.tokens import verified
from . import outlines
from .catalog import CapacityCatalog, ClusterCatalog
from .operation import LOCAL_ONLY, Effect, Operation, offer
from .permissions import Arguments, CallCheck


class Gate:
    """Checks one actor's calls, makes them, and filters what they return.

    Its token is looked at in the snapshot or the transaction of each call. That is read from the
    store only after another process has written, so a revocation holds at once and costs nothing.
    """

    def __init__(self, cluster: Cluster, actor: Actor, *, is_view: bool = False) -> None:
        self.cluster, self.actor, self._is_view = cluster, actor, is_view
        self._engine = cluster._engine  # noqa: SLF001

    @contextmanager
    def reading(self) -> Iterator[Self]:
        with self.cluster.reading() as view:
            yield type(self)(view, self._verified(view), is_view=True)

    def _verified(self, cluster: Cluster) -> Actor:
        with self._snapshot(cluster) as snapshot:
            return verified(snapshot, self.actor, self._engine.clock.now())

    @staticmethod
    def _snapshot(cluster: Cluster) -> AbstractContextManager[Snapshot]:
        return cluster._snapshot()  # noqa: SLF001

    def call(
        self, operation: Operation[..., Any], target: Callable[[Cluster], Any], given: Arguments
    ) -> Any:
        """Run an operation on the `target` of a cluster, in the state that it was checked in."""
        looks_once = operation.effect is Effect.WAITS and given["timeout"] == 0
        if (operation.effect is Effect.READS or looks_once) and not self._is_view:
            with self.reading() as gate:
                return gate.call(operation, target, given)
        if operation.effect is Effect.WRITES:
            with self._engine.transaction() as tx:
                return self._run(self._checked(operation, given, tx), target)
        with self._snapshot(self.cluster) as snapshot:
            checked = self._checked(operation, given, snapshot)
        return self._run(checked, target)

    def _checked(
        self, operation: Operation[..., Any], given: Arguments, view: Snapshot
    ) -> CallCheck:
        actor = verified(view, self.actor, self._engine.clock.now())
        checked = CallCheck(operation.name, operation.may, actor, given, view, self._engine)
        if not actor.is_operator:
            with acting(actor):
                checked.check()
        return checked

    def _run(self, checked: CallCheck, target: Callable[[Cluster], Any]) -> Any:
        method, actor = getattr(target(self.cluster), checked.name), checked.actor
        with acting(actor):
            result = method(**checked.arguments)
        if actor.is_operator:
            return result
        seen = result if checked.is_about_a_node else outlines.filtered(actor, result)
        return outlines.shown(actor, seen)


@cache
def _parameters(operation: Operation[..., Any]) -> tuple[list[str], Arguments]:
    """Return the names that may be given by position, and the defaults."""
    _, *own = inspect.signature(operation.function).parameters.values()
    defaults = {each.name: each.default for each in own if each.default is not each.empty}
    return [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD], defaults


def _by_name(operation: Operation[..., Any], arguments: Any, options: Arguments) -> Arguments:
    """Name a call's arguments. An iterator is listed, as a check would use it up."""
    names, defaults = _parameters(operation)
    given = dict(zip(names, arguments, strict=False))
    if len(given) < len(arguments) or given.keys() & options.keys():
        raise TypeError(f"{operation.name} was given too many arguments")
    every = (defaults | given | options).items()
    return {name: [*each] if isinstance(each, Iterator) else each for name, each in every}


def _offer(door: type, catalog: type, target: Callable[[Cluster], Any], prefix: str = "") -> None:
    """Give a class a checked method for each operation, and refuse what else is local."""

    def method_for(operation: Operation[..., Any]) -> Callable[..., Any]:
        def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return self._gate.call(operation, target, _by_name(operation, arguments, options))

        return method

    def refuse(*_: object, **__: object) -> NoReturn:
        raise PermissionDenied("that is only for whoever has opened the store")

    for name in (each.removeprefix(prefix) for each in LOCAL_ONLY if each.startswith(prefix)):
        setattr(door, name, refuse)
    offer(door, method_for, catalog)


class _CheckedOperations(Cluster):
    """It has none of a `Cluster`'s state, so a method that is not in the catalog cannot work."""


class _CheckedCapacity(Capacity):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate


_offer(_CheckedOperations, ClusterCatalog, lambda cluster: cluster)
_offer(_CheckedCapacity, CapacityCatalog, lambda cluster: cluster.capacity, "capacity.")


class ActingCluster(_CheckedOperations):
    """A cluster's operations as one actor may call them, with only what that actor may see.

    They raise PermissionDenied for anything else. Whoever opens a store is an operator.
    """

    def __init__(self, cluster: Cluster, actor: Actor) -> None:
        """Make one over a cluster that has opened the store."""
        self._gate = Gate(cluster, actor)

    @property
    def actor(self) -> Actor:
        """Whom it was made for. `whoami` also checks that the token still holds."""
        return self._gate.actor

    @property
    def index(self) -> int:
        """The index of the latest write."""
        return self.last_change(())

    @property
    def capacity(self) -> Capacity:
        """The operations on node arrays, checked likewise."""
        return _CheckedCapacity(self._gate)

    @contextmanager
    def reading(self) -> Iterator[Self]:
        """Give a view whose reads all agree."""
        with self._gate.reading() as gate:
            view = copy(self)
            view._gate = gate  # noqa: SLF001
            yield view

    def commits(  # pyright: ignore[reportIncompatibleVariableOverride]
        self, since: int = 0, *, kinds: Collection[EventKind] | None = None, limit: int = 100
    ) -> list[Commit]:
        """Read on past the commits that the actor sees nothing of, so that none ends a list."""
        found: list[Commit] = []
        while True:
            read = super().commits(since, kinds=kinds, limit=limit)
            found += (each for each in read if each.events)
            if len(read) < limit or len(found) >= limit:
                return found[:limit]
            since = read[-1].index

    def shown(self, value: Any) -> Any:
        """Return what the actor may see of a value that came by no operation."""
        return value if self.actor.is_operator else outlines.shown(self.actor, value)
