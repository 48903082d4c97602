"""Templates: quoted strings and heredocs, with `${ }` and `%{ }`."""

import re
from collections import deque
from typing import NamedTuple, Protocol

from . import syntax
from .limits import LimitError
from .scanner import Scanner, Token
from .source import ParseError, Position, quote
from .syntax import Expression, Literal, Loop, Reference, Template
from .values import normal

_SIGNS = r"\$\$\{|%%\{|[$%](?!\{)"
# Here and in the other readers, a group is atomic and not possessive: up to Python 3.11.4, a
# possessive group keeps what its last, failed repetition had consumed.
_QUOTED_TEXT = re.compile(rf'(?>(?:[^"\\$%\r\n]++|\\[^\r\n]|{_SIGNS})*)')
_BARE_TEXT = re.compile(rf"(?>(?:[^$%]++|{_SIGNS})*)")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t", '\\"': '"', "\\\\": "\\"}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LINE_END = re.compile(r"\r?\n")


class _Expressions(Protocol):
    scanner: Scanner

    def expression(self) -> Expression: ...
    def loop(self) -> Loop: ...


class _Tag(NamedTuple):
    """One `${ }`, whose word is "$", or one `%{ }`."""

    at: Position
    word: str
    content: Expression | Loop | None
    strips_before: bool
    strips_after: bool


_Piece = str | _Tag


