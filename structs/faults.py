"""A collector that lets validation report every fault, each with its path."""

import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

from . import limits
from .errors import Fault, InvalidInput, brief
from .fields import bounds

T = TypeVar("T")


def join_path(path: str, field: str) -> str:
    """Put a field, an index or a whole path after a path."""
    return f"{path}.{field}" if path and field and field[0] != "[" else path + field


def suggest(word: str, choices: Iterable[str]) -> str:
    """Give the end of a message that names the closest choice, or nothing."""
    close = get_close_matches(word[:100], list(choices), n=1)
    return f'; did you mean "{brief(close[0])}"?' if close else ""


class Faults:
    """The faults of one value, as seen from some path inside it."""

    __slots__ = ("_outer", "_step", "found", "unread")

    def __init__(
        self, outer: "Faults | None" = None, step: tuple[str, int | None] = ("", None)
    ) -> None:
        self._outer, self._step = outer, step
        self.found: list[Fault] = outer.found if outer else []
        self.unread: set[str] = outer.unread if outer else set()
        """The paths that could not be read. What stands in for those parts is not to blame."""

    @property
    def path(self) -> str:
        """Where it stands. It is worked out only for a fault, as most values have none."""
        field, number = self._step
        own = field if number is None else f"{field}[{number}]"
        return join_path(self._outer.path, own) if self._outer else own

    def at(self, field: str) -> "Faults":
        return Faults(self, (field, None))

    def each(self, field: str, items: Iterable[T]) -> Iterable[tuple["Faults", T]]:
        if not items:
            return ()
        return ((Faults(self, (field, number)), item) for number, item in enumerate(items))

    def add(self, field: str, message: str) -> None:
        path = join_path(self.path, field)
        outer = (path[: each.start()] for each in re.finditer(r"^|[.\[]|$", path))
        if not self.unread or self.unread.isdisjoint(outer):
            self.found.append(Fault(path, message))

    def add_unread(self, faults: Collection[Fault]) -> None:
        """Add the faults of parts that could not be read, and take no more for those parts."""
        for fault in faults:
            self.add(*fault)
        self.unread.update(join_path(self.path, each.path) for each in faults)

    def refuse(self, wrong: object, field: str, message: str) -> None:
        if wrong:
            self.add(field, message)

    def check(self, field: str, value: object, bound: bounds.Bound) -> None:
        if why := bound(value):
            self.add(field, why)

    def between(self, field: str, value: int, low: int, high: int = limits.AMOUNT) -> None:
        if not isinstance(value, int) or isinstance(value, bool):
            self.add(field, f"must be a whole number, got {value!r}")
        elif not low <= value <= high:
            self.check(field, value, bounds.between(low, high))

    def one_of(self, field: str, value: str, choices: Collection[str]) -> None:
        if value not in choices:
            self.check(field, value, bounds.one_of(*choices))

    def name(self, field: str, value: str, forbidden: str = "") -> None:
        self.check(field, value, bounds.name_without(forbidden))

    def parses(self, field: str, parse: Callable[..., object], value: object, *more: Any) -> None:
        self.check(field, value, bounds.parsed_by(lambda given: parse(given, *more)))

    def distinct(self, field: str, names: Iterable[Any], what: str) -> None:
        seen = set()
        for name in names:
            if name in seen:
                self.add(field, f'{what} "{name}" appears more than once')
            seen.add(name)

    def raise_any(self, subject: str, error: type[InvalidInput] = InvalidInput) -> None:
        if self.found:
            raise error(subject, dict.fromkeys(self.found))
