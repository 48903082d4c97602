"""Turns expressions into values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from . import operators, syntax, values
from .calls import Caller, Function, anything
from .limits import Budget, LimitError, check_size
from .source import ParseError, Position, did_you_mean, quote
from .syntax import Expression
from .types import convert, read_type
from .values import List, Value

T = TypeVar("T")
Scope = Mapping[str, Value]
_Rule = Callable[..., Value]

_FAILED = object()
_DECLARED_BY = {"var": 'variable "{}" {{ }}', "local": "locals {{ {} = ... }}"}


def checked(at: Position, action: Callable[..., T], *arguments: Any, about: str = "") -> T:
    """Run an action on values, and report its ValueError at a place."""
    try:
        return action(*arguments)
    except ValueError as error:
        raise at.error(f"{about}: {error}" if about else str(error)) from None


class Evaluator:
    """With no `functions`, only constants are allowed: no calls and no undefined names.

    If `keep_undefined`, an undefined name stays as text, `${attr.kernel.name}`, for the scheduler
    or the executor to fill in. Files are read from `base_dir`, and not at all if that is None.
    """

    def __init__(
        self,
        budget: Budget,
        functions: Mapping[str, Function] | None = None,
        base_dir: Path | None = None,
        *,
        keep_undefined: bool = False,
    ) -> None:
        self._keep_undefined = keep_undefined
        self.budget = budget
        self._functions = functions
        self._base_dir = base_dir
        self._attempts = 0

    def evaluate(self, node: Expression, scope: Scope) -> Value:
        self.budget.spend(1, node.at)
        return self._RULES[type(node)](self, node, scope)

    def evaluate_as(self, kind: Callable[[Value], T], node: Expression, scope: Scope) -> T:
        value = self.evaluate(node, scope)
        self._pay_to_convert(value, node.at)
        return checked(node.at, kind, value)

    def _pay_to_convert(self, value: Value, at: Position) -> None:
        if isinstance(value, dict):
            self.budget.spend(len(value) // 16, at)  # for sorting its keys
        elif not isinstance(value, tuple):
            self.budget.handle(value, at)

    def _literal(self, node: syntax.Literal, _: Scope) -> Value:
        return node.value

    def _json_string(self, node: syntax.JsonString, scope: Scope) -> Value:
        if self._functions is None:
            return node.text
        if isinstance(node.template, ParseError):
            raise node.template.with_traceback(None)
        return self.evaluate(node.template, scope)

    def _reference(self, node: syntax.Reference, scope: Scope) -> Value:
        if node.name not in scope:
            if self._functions is None:
                raise node.at.error(
                    f"only constants are allowed here, and {quote(node.name)} is a reference; "
                    "put text in quotes, write $${ for a literal ${, or compute the value in locals"
                )
            if not self._keep_undefined:
                raise node.at.error(f"{quote(node.name)} is not defined; put text in quotes")
            return node.text
        value = scope[node.name]
        if node.name in _DECLARED_BY and node.steps and isinstance(value, dict):
            self._check_declared(node, value)
        return self._follow(value, node.steps, scope)

    def _check_declared(self, node: syntax.Reference, declared: Mapping[str, Value]) -> None:
        key = node.steps[0].key
        if isinstance(key, syntax.Literal) and (name := str(key.value)) not in declared:
            declare = f"; declare it with {_DECLARED_BY[node.name].format(name[:60])}"
            advice = self._suggest(name, declared) or declare
            raise node.at.error(f"{node.name}.{name[:60]} is not defined{advice}")

    def _suggest(self, name: str, known: Iterable[str]) -> str:
        return "" if self._attempts else did_you_mean(name, known)  # slow, and nobody would see it

    def _traversal(self, node: syntax.Traversal, scope: Scope) -> Value:
        return self._follow(self.evaluate(node.target, scope), node.steps, scope)

    def _follow(
        self, value: Value, steps: Iterable[syntax.Index | syntax.Splat], scope: Scope
    ) -> Value:
        for step in steps:
            if isinstance(step, syntax.Index):
                key = self.evaluate_as(anything, step.key, scope)
                value = checked(step.at, values.element, value, key)
                continue
            items = value if isinstance(value, tuple) else () if value is None else (value,)
            self.budget.spend(1 + len(items), step.at)
            make = List if isinstance(value, List | values.Set) else tuple
            value = make([self._follow(each, step.steps, scope) for each in items])
        return value

    def _tuple(self, node: syntax.Tuple, scope: Scope) -> Value:
        return self._bounded(tuple([self.evaluate(each, scope) for each in node.items]), node.at)

    def _object(self, node: syntax.Object, scope: Scope) -> Value:
        result = {}
        for key, value in node.pairs:
            result[self.evaluate_as(values.to_string, key, scope)] = self.evaluate(value, scope)
        return self._bounded(result, node.at)

    def _bounded(self, value: Value, at: Position) -> Value:
        self.budget.measure(value, at)
        return value

    def _operation(self, node: syntax.Calculation, scope: Scope) -> Value:
        stack: list[Value] = []
        for item in node.postfix:
            if not isinstance(item, syntax.Operator):
                stack.append(self.evaluate(item, scope))
                continue
            operands = stack[-item.operands :]
            self.budget.spend(1, item.at)
            if not any(each is None for each in operands):
                for each in operands:
                    self.budget.handle(each, item.at)
            apply = operators.unary if item.operands == 1 else operators.binary
            stack[-item.operands :] = [checked(item.at, apply, item.symbol, *operands)]
        return stack[0]

    def _conditional(self, node: syntax.Conditional, scope: Scope) -> Value:
        holds = self.evaluate_as(values.to_bool, node.condition, scope)
        chosen, other = (node.then, node.otherwise) if holds else (node.otherwise, node.then)
        result = self.evaluate(chosen, scope)
        if isinstance(result, str) and isinstance(other, syntax.Template):
            return result
        # The arm not taken may fail, but if it does not, it has a say in the result's type.
        rival = self._attempt(other, scope)
        if rival is _FAILED or rival is None:
            return result
        self.budget.handle(result, node.at)
        self.budget.handle(rival, node.at)
        return checked(node.at, values.unify, [result, rival], about="the two results")[0]

    def _attempt(self, node: Expression, scope: Scope) -> Value:
        self._attempts += 1
        try:
            return self.evaluate(node, scope)
        except LimitError:
            raise
        except ParseError:
            self.budget.spend(2, node.at)
            return _FAILED
        finally:
            self._attempts -= 1

    def _scopes(self, loop: syntax.Loop, scope: Scope) -> Iterator[Scope]:
        for key, value in self.evaluate_as(values.entries, loop.collection, scope):
            self.budget.spend(1, loop.collection.at)
            yield {**scope, **({loop.key: key} if loop.key else {}), loop.value: value}

    def _for(self, node: syntax.For, scope: Scope) -> Value:
        items: list[Value] = []
        groups: dict[str, list[Value]] = {}
        for inner in self._scopes(node.loop, scope):
            if node.condition and not self.evaluate_as(values.to_bool, node.condition, inner):
                continue
            if node.key:
                key = self.evaluate_as(values.to_string, node.key, inner)
                if key in groups and not node.grouped:
                    raise node.key.at.error(
                        f"the key {quote(key)} comes up twice; "
                        'make the keys differ, or group the values with "..." after the value'
                    )
                items = groups.setdefault(key, [])
            items.append(self.evaluate(node.value, inner))
        if not node.key:
            return self._bounded(tuple(items), node.at)
        result = {key: tuple(group) if node.grouped else group[0] for key, group in groups.items()}
        return self._bounded(result, node.at)

    def _template(self, node: syntax.Template, scope: Scope) -> Value:
        parts = []
        for part in node.parts:
            if not isinstance(value := self.evaluate(part, scope), str):
                self._pay_to_convert(value, part.at)
            parts.append(checked(part.at, values.to_string, value))
        return self._join(parts, node.at)

    def _template_for(self, node: syntax.TemplateFor, scope: Scope) -> Value:
        parts = [self.evaluate(node.body, inner) for inner in self._scopes(node.loop, scope)]
        return self._join(parts, node.at)

    def _join(self, parts: list[str], at: Position) -> str:
        size = sum(map(len, parts))
        check_size(size, at)
        self.budget.spend(size // 512, at)
        return values.normal("".join(parts))

    def _call(self, node: syntax.FunctionCall, scope: Scope) -> Value:
        if self._functions is None:
            raise node.at.error("functions are not allowed here; compute the value in locals")
        if node.name in self._FORMS:
            return self._FORMS[node.name](self, node, scope)
        if node.name not in self._functions:
            advice = self._suggest(node.name, [*self._functions, *self._FORMS])
            advice = advice or "; job files have Nomad's functions, not all of Terraform's"
            raise node.at.error(f"there is no function {quote(node.name)}{advice}")
        given = [self.evaluate(each, scope) for each in node.arguments]
        if node.spread:
            given += checked(node.arguments[-1].at, values.to_collection, given.pop())
            self.budget.spend(len(given) // 4, node.at)
        function = self._functions[node.name]
        return checked(node.at, self._run, function, given, node.at, about=f"{node.name}()")

    def _run(self, function: Function, given: list[Value], at: Position) -> Value:
        for each in given[function.picks :]:
            self.budget.handle(each, at)
        if function.picks:
            return function.run(*function.arguments(given))
        caller = [Caller(self.budget, at, self._base_dir)] if function.takes_caller else []
        result = function.run(*caller, *function.arguments(given))
        self.budget.handle(result, at)
        return values.normal(result) if isinstance(result, str) else result

    def _try(self, node: syntax.FunctionCall, scope: Scope) -> Value:
        if not node.arguments:
            raise node.at.error("try(): give it at least 1 argument")
        for each in node.arguments[:-1]:
            if (value := self._attempt(each, scope)) is not _FAILED:
                return value
        return self.evaluate(node.arguments[-1], scope)

    def _can(self, node: syntax.FunctionCall, scope: Scope) -> Value:
        if len(node.arguments) != 1:
            raise node.at.error("can(): give it 1 argument")
        return self._attempt(node.arguments[0], scope) is not _FAILED

    def _convert(self, node: syntax.FunctionCall, scope: Scope) -> Value:
        if len(node.arguments) != 2:
            raise node.at.error('convert(): give it a value and a type, as in convert("1", number)')
        value = self.evaluate(node.arguments[0], scope)
        self.budget.handle(value, node.at)
        self.budget.spend((node.end - node.arguments[1].at.offset) // 8, node.at)
        return checked(node.at, convert, value, read_type(node.arguments[1]), about="convert()")

    _RULES: ClassVar[dict[type, _Rule]] = {
        syntax.Literal: _literal,
        syntax.JsonString: _json_string,
        syntax.Reference: _reference,
        syntax.Traversal: _traversal,
        syntax.Tuple: _tuple,
        syntax.Object: _object,
        syntax.Calculation: _operation,
        syntax.Conditional: _conditional,
        syntax.For: _for,
        syntax.Template: _template,
        syntax.TemplateFor: _template_for,
        syntax.FunctionCall: _call,
    }
    # These take expressions, not values.
    _FORMS: ClassVar[dict[str, _Rule]] = {"try": _try, "can": _can, "convert": _convert}
