"""Tokens of HCL's native syntax, read on demand because templates switch the rules."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .limits import MAX_DEPTH, TOO_DEEP, Budget, LimitError
from .source import ParseError, Position, Source, quote

_COMMENT = r"(?:#|//)[^\n]*+|/\*.*?\*/"
_TOKEN = r"""(?:
    (?P<name>[^\W\d][\w-]*+)
  | (?P<number>[0-9]++(?:\.[0-9]++|\.(?=[eE][+-]?[0-9]))?(?:[eE][+-]?[0-9]++)?)
  | (?P<newline>\r?\n)
  | (?P<heredoc><<-?(?:[^\W\d][\w-]*+)?)
  | (?P<symbol>==|!=|<=|>=|&&|\|\||=>|\.\.\.|~\}|/\*|.)
  | (?P<end>)
)"""
_ON_THIS_LINE = re.compile(rf"(?>(?:[ \t]++|{_COMMENT})*)(?x:{_TOKEN})", re.DOTALL)
_ON_ANY_LINE = re.compile(rf"(?>(?:[ \t\n]++|\r\n|{_COMMENT})*)(?x:{_TOKEN})", re.DOTALL)

_STRAYS = {
    "'": "strings take double quotes",
    "`": "remove any Markdown fence (```); strings take double quotes",
    "\x1b": "remove the terminal's colour codes",
    "\N{LEFT DOUBLE QUOTATION MARK}": 'replace the curly quote with a straight one (")',
    "\N{RIGHT DOUBLE QUOTATION MARK}": 'replace the curly quote with a straight one (")',
    "\N{NO-BREAK SPACE}": "replace this no-break space with an ordinary space",
    "\r": "save the file with LF or CRLF line ends",
    "\0": "save the file as UTF-8 text",
    ";": "remove it, and put each attribute on a line of its own",
    "$": 'write ${...} only inside quotes: "${var.name}", or just var.name',
    "&": 'write "&&"',
    "|": 'write "||"',
    "/*": 'close this comment with "*/"',
}


class Token(NamedTuple):
    """One word, number or symbol of a file."""

    kind: str  # a symbol is its own kind
    text: str
    start: int
    end: int


class Scanner:
    """Splits a file's text into tokens, as a parser asks for them."""

    def __init__(self, source: Source, budget: Budget) -> None:
        self.source = source
        self.budget = budget
        self.offset = 0
        self.heredoc_markers: set[str] = set()
        self._depth = 0
        self._pattern = _ON_THIS_LINE
        self._peeked: tuple[int, re.Pattern[str], Token] | None = None

    def place(self, token: Token | None = None) -> Position:
        """Where a token starts; by default, the next one."""
        return Position(self.source, (token or self.peek()).start)

    def peek(self, *, any_line: bool = False) -> Token:
        pattern = _ON_ANY_LINE if any_line else self._pattern
        if self._peeked and self._peeked[0] == self.offset and self._peeked[1] is pattern:
            return self._peeked[2]
        found = pattern.match(self.source.text, self.offset)
        assert found
        kind = found.lastgroup or ""
        token = Token(found[kind] if kind == "symbol" else kind, found[kind], *found.span(kind))
        self._peeked = self.offset, pattern, token
        return token

    def take(self) -> Token:
        token = self.peek()
        self.offset = token.end
        return token

    def accept(self, text: str) -> bool:
        """Take the next token if it is this symbol or keyword."""
        if self.peek().text != text:
            return False
        self.take()
        return True

    def expect(self, text: str, wanted: str = "") -> None:
        if not self.accept(text):
            raise self.unexpected(wanted or f'"{text}"')

    def name(self, wanted: str) -> str:
        if self.peek().kind != "name":
            raise self.unexpected(wanted)
        return self.take().text

    def skip_lines(self) -> None:
        self.offset = self.peek(any_line=True).start

    def unexpected(self, wanted: str, advice: str = "") -> ParseError:
        token = self.peek()
        ends = {"newline": "the end of the line", "end": "the end of the file", '"': "a string"}
        found = ends.get(token.kind) or quote(token.text)
        advice = _STRAYS.get(token.kind, advice)
        return self.place().error(f"expected {wanted}, found {found}{advice and '; '}{advice}")

    def descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Position(self.source, self.offset).error(TOO_DEEP, LimitError)

    def ascend(self) -> None:
        self._depth -= 1

    @contextmanager
    def nested(self, *, any_line: bool | None = None) -> Iterator[None]:
        """Go one level down. Line ends mean nothing inside ( ) and [ ], but do inside { }."""
        self.descend()
        outer = self._pattern
        if any_line is not None:
            self._pattern = _ON_ANY_LINE if any_line else _ON_THIS_LINE
        yield
        self._pattern = outer
        self.ascend()
