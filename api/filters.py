"""The `?filter=` expressions of list routes, applied to records in Nomad's JSON form."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..structs.errors import brief
from ..structs.faults import suggest
from ..structs.syntax.operators import compile_pattern
from . import filter_syntax as syntax
from .filter_syntax import Condition, FilterError, Selector

# A step is about one comparison. Each record tops up a shared reserve, so that one large record
# can be searched, while a list costs no more than a fixed amount for each of its records.
STEPS_IN_RESERVE = 100_000
STEPS_PER_RECORD = 500
PATTERN_SIZE = 20_000  # RE2 instructions, over all the patterns of a filter

# JSON does not tell a map, where a key may be missing, from a structure, where that is a typo.
_MAPS = frozenset({
    "Attributes", "CSIControllerPlugins", "CSINodePlugins", "CanaryMeta", "ClassEligibility",
    "ClassExhausted", "ClassFiltered", "Config", "ConstraintFiltered", "Context", "Details",
    "DimensionExhausted", "Drivers", "Env", "FailedTGAllocs", "Handover", "Header", "HostNetworks",
    "HostVolumes", "Links", "Meta", "Named", "NodesAvailable", "Options", "Parameters", "Policy",
    "QueuedAllocations", "ReadAllocs", "ResourcesExhausted", "Scores", "Segments",
    "TaggedAddresses", "TaskGroups", "TaskLifecycles", "TaskResources", "TaskStates", "Tasks",
    "Volumes", "WriteAllocs",
})  # fmt: skip
_BOOLEANS = {
    **dict.fromkeys(("true", "True", "TRUE", "t", "T", "1"), True),
    **dict.fromkeys(("false", "False", "FALSE", "f", "F", "0"), False),
}
_KINDS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}

# A field left out for being empty. Its type is unknown, so it is the zero of any.
_OMITTED = object()
_Names = Mapping[str, Any]  # what the enclosing loops have bound
_Test = Callable[[Mapping[str, Any], _Names], bool]


def compile_filter(
    text: str, *, optional: Collection[str] = ()
) -> Callable[[Mapping[str, Any]], bool]:
    """Make the test for one request. `optional` names the fields that a record omits if empty.

    Both this and the test raise FilterError. An empty text is no filter.
    """
    return _Filter(syntax.parse(text), optional) if text else lambda _: True


class _Filter:
    def __init__(self, expression: syntax.Expression, optional: Collection[str]) -> None:
        self.optional = optional
        self.required: dict[str, int] = {}
        self.steps = STEPS_IN_RESERVE
        self.pattern_size = 0
        self.test = self.build(expression, frozenset())

    def __call__(self, record: Mapping[str, Any]) -> bool:
        # Checked first, or a mistyped field could hide behind an `or`.
        for field, position in self.required.items():
            if field not in record:
                hint = suggest(field, [*record, *self.optional])
                raise FilterError(position, f'unknown field "{brief(field)}"{hint}')
        self.steps = min(self.steps + STEPS_PER_RECORD, STEPS_IN_RESERVE)
        return self.test(record, {})

    def spend(self, steps: int, selector: Selector) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise selector.error("takes too much work to search; simplify the filter")

    def build(self, expression: syntax.Expression, bound: frozenset[str]) -> _Test:
        match expression:
            case syntax.Not(inner):
                test = self.build(inner, bound)
                return lambda record, names: not test(record, names)
            case syntax.Joined(every, parts):
                tests = [self.build(part, bound) for part in parts]
                combine = all if every else any
                return lambda record, names: combine(test(record, names) for test in tests)
            case syntax.Quantifier():
                return self.loop(expression, bound)
            case Condition():
                find, check = self.finder(expression.selector, bound), self.check(expression)
                return lambda record, names: check(find(record, names))

    def loop(self, loop: syntax.Quantifier, bound: frozenset[str]) -> _Test:
        find = self.finder(loop.selector, bound)
        body = self.build(loop.body, bound.union(loop.names))
        combine = all if loop.every else any
        return lambda record, names: combine(
            body(record, {**names, **more}) for more in _bindings(loop, find(record, names))
        )

    def finder(self, selector: Selector, bound: frozenset[str]) -> Callable[..., Any]:
        root = selector.path[0]
        if root not in bound and root not in self.optional:
            self.required.setdefault(root, selector.position)

        def find(record: Mapping[str, Any], names: _Names) -> Any:
            self.spend(len(selector.path), selector)
            value = names[root] if root in bound else record.get(root, _OMITTED)
            for depth in range(1, len(selector.path)):
                value = _descend(value, selector, depth)
            return value

        return find

    def check(self, condition: Condition) -> Callable[[Any], bool]:
        match condition.operator:
            case "nil":
                return lambda found: found is None or found is _OMITTED
            case "empty":
                return lambda found: not _sized(found, condition.selector)
            case "contains":
                return self.contains(condition)
            case "matches":
                return self.matches(condition)
            case _:
                return _equals(condition)

    def contains(self, condition: Condition) -> Callable[[Any], bool]:
        equals = _equals(condition)

        def check(found: Any) -> bool:
            found = _sized(found, condition.selector)
            if isinstance(found, list | tuple):
                self.spend(len(found) // 4, condition.selector)
                return any(map(equals, found))
            if isinstance(found, str):
                self.spend(len(found) // 500, condition.selector)
            return condition.value in found

        return check

    def matches(self, condition: Condition) -> Callable[[Any], bool]:
        selector, pattern = condition.selector, self.pattern(condition)
        size = pattern.programsize

        def check(found: Any) -> bool:
            if found is None:
                return False
            text = "" if found is _OMITTED else found
            if not isinstance(text, str):
                raise selector.error(f"is {_kind(text)}, but only text can match a pattern")
            # At worst RE2 runs every instruction on every character.
            self.spend(5 + len(text) * size // 200, selector)
            return pattern.search(text.encode(errors="replace")) is not None

        return check

    def pattern(self, condition: Condition) -> Any:
        position = condition.selector.position
        try:
            pattern = compile_pattern(condition.value)
        except ValueError as error:
            raise FilterError(position, f'"{brief(condition.value)}" {error}') from None
        self.pattern_size += pattern.programsize
        if self.pattern_size > PATTERN_SIZE:
            raise FilterError(position, "the patterns are too large; repeat less in them")
        return pattern


def _descend(value: Any, selector: Selector, depth: int) -> Any:
    """Take one step along a path. As in Nomad, only its last step may miss, and only in a map."""
    path, key = selector.path, selector.path[depth]
    if isinstance(value, Mapping) and key in value:
        return value[key]
    if isinstance(value, list | tuple):
        if key.isdecimal() and int(key) < len(value):
            return value[int(key)]
        cause = f'is a list of {len(value)}, with no item "{brief(key)}"; search it with "any"'
        raise selector.error(cause, depth)
    absent = value is None or value is _OMITTED
    free_form = path[depth - 1] in _MAPS or "Config" in path[:depth]
    if (absent or isinstance(value, Mapping)) and free_form and depth == len(path) - 1:
        return None
    if absent:
        raise selector.error('is nil in some records; test it with "is not nil and" first', depth)
    if not isinstance(value, Mapping):
        raise selector.error(f"is {_kind(value)}, which has no fields", depth)
    if (dotted := ".".join(path[depth:])) in value:
        raise selector.error(f'has a key with dots; write ["{brief(dotted)}"]', depth)
    raise selector.error(f'has no "{brief(key)}"{suggest(key, value)}', depth)


def _bindings(loop: syntax.Quantifier, found: Any) -> Iterator[_Names]:
    """Bind each item: two names take its key or index and its value, one a key or an item."""
    if found is None or found is _OMITTED:
        return
    if not isinstance(found, Mapping | list | tuple):
        raise loop.selector.error(f"is {_kind(found)}, not a list or a map")
    is_map = isinstance(found, Mapping)
    for key, value in found.items() if is_map else enumerate(found):
        if len(loop.names) == 2:
            yield {loop.names[0]: key, loop.names[1]: value}
        else:
            yield {loop.names[0]: key if is_map else value}


def _equals(condition: Condition) -> Callable[[Any], bool]:
    """Make the test of equality. The field's type decides how the value is read."""
    readings = _readings(condition.value)
    is_zero = condition.value in ("", "0", "false")

    def check(found: Any) -> bool:
        if found is None or found is _OMITTED:
            return found is _OMITTED and is_zero
        kind = str if isinstance(found, str) else type(found)
        if kind not in readings:
            cause = f'holds {_kind(found)}, which cannot equal "{brief(condition.value)}"'
            raise condition.selector.error(cause)
        return found == readings[kind]

    return check


def _readings(text: str) -> dict[type, object]:
    readings: dict[type, object] = {str: text}
    if text in _BOOLEANS:
        readings[bool] = _BOOLEANS[text]
    with suppress(ValueError):
        readings[int] = int(text, 0)
    with suppress(ValueError):
        readings[float] = float(text)
    return readings


def _sized(found: Any, selector: Selector) -> Collection[Any]:
    if found is None or found is _OMITTED:
        return ()
    if not isinstance(found, Collection):
        raise selector.error(f"is {_kind(found)}, not text, a list or a map")
    return found


def _kind(value: object) -> str:
    if isinstance(value, Mapping):
        return "a map"
    return "a list" if isinstance(value, list | tuple) else _KINDS.get(type(value), "text")