class TemplateParser:
    """Reads one template, whose opening token has been taken."""

    def __init__(self, expressions: _Expressions) -> None:
        self._expressions = expressions
        self._scanner = expressions.scanner
        self._text = self._scanner.source.text

    def quoted(self, opener: Token) -> Expression:
        scanner = self._scanner
        at = scanner.place(opener)
        pieces = self._pieces(_QUOTED_TEXT)
        if not self._text.startswith('"', scanner.offset):
            raise at.error(
                'this string is not closed on its line; add the missing ", '
                "or use a heredoc (<<EOF) for several lines"
            )
        scanner.offset += 1
        return self._build(at, _strip(pieces))

    def bare(self) -> Expression:
        """A template that runs to the end of the text, as in a JSON string."""
        return self._build(self._scanner.source.start, _strip(self._pieces(_BARE_TEXT)))

    def heredoc(self, opener: Token) -> Expression:
        scanner = self._scanner
        at, marker = scanner.place(opener), opener.text.removeprefix("<<").removeprefix("-")
        line_end = _LINE_END.match(self._text, scanner.offset)
        if not line_end or not 0 < len(marker) <= 255:
            raise at.error(
                "a heredoc starts with <<NAME or <<-NAME, unquoted, "
                "and nothing may follow on the line, not even a space"
            )
        scanner.offset = line_end.end()
        if marker not in scanner.heredoc_markers:
            scanner.heredoc_markers.add(marker)
            scanner.budget.spend(500, at)  # for compiling its patterns
        closer = rf"(?m:^[ \t]*+{re.escape(marker)}[ \t]*+(?=\r?$))"
        pieces = self._pieces(re.compile(rf"(?>(?:(?!{closer})(?:[^$%\n]++|\n|{_SIGNS}))*)"))
        closed = re.compile(closer).match(self._text, scanner.offset)
        if not closed:
            raise at.error(f"this heredoc is never closed; add a line with only {marker} on it")
        scanner.budget.spend(self._text.count("\n", opener.end, closed.end()) // 8, at)
        scanner.offset = closed.end()
        # In a heredoc, "~" reaches no further than one line.
        lines = _strip([line for piece in pieces for line in _lines(piece)])
        return self._build(at, _dedent(lines) if opener.text.startswith("<<-") else lines)

    def _pieces(self, text_pattern: re.Pattern[str]) -> list[_Piece]:
        scanner = self._scanner
        pieces: list[_Piece] = []
        while True:
            found = text_pattern.match(self._text, scanner.offset)
            if found and found[0]:
                text = found[0].replace("$${", "${").replace("%%{", "%{")
                if text_pattern is _QUOTED_TEXT and "\\" in text:
                    text = self._unescape(text)
                pieces.append(text)
                scanner.offset = found.end()
            if not self._text.startswith(("${", "%{"), scanner.offset):
                return pieces
            pieces.append(self._tag())

    def _unescape(self, text: str) -> str:
        scanner = self._scanner
        scanner.budget.spend(text.count("\\") // 8, Position(scanner.source, scanner.offset))

        def character(found: re.Match[str]) -> str:
            escape = found[0]
            if escape in _ESCAPES:
                return _ESCAPES[escape]
            code = int(escape[2:] or "-1", 16)
            if 0 <= code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
                return chr(code)
            escapes = _ESCAPE.finditer(self._text, scanner.offset)
            offset = next(each.start() for each in escapes if each[0] == escape)
            raise Position(scanner.source, offset).error(
                f"{quote(escape)} is not an escape; for a backslash write \\\\ "
                '(the others are \\n, \\r, \\t, \\" and \\uXXXX)'
            )

        return _ESCAPE.sub(character, text)

    def _tag(self) -> _Tag:
        scanner = self._scanner
        at = Position(scanner.source, scanner.offset)
        scanner.budget.spend(1, at)
        sign, strips_before = self._text[at.offset], self._text.startswith("~", at.offset + 2)
        scanner.offset += 2 + strips_before
        try:
            with scanner.nested(any_line=True):
                word, content = (
                    ("$", self._expressions.expression()) if sign == "$" else self._directive()
                )
                if not (strips_after := scanner.accept("~}")):
                    scanner.expect("}")
        except ParseError as error:
            raise _with_escape_advice(error, sign, at) from None
        if word == "$" and isinstance(content, Reference) and not (strips_before or strips_after):
            content = content._replace(text=self._text[at.offset : scanner.offset])
        return _Tag(at, word, content, strips_before, strips_after)

    def _directive(self) -> tuple[str, Expression | Loop | None]:
        word = self._scanner.peek().text
        if word not in ("if", "else", "endif", "for", "endfor"):
            raise self._scanner.unexpected("if, else, endif, for or endfor")
        self._scanner.take()
        if word == "for":
            return word, self._expressions.loop()
        return word, self._expressions.expression() if word == "if" else None

    def _build(self, at: Position, pieces: list[_Piece]) -> Expression:
        if all(isinstance(piece, str) for piece in pieces):
            return Literal(at, normal("".join(map(str, pieces))))
        left = deque(pieces)
        template = self._sequence(at, left)
        if left and isinstance(stray := left[0], _Tag):
            opener = "for" if stray.word == "endfor" else "if"
            raise stray.at.error(f"this {stray.word} has no %{{ {opener} }} before it; remove it")
        if len(pieces) > 1:
            return template
        # "${x}" alone is x, whatever its type; the empty traversal marks it as computed.
        return syntax.Traversal(at, template.parts[0], ())

    def _sequence(self, at: Position, left: deque[_Piece]) -> Template:
        """Take pieces up to the next else, endif or endfor."""
        parts: list[Expression] = []
        while left:
            text = []
            while left and isinstance(left[0], str):
                text.append(left.popleft())
            if text:
                parts.append(Literal(at, "".join(text)))
            if not left or not isinstance(tag := left[0], _Tag) or tag.content is None:
                break
            left.popleft()
            self._scanner.descend()
            parts.append(self._part(tag, left))
            self._scanner.ascend()
        return Template(at, tuple(parts))

    def _part(self, tag: _Tag, left: deque[_Piece]) -> Expression:
        assert tag.content is not None
        if isinstance(tag.content, Loop):
            part = syntax.TemplateFor(tag.at, tag.content, self._sequence(tag.at, left))
        elif tag.word == "if":
            then = self._sequence(tag.at, left)
            otherwise = self._sequence(tag.at, left if _accept(left, "else") else deque())
            part = syntax.Conditional(tag.at, tag.content, then, otherwise)
        else:
            return tag.content
        if not _accept(left, f"end{tag.word}"):
            raise tag.at.error(f"this {tag.word} is never closed; add %{{ end{tag.word} }}")
        return part


def _accept(left: deque[_Piece], word: str) -> bool:
    if left and isinstance(left[0], _Tag) and left[0].word == word:
        left.popleft()
        return True
    return False


def _with_escape_advice(error: ParseError, sign: str, at: Position) -> ParseError:
    """Most faults in a tag come from text that was meant for a shell."""
    if isinstance(error, LimitError) or "is meant as plain text" in error.message:
        return error
    advice = f"if the {sign}{{ on line {at.line} is meant as plain text, write {sign}{sign}{{"
    return ParseError(error.filename, error.line, error.column, f"{error.message}; {advice}")


def _lines(piece: _Piece) -> list[_Piece]:
    return _LINE.findall(piece) if isinstance(piece, str) else [piece]


def _strip(pieces: list[_Piece]) -> list[_Piece]:
    """Apply the `~` markers."""
    for index, tag in enumerate(pieces):
        if isinstance(tag, str):
            continue
        if tag.strips_before and index and isinstance(before := pieces[index - 1], str):
            pieces[index - 1] = before.rstrip()
        if tag.strips_after and index + 1 < len(pieces):
            after = pieces[index + 1]
            pieces[index + 1] = after.lstrip() if isinstance(after, str) else after
    return pieces


def _dedent(lines: list[_Piece]) -> list[_Piece]:
    """Remove the smallest indent. Blank lines, and lines joined on by `~}`, do not take part."""
    indents: dict[int, int] = {}
    starts_line = True
    for index, piece in enumerate(lines):
        text = piece if isinstance(piece, str) else ""
        ends_line = text.endswith("\n")
        if starts_line and not (ends_line and text.isspace()):
            indents[index] = len(text) - len(text.lstrip())
        starts_line = ends_line
    smallest = min(indents.values(), default=0)
    return [
        piece[smallest:] if index in indents and isinstance(piece, str) else piece
        for index, piece in enumerate(lines)
    ]
