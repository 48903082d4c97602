"""What a function is, and how its arguments are checked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .limits import Budget, check_size
from .source import Position
from .values import Value

Parameter = Callable[[Value], Any]


class Caller(NamedTuple):
    """For functions that read files, or whose cost the size of their arguments does not show."""

    budget: Budget
    at: Position
    base_dir: Path | None

    def spend(self, steps: int) -> None:
        self.budget.spend(steps, self.at)

    def reserve(self, size: int) -> None:
        """Refuse a result of this size before it is built."""
        check_size(size, self.at)


class Function(NamedTuple):
    """A function that a file may call, with a converter for each argument."""

    run: Callable[..., Value]
    parameters: tuple[Parameter, ...]
    rest: Parameter | None = None  # for any further arguments
    takes_caller: bool = False
    picks: bool = False  # it only looks something up, so its first argument costs nothing

    def arguments(self, given: Sequence[Value]) -> list[Any]:
        """Convert the arguments, or raise ValueError."""
        wanted = len(self.parameters)
        if len(given) < wanted or (len(given) > wanted and not self.rest):
            least = "at least " if self.rest else ""
            noun = "argument" if wanted == 1 else "arguments"
            raise ValueError(f"give it {least}{wanted} {noun}, not {len(given)}")
        converted = []
        for index, value in enumerate(given):
            parameter = self.parameters[index] if index < wanted else self.rest
            assert parameter
            try:
                converted.append(parameter(value))
            except ValueError as error:
                raise ValueError(f"argument {index + 1}: {error}") from None
        return converted


def anything(value: Value) -> Value:
    """Take any argument as it is."""
    return value


def not_null(value: Value) -> Value:
    """Take any argument but null."""
    if value is None:
        raise ValueError("expected a value, got null")
    return value
