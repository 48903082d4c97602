"""The grammar of `?filter=`: from text to a tree, with no record in sight."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..structs.errors import SteppeError, brief, printable

LENGTH = 4096
NESTING = 32


class FilterError(SteppeError):
    """A filter that cannot be read, or that makes no sense for a record."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(position, cause)
        self.position = position
        self.cause = printable(cause)

    def __str__(self) -> str:
        return f"filter, at character {self.position + 1}: {self.cause}"


class Selector(NamedTuple):
    """The path to a field of a record, and where the filter's text has it."""

    path: tuple[str, ...]
    position: int

    def error(self, cause: str, steps: int | None = None) -> FilterError:
        """Blame the whole path, or its first few steps."""
        return FilterError(self.position, f"{brief('.'.join(self.path[:steps]))} {cause}")


class Condition(NamedTuple):
    """A test of one field."""

    selector: Selector
    operator: str  # ==, contains, matches, empty or nil; `Not` gives their opposites
    value: str = ""


class Not(NamedTuple):
    """The opposite of an expression."""

    inner: "Expression"


class Joined(NamedTuple):
    """Expressions joined by `and`, or by `or`."""

    every: bool  # `and`, as against `or`
    parts: tuple["Expression", ...]


class Quantifier(NamedTuple):
    """An expression that must hold for `all` the items of a field, or for `any`."""

    every: bool  # `all`, as against `any`
    selector: Selector
    names: tuple[str, ...]
    body: "Expression"


Expression: TypeAlias = Condition | Not | Joined | Quantifier

_NAME = r"[A-Za-z][\w/]*"
_STEP = rf"\.(?:{_NAME}|\d+\b)"
_STRING = r'"(?:[^"\\]|\\.)*"|`[^`]*`'
_VALUE = rf"{_STRING}|(?:{_NAME}(?:{_STEP})*|-?(?:0|[1-9]\d*)(?:\.\d+)?)(?=[\s)}}]|\Z)"
_OPERATOR = r"==|!=|is\s+(?:not\s+)?(?:empty|nil)\b|(?:not\s+)?(?:contains|matches)\b"
_SPACE = re.compile(r"\s*", re.ASCII)
# In Go, \x and octal escapes stand for bytes, which are characters only within ASCII.
_ESCAPE = re.compile(
    r'\\([abfnrtv\\"]|x[0-7]H|[01][0-7]{2}|uH{4}|U00(?:0H|10)H{4})?'.replace("H", "[0-9a-fA-F]")
)


def parse(text: str) -> Expression:
    """Turn a filter's text into a tree, or raise FilterError."""
    if len(text) > LENGTH:
        raise FilterError(LENGTH, f"must be at most {LENGTH} characters long")
    parser = _Parser(text)
    expression = parser.either(0)
    parser.need(r"\Z", '"and", "or" or the end')
    return expression


class _Parser:
    """Recursive descent. `at` rests on the start of the next token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.take("")

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII).match(self.text, self.at)

    def take(self, pattern: str) -> str | None:
        if not (found := self.sees(pattern)):
            return None
        space = _SPACE.match(self.text, found.end())
        self.at = (space or found).end()
        return found[0]

    def need(self, pattern: str, what: str) -> str:
        if (token := self.take(pattern)) is None:
            rest = self.text[self.at :]
            found = repr(brief(rest)) if rest else "the end"
            raise FilterError(self.at, f"expected {what}, found {found}")
        return token

    def either(self, depth: int) -> Expression:
        return self.joined("or", lambda: self.joined("and", lambda: self.term(depth)))

    def joined(self, word: str, part: Callable[[], Expression]) -> Expression:
        parts = [part()]
        while self.take(rf"{word}\b"):
            parts.append(part())
        return parts[0] if len(parts) == 1 else Joined(word == "and", tuple(parts))

    def term(self, depth: int) -> Expression:
        if depth > NESTING:
            raise FilterError(self.at, f"must nest at most {NESTING} deep")
        # This comes before the keywords, as a bare value may be spelt like one: `all in Pools`.
        if self.sees(rf"(?:{_VALUE})\s*(?:not\s+)?in\s"):
            return self.membership()
        if self.take(r"not(?=[\s(])"):
            return Not(self.term(depth + 1))
        if word := self.take(r"(?:any|all)(?=\s)"):
            return self.loop(word, depth + 1)
        if self.take(r"\("):
            inner = self.either(depth + 1)
            self.need(r"\)", '"and", "or" or ")"')
            return inner
        return self.condition()

    def membership(self) -> Expression:
        value = self.value()
        negated = self.take("not")
        self.take("in")
        condition = Condition(self.selector(), "contains", value)
        return Not(condition) if negated else condition

    def condition(self) -> Expression:
        selector = self.selector()
        words = self.need(_OPERATOR, "==, !=, is empty, is nil, in, contains or matches").split()
        value = "" if words[0] == "is" else self.value()
        condition = Condition(selector, words[-1].replace("!=", "=="), value)
        return Not(condition) if {"not", "!="} & set(words) else condition

    def loop(self, word: str, depth: int) -> Quantifier:
        selector = self.selector()
        self.need(r"as\b", '"as"')
        names = [self.need(rf"{_NAME}|_(?=\s*,)", "a name")]
        if self.take(","):
            names.append(self.need(rf"(?!{names[0]}(?![\w/]))(?:{_NAME}|_)", "a different name"))
        self.need(r"\{", '"{"')
        body = self.either(depth)
        self.need(r"\}", '"and", "or" or "}"')
        return Quantifier(word == "all", selector, tuple(names), body)

    def selector(self) -> Selector:
        start = self.at
        if self.sees('"/'):
            steps = self.string().split("/")[1:]
            return Selector(tuple(s.replace("~1", "/").replace("~0", "~") for s in steps), start)
        path = [self.need(_NAME, "a field")]
        while (step := self.step()) is not None:
            path.append(step)
        return Selector(tuple(path), start)

    def step(self) -> str | None:
        if dotted := self.take(_STEP):
            return dotted[1:]
        if not self.take(r"\["):
            return None
        key = self.string()
        self.need(r"\]", '"]"')
        return key

    def value(self) -> str:
        if self.sees('["`]'):
            return self.string()
        return self.need(_VALUE, "a word, a number or a value in double quotes")

    def string(self) -> str:
        start = self.at + 1
        token = self.need(_STRING, "text between double quotes or backticks")
        inside = token[1:-1]
        return inside if token[0] == "`" else _ESCAPE.sub(lambda m: _unescape(m, start), inside)


def _unescape(escape: re.Match[str], offset: int) -> str:
    if not escape[1]:
        cause = "unknown escape; double the backslash, or put the text in backticks"
        raise FilterError(offset + escape.start(), cause)
    return escape[0].encode().decode("unicode_escape")
