"""Expressions in HCL's native syntax."""

from . import syntax
from .numbers import parse_number
from .scanner import Scanner, Token
from .source import Position, quote
from .syntax import Expression, Index, Literal, Operator, Reference, Splat, Traversal
from .templates import TemplateParser

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
KEYWORDS = {"true": True, "false": False, "null": None}


class ExpressionParser:
    """Parses expressions from a scanner's tokens."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner

    def expression(self) -> Expression:
        """Parse one expression. Operators go on a stack, so only the user's nesting recurses."""
        scanner = self.scanner
        at = scanner.place()
        postfix: list[Expression | Operator] = []
        waiting: list[Operator] = []
        while True:
            while scanner.peek().kind in ("-", "!"):
                waiting.append(self._operator(1))
            postfix.append(self._traversal(self._primary()))
            level = _PRECEDENCE.get(scanner.peek().kind, -1)
            while waiting and (
                waiting[-1].operands == 1 or _PRECEDENCE[waiting[-1].symbol] >= level
            ):
                postfix.append(waiting.pop())
            if level < 0:
                break
            waiting.append(self._operator(2))
        last = postfix[-1]
        result = syntax.Calculation(at, tuple(postfix)) if isinstance(last, Operator) else last
        return self._conditional(result) if scanner.accept("?") else result

    def quoted(self) -> Expression:
        return TemplateParser(self).quoted(self.scanner.take())

    def loop(self) -> syntax.Loop:
        """Parse what follows the word `for`."""
        scanner = self.scanner
        key, value = None, scanner.name('a name after "for" (to use "for" as a key, quote it)')
        if scanner.accept(","):
            key, value = value, scanner.name("a second name after the comma")
        scanner.expect("in")
        return syntax.Loop(key, value, self.expression())

    def _operator(self, operands: int) -> Operator:
        at = self.scanner.place()
        self.scanner.budget.spend(1, at)
        return Operator(at, self.scanner.take().text, operands)

    def _conditional(self, condition: Expression) -> syntax.Conditional:
        with self.scanner.nested():
            then = self.expression()
            self.scanner.expect(":", '":" and the value for when the condition is false')
            return syntax.Conditional(condition.at, condition, then, self.expression())

    def _primary(self) -> Expression:
        scanner = self.scanner
        token, at = scanner.peek(), scanner.place()
        scanner.budget.spend(1, at)
        if token.kind not in ("name", "number", '"', "heredoc", "(", "[", "{"):
            broken = token.kind == "newline"
            advice = "keep it on this line, or wrap the whole value in ( )" if broken else ""
            raise scanner.unexpected("a value", advice)
        scanner.take()
        match token.kind:
            case "name":
                return self._call(at, token.text) if scanner.accept("(") else self._name(token)
            case "number":
                return self._number(token)
            case '"':
                return TemplateParser(self).quoted(token)
            case "heredoc":
                return TemplateParser(self).heredoc(token)
            case "[":
                return self._tuple(at)
            case "{":
                return self._object(at)
        with scanner.nested(any_line=True):
            inner = self.expression()
            if not scanner.accept(")"):
                raise scanner.unexpected(f'")" to close the "(" on line {at.line}')
        # The empty traversal remembers the parentheses: {(a) = 1} is not {a = 1}.
        return Traversal(at, inner, ())

    def _number(self, token: Token) -> Literal:
        at, following = self.scanner.place(token), self.scanner.peek()
        if following.kind == "name" and following.start == token.end:
            text = quote(token.text + following.text)
            raise at.error(f"{text} is not a number; if it is text or a duration, put it in quotes")
        if not token.text.isdigit():
            self.scanner.budget.spend(2, at)
        try:
            return Literal(at, parse_number(token.text))
        except ValueError as error:
            raise at.error(str(error)) from None

    def _name(self, token: Token) -> Expression:
        at = self.scanner.place(token)
        if token.text in KEYWORDS:
            return Literal(at, KEYWORDS[token.text])
        return Reference(at, token.text, (), f"${{{token.text}}}")

    def _traversal(self, target: Expression) -> Expression:
        """Add any `.name`, `[key]` and splats. Constant keys become part of a reference."""
        if self.scanner.peek().kind not in (".", "["):
            return target
        ends: list[int] = []
        steps = self._steps(ends)
        constant = 0
        if isinstance(target, Reference):
            keys = []
            for step in steps:
                if not (isinstance(step, Index) and isinstance(step.key, Literal)):
                    break
                keys.append(step)
            if constant := len(keys):
                text = self.scanner.source.text[target.at.offset : ends[constant - 1]]
                target = Reference(target.at, target.name, tuple(keys), f"${{{text}}}")
        return Traversal(target.at, target, steps[constant:]) if steps[constant:] else target

    def _steps(self, ends: list[int], kinds: str = ".[") -> tuple[Index | Splat, ...]:
        scanner = self.scanner
        steps: list[Index | Splat] = []
        while scanner.peek().kind in tuple(kinds):
            at = scanner.place()
            scanner.budget.spend(1, at)
            dotted = scanner.take().kind == "."
            key = self._dotted_key() if dotted else self._bracketed_key()
            if key is None:
                with scanner.nested():
                    steps.append(Splat(at, self._steps([], "." if dotted else ".[")))
            else:
                steps.append(Index(at, key))
            ends.append(scanner.offset)
        return tuple(steps)

    def _dotted_key(self) -> Literal | None:
        scanner = self.scanner
        token, at = scanner.peek(), scanner.place()
        if scanner.accept("*"):
            return None
        if token.kind != "number":
            return Literal(at, scanner.name('a name after "."'))
        if not token.text.isdigit():
            raise at.error("write indexes as [0][1]; if this is text, put it in quotes")
        return self._number(scanner.take())

    def _bracketed_key(self) -> Expression | None:
        with self.scanner.nested(any_line=True):
            key = None if self.scanner.accept("*") else self.expression()
            self.scanner.expect("]")
        return key

    def _call(self, at: Position, name: str) -> syntax.FunctionCall:
        scanner = self.scanner
        arguments, spread = [], False
        with scanner.nested(any_line=True):
            while not scanner.accept(")"):
                if spread:
                    raise scanner.unexpected('")"', 'only the last argument can have "..."')
                arguments.append(self.expression())
                spread = scanner.accept("...")
                self._separator(")", at)
        return syntax.FunctionCall(at, name, tuple(arguments), spread, scanner.offset)

    def _tuple(self, at: Position) -> Expression:
        scanner = self.scanner
        items = []
        with scanner.nested(any_line=True):
            if scanner.accept("for"):
                return self._for(at, "]")
            while not scanner.accept("]"):
                items.append(self.expression())
                self._separator("]", at)
        return syntax.Tuple(at, tuple(items))

    def _separator(self, closer: str, opened: Position) -> None:
        if self.scanner.peek().kind != closer and not self.scanner.accept(","):
            advice = f"add the comma, or close what was opened on line {opened.line}"
            raise self.scanner.unexpected(f'"," or "{closer}"', advice)

    def _object(self, at: Position) -> Expression:
        scanner = self.scanner
        scanner.skip_lines()
        if scanner.accept("for"):
            with scanner.nested(any_line=True):
                return self._for(at, "}")
        pairs = []
        with scanner.nested(any_line=False):
            while not scanner.accept("}"):
                if scanner.peek().kind == "end":
                    raise at.error('this "{" is never closed; add the missing "}"')
                key = _object_key(self.expression())
                if not (scanner.accept("=") or scanner.accept(":")):
                    raise scanner.unexpected('"=" after the key', "write key = VALUE in a map")
                pairs.append((key, self.expression()))
                if not (scanner.accept(",") or scanner.peek().kind in ("newline", "}", "end")):
                    raise scanner.unexpected('",", "}" or a new line')
                scanner.skip_lines()
        return syntax.Object(at, tuple(pairs))

    def _for(self, at: Position, closer: str) -> syntax.For:
        scanner = self.scanner
        loop = self.loop()
        scanner.expect(":", '":" after the collection')
        key, value, grouped = None, self.expression(), False
        if closer == "}":
            scanner.expect("=>", '"=>" between the key and the value')
            key, value = value, self.expression()
            grouped = scanner.accept("...")
        condition = self.expression() if scanner.accept("if") else None
        scanner.expect(closer, f'"if" or "{closer}"')
        return syntax.For(at, loop, key, value, grouped, condition)


def _object_key(key: Expression) -> Expression:
    """Turn a bare name into the key of that text."""
    if isinstance(key, Reference):
        if key.steps:
            raise key.at.error("put a key with dots in quotes, or a reference in ( )")
        return Literal(key.at, key.name)
    return Literal(key.at, "null") if isinstance(key, Literal) and key.value is None else key
