"""Reading a call's arguments from the wire, as its operation's signature allows and no further."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ..client import wire
from ..control.doors.catalog import remote_operations
from ..structs.errors import Fault, InvalidInput, InvalidJob, SteppeError, brief, printable
from ..structs.job import Job, UnnamedPool
from ..structs.validation.typecheck import require_type
from .calls import HttpError

OPERATIONS = remote_operations()


class Signature:
    """What one operation takes."""

    def __init__(self, name: str, function: Callable[..., Any], given: int = 1) -> None:
        """The server itself gives the first parameters, such as `self`."""
        whole, hints = inspect.signature(function), get_type_hints(function)
        parameters = [*whole.parameters.values()][given:]
        self._name, self._binder = name, whole.replace(parameters=parameters)
        self._types = {each.name: hints[each.name] for each in parameters}
        self._classes = {e.__name__: e for e in value_classes([*self._types.values(), UnnamedPool])}

    def read(self, content: bytes) -> dict[str, Any]:
        """Give the arguments that a request's body has, by name."""
        try:
            message = wire.decode(content, self._classes)
        except wire.Unintelligible as error:
            raise HttpError(f"the call of {self._name} cannot be read: {error}") from None
        if not isinstance(message, list) or [*map(type, message)] != [list, dict]:
            raise HttpError("the body must be a list of the arguments and the keywords")
        try:
            arguments = self._binder.bind(*message[0], **message[1]).arguments
        except TypeError as error:
            raise InvalidInput(
                f"the call of {self._name}", [Fault("", brief(str(error)))]
            ) from None
        for name, value in arguments.items():
            if isinstance(value, Job):
                require_type(value, self._types[name], f'job "{brief(str(value.id))}"', InvalidJob)
            elif isinstance(value, str) and value.encode(errors="ignore").decode() != value:
                raise SteppeError(f'"{printable(brief(value))}" is not UTF-8 text')
            else:
                require_type(value, self._types[name], f"the argument {name}")
        return arguments


@cache
def signature_of(name: str) -> Signature:
    """Return that of one of the `OPERATIONS`."""
    return Signature(name, OPERATIONS[name].function)


def value_classes(hints: Iterable[Any], seen: set[type] | None = None) -> Iterator[type]:
    """Yield the classes of Steppe's values that these types name, however deep."""
    seen = set() if seen is None else seen
    for hint in hints:
        if isinstance(hint, TypeVar):
            yield from value_classes([*hint.__constraints__, hint.__bound__], seen)
        elif origin := get_origin(hint):
            yield from value_classes([origin, *get_args(hint)], seen)
        elif isinstance(hint, type) and hint not in seen and wire.is_value(hint):
            seen.add(hint)
            yield hint
            yield from value_classes(get_type_hints(hint).values(), seen)
