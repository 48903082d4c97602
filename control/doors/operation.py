"""Declaring an operation, and giving a class a method for each."""

from collections.abc import Callable, Coroutine
from enum import Enum, auto
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


class Effect(Enum):
    """What an operation does with the store, which decides the thread that it gets."""

    READS = auto()
    WRITES = auto()
    """In one commit, which it may share with others. After a rollback it is run again."""
    WORKS = auto()
    """It makes several commits, or must be in none."""
    WAITS = auto()
    """It reads until something has happened, for up to its `timeout`. See `TimedOut`."""


class Awaited:
    """Marks a door whose methods are coroutines."""


class Operation(Generic[P, R]):
    """A method of `Cluster` or of `Capacity` that takes and returns only values."""

    def __init__(self, function: Callable[Concatenate[Any, P], R], effect: Effect) -> None:
        self.function: Callable[..., R] = function
        self.effect, self.name = effect, ""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:

        @overload
        def __get__(self, door: Awaited, _: type, /) -> Callable[P, Coroutine[Any, Any, R]]: ...
        @overload
        def __get__(self, door: object, _: type, /) -> Callable[P, R]: ...
        def __get__(self, door: object, _: type, /) -> Any: ...


def reads(function: Callable[Concatenate[Any, P], R]) -> Operation[P, R]:
    """Declare an operation that writes nothing."""
    return Operation(function, Effect.READS)


def writes(function: Callable[Concatenate[Any, P], R]) -> Operation[P, R]:
    """Declare one that may share its commit with others."""
    return Operation(function, Effect.WRITES)


def works(function: Callable[Concatenate[Any, P], R]) -> Operation[P, R]:
    """Declare one that makes several commits, or must be in none."""
    return Operation(function, Effect.WORKS)


def waits(function: Callable[Concatenate[Any, P], R]) -> Operation[P, R]:
    """Declare one that waits for a change, and has a `timeout`."""
    return Operation(function, Effect.WAITS)


def operations_of(catalog: type) -> dict[str, Operation[..., Any]]:
    """Return the operations that a class lists or inherits, by name."""
    members = {name: each for base in catalog.__mro__[::-1] for name, each in vars(base).items()}
    return {name: each for name, each in members.items() if isinstance(each, Operation)}


def offer(door: type, method_for: Callable[[Operation[..., Any]], Callable[..., Any]]) -> None:
    """Give a subclass of a catalog its methods, each with its operation's signature and text."""
    for name, operation in operations_of(door).items():
        setattr(door, name, wraps(operation.function)(method_for(operation)))
