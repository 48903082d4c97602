"""A collector that lets validation report every fault, each with its path."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

from .. import limits
from ..errors import Fault, InvalidInput

T = TypeVar("T")


def join_path(path: str, field: str) -> str:
    return f"{path}.{field}" if path and field and field[0] != "[" else path + field


def suggest(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word[:100], list(choices), n=1)
    return f'; did you mean "{close[0]}"?' if close else ""


def brief(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."


class Faults:
    """The faults of one value, as seen from some path inside it."""

    __slots__ = ("_outer", "_step", "found")

    def __init__(
        self, outer: "Faults | None" = None, step: tuple[str, int | None] = ("", None)
    ) -> None:
        self._outer, self._step = outer, step
        self.found: list[Fault] = outer.found if outer else []

    @property
    def path(self) -> str:
        """Worked out only for a fault, as most values have none."""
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
        self.found.append(Fault(join_path(self.path, field), message))

    def refuse(self, wrong: object, field: str, message: str) -> None:
        if wrong:
            self.add(field, message)

    def between(self, field: str, value: int, low: int, high: int = limits.AMOUNT) -> None:
        if type(value) is int and low <= value <= high:
            return
        if not isinstance(value, int) or isinstance(value, bool):
            self.add(field, f"must be a whole number, got {value!r}")
        elif value < low and high == limits.AMOUNT:
            self.add(field, f"must be {low} or more, got {value}")
        elif not low <= value <= high:
            self.add(field, f"must be from {low} to {high:,}, got {value}")

    def one_of(self, field: str, value: str, choices: Collection[str]) -> None:
        if value not in choices:
            self.add(field, f'must be one of {", ".join(choices)}, got "{brief(value)}"')

    def name(self, field: str, value: str, forbidden: str = "") -> None:
        if not value.strip():
            self.add(field, "is required")
        elif not value.isprintable():
            self.add(field, f"must hold only printable characters, got {brief(value)!r}")
        elif len(value.encode()) > limits.NAME_BYTES:
            self.add(field, f"must be at most {limits.NAME_BYTES} bytes long")
        elif forbidden and (bad := next((char for char in forbidden if char in value), None)):
            self.add(field, f'must not contain {bad!r}, got "{value}"')

    def distinct(self, field: str, names: Iterable[Any], what: str) -> None:
        seen = set()
        for name in names:
            if name in seen:
                self.add(field, f'{what} "{name}" appears more than once')
            seen.add(name)

    def parses(self, field: str, parse: Callable[..., object], *arguments: object) -> None:
        try:
            parse(*arguments)
        except ValueError as error:
            self.add(field, str(error))

    def raise_any(self, subject: str, error: type[InvalidInput] = InvalidInput) -> None:
        if self.found:
            raise error(subject, dict.fromkeys(self.found))
