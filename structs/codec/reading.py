"""Strict conversion of users' JSON into values, with every fault and its path."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from math import isfinite
from typing import Any, TypeVar, get_args, get_origin

import cattrs
from cattrs.errors import ClassValidationError, IterableValidationError

from .. import limits
from ..errors import Fault
from ..validation.faults import Faults, brief, join_path

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]


class WrongFields(ValueError):
    """Faults that a hook found in the fields of one object."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str):
        return f'"{brief(value)}"'
    return "null" if value is None else brief(str(value).lower())


def expect(value: Any, kind: Any, words: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"must be {words}, got {describe(value)}")
    return value


def whole_number(value: Any, _: object = None) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise ValueError(f"must be a whole number, got {describe(value)}")
    if abs(value) >= 2**63:
        raise ValueError("is too large")
    return value


def _text(value: Any, _: object) -> str:
    try:
        expect(value, str, "a string").encode()
    except UnicodeEncodeError:
        raise ValueError("is not valid Unicode text") from None
    return value


def _text_map(value: Any, _: object) -> dict[str, str]:
    """Whole numbers and booleans have one spelling as text. `1.10` has not, so it is refused."""
    faults = Faults()
    result = {}
    for key, each in expect(value, Mapping, "an object").items():
        result[key] = str(each).lower() if isinstance(each, int) else each
        faults.parses(key, _text, result[key], None)
        faults.parses("", _text, key, None)
    if faults.found:
        raise WrongFields(faults.found)
    return result


def free_form(value: Any, depth: int = 0) -> Any:
    """Check that free-form JSON can be stored, and return it."""
    if depth > limits.NESTING:
        raise ValueError(f"is nested more than {limits.NESTING} levels deep")
    if isinstance(value, Mapping):
        return {_text(key, None): free_form(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [free_form(each, depth + 1) for each in value]
    if isinstance(value, str):
        return _text(value, None)
    if isinstance(value, int) and abs(value) >= 2**63:
        # As in Nomad, whose JSON numbers are floats. The cut keeps `float` from overflowing.
        value = float(value) if abs(value) < 10**308 else float("inf")
    if isinstance(value, float) and not isfinite(value):
        raise ValueError("holds a number that is not finite")
    return expect(value, int | float | None, "plain JSON")


def _enum(value: Any, kind: type[Enum]) -> Enum:
    choices = [each.value for each in kind]
    if value not in choices:
        raise ValueError(f"must be one of {', '.join(choices)}, got {describe(value)}")
    return kind(value)


def strict_converter() -> cattrs.Converter:
    """A converter that coerces nothing: `"3"` is no number, and a string is no list."""
    converter = cattrs.Converter()

    def sequence(kind: Any) -> Hook:
        items = list[get_args(kind)[0]]
        return lambda value, _: converter.structure(expect(value, list | tuple, "a list"), items)

    def mapping(kind: Any) -> Hook:
        if get_args(kind)[1] is str:
            return _text_map
        if get_args(kind)[1] is Any:
            return lambda value, _: free_form(expect(value, Mapping, "an object"))
        items = dict[str, get_args(kind)[1]]
        return lambda value, _: converter.structure(expect(value, Mapping, "an object"), items)

    converter.register_structure_hook(int, whole_number)
    converter.register_structure_hook(str, _text)
    converter.register_structure_hook(bool, lambda value, _: expect(value, bool, "true or false"))
    converter.register_structure_hook_factory(lambda kind: get_origin(kind) is Sequence, sequence)
    converter.register_structure_hook_factory(lambda kind: get_origin(kind) is Mapping, mapping)
    return converter


def register_enums(converter: cattrs.Converter, *kinds: type[Enum]) -> None:
    for kind in kinds:
        converter.register_structure_hook(kind, _enum)


def read(converter: cattrs.Converter, plain: Any, kind: type[T], faults: Faults) -> T | None:
    """The value, or None with its faults added."""
    try:
        return converter.structure(plain, kind)
    except (ClassValidationError, IterableValidationError, ValueError) as error:
        faults.found.extend(faults_in(error, faults.path))
        return None


def faults_in(error: BaseException, path: str = "") -> Iterator[Fault]:
    if isinstance(error, ClassValidationError):
        noted, others = error.group_exceptions()
        for each, note in noted:
            yield from faults_in(each, join_path(path, note.name))
    elif isinstance(error, IterableValidationError):
        noted, others = error.group_exceptions()
        for each, note in noted:
            index = note.index
            yield from faults_in(
                each, path + (f'["{index}"]' if isinstance(index, str) else f"[{index}]")
            )
    elif isinstance(error, WrongFields):
        others = []
        yield from (Fault(join_path(path, each.path), each.message) for each in error.faults)
    else:
        others = []
        yield Fault(path, "is required" if isinstance(error, KeyError) else str(error))
    for each in others:
        yield from faults_in(each, path)
