"""Input variables and locals: the names that a file's expressions can use."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .decoder import attributes, overrides, split, unknown
from .hcl import syntax, values
from .hcl.evaluator import Evaluator, Scope, checked
from .hcl.parser import parse_expression
from .hcl.source import Position, Source, did_you_mean, quote
from .hcl.syntax import Attribute, Block, BlockBody, Expression
from .hcl.types import ANY, Type, convert, read_type, type_of
from .hcl.values import Value

BLOCKS = {"variable": 1, "variables": 0, "locals": 0}
"""The blocks that are read here, and how many labels each has."""


class Inputs(NamedTuple):
    """Values from outside the file. Later fields win."""

    environ: Mapping[str, str]
    files: Sequence[BlockBody]
    arguments: Mapping[str, str]


class _Variable(NamedTuple):
    at: Position
    name: str
    default: Expression | None
    type: Type | None = None
    rules: tuple[Block, ...] = ()


def build_scope(blocks: Sequence[Block], inputs: Inputs, evaluator: Evaluator) -> Scope:
    """Give `var` and `local` their values."""
    declared = _declarations(blocks)
    from_files = [item for body in inputs.files for item in attributes(body).values()]
    given = [(item.name, item.at) for item in from_files]
    given += [(name, Source(f"<--var {name}>", "").start) for name in inputs.arguments]
    for name, at in given:
        if name not in declared:
            usual = f'; add variable "{name}" {{}} or do not set it'
            advice = did_you_mean(name, declared) or usual
            raise at.error(f"the job declares no variable {quote(name)}{advice}")
    settings = {item.name: item.value for item in from_files}
    found = {
        name: _value(each, settings.get(name), inputs, evaluator) for name, each in declared.items()
    }
    scope = {"var": found, "local": {}}
    _evaluate_locals([each for each in blocks if each.name == "locals"], scope, evaluator)
    return scope


def from_environ(scope: Scope, inputs: Inputs) -> dict[str, str]:
    """The text that the environment gave each declared variable, unless a file overrode it."""
    in_files = {item.name for body in inputs.files for item in body.items}
    keys = {name: f"NOMAD_VAR_{name}" for name in scope["var"] if name not in in_files}
    return {name: inputs.environ[key] for name, key in keys.items() if key in inputs.environ}


def _declarations(blocks: Iterable[Block]) -> dict[str, _Variable]:
    declared: dict[str, _Variable] = {}
    for block in blocks:
        for each in _variables_in(block):
            if each.name in declared:
                first = declared[each.name].at.line
                raise each.at.error(
                    f"{quote(each.name)} is already declared on line {first}; remove one of the two"
                )
            declared[each.name] = each
    return declared


def _variables_in(block: Block) -> Iterator[_Variable]:
    if block.name == "variables":
        for name, item in attributes(block.body).items():
            yield _Variable(item.at, name, item.value)
    elif block.name == "variable":
        rules, rest = [], []
        for each in split(block.body, {"validation": 0}.get):
            (rules if isinstance(each, Block) and each.name == "validation" else rest).append(each)
        body = BlockBody(block.at, tuple(rest))
        given = _known(block._replace(body=body), "default type description")
        kind = read_type(given["type"], declared=True) if "type" in given else None
        yield _Variable(block.at, block.labels[0], given.get("default"), kind, tuple(rules))


def _known(block: Block, names: str) -> dict[str, Expression]:
    for item in block.body.items:
        if item.name not in names.split():
            raise unknown(item, block.name, names.split())
    return {name: item.value for name, item in attributes(block.body).items()}


def _value(
    variable: _Variable, from_file: Expression | None, inputs: Inputs, evaluator: Evaluator
) -> Value:
    constants = Evaluator(evaluator.budget)
    name, kind, about = variable.name, variable.type, f"var.{variable.name}"
    value = None
    if kind:
        check_defaults(kind, constants, about)
    if variable.default:
        value = constants.evaluate(variable.default, {})
        kind = kind or type_of(value)
        value = Fitter(constants, variable.default.at, about).fit(value, kind)
        about += "" if variable.type else " (which has no type, so takes that of its default)"
    given = from_file
    if name in inputs.arguments:
        given = _from_text(Source(f"<--var {name}>", inputs.arguments[name]), kind)
    elif not given and (key := f"NOMAD_VAR_{name}") in inputs.environ:
        given = _from_text(Source(f"<{key}>", inputs.environ[key]), kind)
    if given:
        value = Fitter(constants, given.at, about).fit(constants.evaluate(given, {}), kind or ANY)
    elif not variable.default:
        raise variable.at.error(
            f"the variable {quote(name)} has no value; add a default, "
            f"or set it with --var {name}=VALUE, --var-file or NOMAD_VAR_{name}"
        )
    for rule in variable.rules:
        _validate(rule, name, value, given or variable.default, evaluator)
    return value


def _from_text(source: Source, kind: Type | None) -> Expression:
    """Take a variable's text as it is, unless the type calls for HCL, such as `["a", "b"]`."""
    at = source.start
    checked(at, str.encode, source.text, about="the value is not valid Unicode")
    if kind is None or kind.kind in ("string", "number"):
        return syntax.Literal(at, values.normal(source.text))
    return parse_expression(source)


def _validate(
    rule: Block, name: str, value: Value, origin: Expression | None, evaluator: Evaluator
) -> None:
    given = _known(rule, "condition error_message")
    if len(given) < 2:
        raise rule.at.error("a validation needs both condition and error_message; add the other")
    scope = {"var": {name: value}}
    if not evaluator.evaluate_as(values.to_bool, given["condition"], scope):
        message = evaluator.evaluate_as(values.to_string, given["error_message"], scope)
        raise (origin or rule).at.error(f"var.{name}: {message} (the rule is at {rule.at})")


def _evaluate_locals(blocks: list[Block], scope: Scope, evaluator: Evaluator) -> None:
    """Evaluate locals in the order of their needs, so that a long chain is no deep recursion."""
    defined: dict[str, Attribute] = {}
    for item in (item for block in blocks for item in attributes(block.body).values()):
        if item.name in defined:
            overrides(item.name, item.at, defined[item.name].at)
        defined[item.name] = item
    needs = {name: _locals_used(item, defined) for name, item in defined.items()}
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        shown = " -> ".join(f"local.{name}" for name in circle[:10])
        raise defined[circle[0]].at.error(
            f"these locals depend on each other: {shown}; break the circle"
        ) from None
    for name in order:
        scope["local"][name] = evaluator.evaluate(defined[name].value, scope)


def _locals_used(item: Attribute, defined: Mapping[str, Attribute]) -> list[str]:
    used = []
    for each in syntax.references(item.value):
        if each.name != "local":
            continue
        if not each.steps:
            raise each.at.error("inside locals, name the one that is meant: local.NAME")
        key = each.steps[0].key
        if isinstance(key, syntax.Literal) and key.value in defined:
            used.append(key.value)
    return used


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
        self._at.warn(f"{problem}, so that is ignored")


def check_defaults(wanted: Type, constants: Evaluator, about: str) -> None:
    """Refuse a type in which a default does not suit its attribute, even if no value needs it."""
    for name, member in wanted.members.items():
        check_defaults(member, constants, about)
        if default := wanted.optional.get(str(name)):
            Fitter(constants, default.at, about).fit(constants.evaluate(default, {}), member)
