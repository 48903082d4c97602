"""Fitting a variable's value to its object types: what it leaves out, and what it has besides."""

from ..structs.errors import Fault
from ..structs.warning import warn
from .hcl.evaluator import Evaluator, checked
from .hcl.source import Position, did_you_mean, quote
from .hcl.types import Type, convert
from .hcl.values import Value


class Fitter:
    """Converts one value, which is written at a place, for the variable that `about` names."""

    def __init__(self, constants: Evaluator, at: Position, about: str) -> None:
        self._constants, self._at, self._about = constants, at, about

    def fit(self, value: Value, wanted: Type) -> Value:
        return checked(self._at, convert, self._filled(value, wanted), wanted, about=self._about)

    def _filled(self, value: Value, wanted: Type) -> Value:
        """Put in the defaults, from the top down. What has a wrong type is left to `convert`."""
        members = wanted.members
        if wanted.kind == "object" and isinstance(value, dict):
            return self._object(value, wanted)
        if wanted.kind == "map" and isinstance(value, dict):
            return type(value)({key: self._filled(each, members[0]) for key, each in value.items()})
        if wanted.kind in ("list", "set") and isinstance(value, tuple):
            return type(value)(self._filled(each, members[0]) for each in value)
        if wanted.kind == "tuple" and isinstance(value, tuple) and len(value) == len(members):
            return type(value)(map(self._filled, value, members.values()))
        return value

    def _object(self, value: dict[str, Value], wanted: Type) -> Value:
        for name in sorted(value.keys() - wanted.members.keys())[:10]:
            self._drop(name, [each for each in wanted.optional if each not in value])
        given = dict(value)
        for name, default in wanted.optional.items():
            if given.get(name) is None:
                self._constants.budget.spend(1, self._at)
                given[name] = default and self._constants.evaluate(default, {})
        members = wanted.members
        return {key: self._filled(given[key], members[key]) for key in given if key in members}

    def _drop(self, name: str, absent: list[str]) -> None:
        """Warn of an unknown attribute, or refuse it if it is likely an optional one misspelt."""
        self._constants.budget.spend(4 + len(absent), self._at)
        problem = f"{self._about}: its type has no attribute {quote(name)}"
        if hint := did_you_mean(name, absent):
            raise self._at.error(problem + hint)
        warn(str(self._at), [Fault("", f"{problem}, so that is ignored")])


def check_defaults(wanted: Type, constants: Evaluator, about: str) -> None:
    """Refuse a type in which a default does not suit its attribute, even if no value needs it."""
    for name, member in wanted.members.items():
        check_defaults(member, constants, about)
        if default := wanted.optional.get(str(name)):
            Fitter(constants, default.at, about).fit(constants.evaluate(default, {}), member)
