"""Declaring an operation, and giving a class a method for each."""

import math
from collections.abc import Callable, Coroutine
from enum import Enum, Flag, auto
from functools import cached_property, wraps
from importlib import import_module
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ...structs.errors import Fault, InvalidInput

P = ParamSpec("P")
R = TypeVar("R")
_BLOCK, _FILE = "lasts for a block of code", "deals in a file of the machine that has the store"
LOCAL_ONLY = {
    "open": _FILE,
    "close": "ends a process's use of the store",
    "batch": f"{_BLOCK}, and no lock is held across a network; use `submit_all` or `change`",
    "tracking": f"{_BLOCK}, and no lock is held across a network; use `change`",
    "reading": f"{_BLOCK}, and no snapshot is held across a network",
    "fork": "copies the store into this process",
    "subscribe": "gives a live object",
    "host": "runs a server's threads",
    "scheduling": "runs a server's threads, and a server schedules by itself",
    "save_snapshot": _FILE,
    "restore_snapshot": _FILE,
    "capacity.scale": "calls a provider, which is an object in this process",
}
"""The members that deal in a file, a block of code or a live object, each with its reason.

Every other one is an *operation*: it takes and returns only values, so it can cross a network.
"""


class Effect(Enum):
    """What an operation does with the store, which decides the thread that it gets."""

    READS = auto()
    WRITES = auto()
    """In one commit, which it may share with others. After a rollback it is run again."""
    WORKS = auto()
    """It makes several commits, or must be in none."""
    WAITS = auto()
    """It reads until something has happened, for up to its `timeout`. See `TimedOut`."""


class May(Flag):
    """Who may call an operation, beside operators. `permissions.py` has the checks.

    Whatever it is, a result is filtered by `outlines.py`.
    """

    OPERATORS = 0
    """Nobody else."""
    USERS = auto()
    """Any user."""
    MEMBERS = auto()
    """The users of the namespace that its arguments name, or lead to. `*` means their own."""
    OWNER = auto()
    """Of those, the one who submitted the stored job that its arguments lead to."""
    AGENTS = auto()
    """Any agent."""
    NODE_AGENT = auto()
    """The agent of the node that its arguments name, or lead to."""
    NEW_AGENT = auto()
    """With that, an agent that has yet to register a node."""
    EVERYONE = USERS | AGENTS


class Awaited:
    """Marks a door whose methods are coroutines."""


class Unimported:
    """Stands for a class of `control`, or a member of that, until it is loaded."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Unimported":
        return Unimported(f"{self._path}.{name}")

    def load(self) -> Any:
        return attrgetter(self._path)(import_module("..", __package__))


class Operation(Generic[P, R]):
    """A method of `Cluster` or of `Capacity` that takes and returns only values."""

    def __init__(
        self, function: Callable[Concatenate[Any, P], R], effect: Effect, may: May
    ) -> None:
        self._function, self.effect, self.may, self.name = function, effect, may, ""

    @cached_property
    def function(self) -> Callable[..., R]:
        """The method itself. Asking for it imports its class."""
        return self._function.load() if isinstance(self._function, Unimported) else self._function

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:

        @overload
        def __get__(self, door: Awaited, _: type, /) -> Callable[P, Coroutine[Any, Any, R]]: ...
        @overload
        def __get__(self, door: object, _: type, /) -> Callable[P, R]: ...
        def __get__(self, door: object, _: type, /) -> Any: ...


def reads(function: Callable[Concatenate[Any, P], R], may: May) -> Operation[P, R]:
    """Declare an operation that writes nothing."""
    return Operation(function, Effect.READS, may)


def writes(function: Callable[Concatenate[Any, P], R], may: May) -> Operation[P, R]:
    """Declare one that may share its commit with others."""
    return Operation(function, Effect.WRITES, may)


def works(function: Callable[Concatenate[Any, P], R], may: May) -> Operation[P, R]:
    """Declare one that makes several commits, or must be in none."""
    return Operation(function, Effect.WORKS, may)


def waits(function: Callable[Concatenate[Any, P], R], may: May) -> Operation[P, R]:
    """Declare one that waits for a change, and has a `timeout`."""
    return Operation(function, Effect.WAITS, may)


def deadline_after(timeout: float | None) -> float:
    """Give the `monotonic` time at which a timeout in seconds is up. With None it never is."""
    if timeout is None:
        return math.inf
    if not (isinstance(timeout, int | float) and timeout >= 0):
        raise InvalidInput("the wait", [Fault("timeout", "must be 0 or more seconds, or None")])
    return monotonic() + timeout


def operations_of(catalog: type) -> dict[str, Operation[..., Any]]:
    """Return the operations that a class lists or inherits, by name."""
    members = {name: each for base in catalog.__mro__[::-1] for name, each in vars(base).items()}
    return {name: each for name, each in members.items() if isinstance(each, Operation)}


def offer(
    door: type,
    method_for: Callable[[Operation[..., Any]], Callable[..., Any]],
    catalog: type | None = None,
) -> None:
    """Give a class a method for each operation of a catalog, by default the one that it extends.

    Each has its operation's signature and text.
    """
    for name, operation in operations_of(catalog or door).items():
        setattr(door, name, wraps(operation.function)(method_for(operation)))
