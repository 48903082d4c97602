"""Bodies in HCL's native syntax: attributes and blocks."""

from .expressions import ExpressionParser
from .limits import MAX_DEPTH, TOO_DEEP, Budget, LimitError
from .scanner import Scanner
from .source import ParseError, Position, Source, quote
from .syntax import Attribute, Block, BlockBody, Expression, Literal


def parse_body(source: Source, *, loose: bool = False) -> BlockBody:
    """Read a file. `loose` admits HCL1's crowded lines, commas and quoted names."""
    scanner = Scanner(source, Budget())
    body = _BodyParser(scanner, loose).body(source.start)
    if scanner.peek().kind != "end":
        raise scanner.place().error('this "}" closes nothing; remove it, or add the missing "{"')
    return body


def parse_expression(source: Source) -> Expression:
    """Read a text that is one expression."""
    scanner = Scanner(source, Budget())
    with scanner.nested(any_line=True):
        expression = ExpressionParser(scanner).expression()
        if scanner.peek().kind != "end":
            raise scanner.unexpected("the end of the value")
    return expression


class _BodyParser:
    def __init__(self, scanner: Scanner, loose: bool) -> None:
        self._scanner = scanner
        self._expressions = ExpressionParser(scanner)
        self._loose = loose
        self._suspect: Block | None = None

    def body(self, at: Position) -> BlockBody:
        scanner = self._scanner
        items = []
        scanner.skip_lines()
        while scanner.peek().kind not in ("}", "end"):
            items.append(self._item())
            if self._loose:
                scanner.accept(",")
            elif scanner.peek().kind not in ("newline", "end"):
                raise self._crowded()
            scanner.skip_lines()
        return BlockBody(at, tuple(items), self._loose)

    def _crowded(self) -> ParseError:
        usual = "put each attribute on a line of its own, and text in double quotes"
        advice = {
            ",": "remove the comma, and put each attribute on a line of its own",
            "}": 'put the "}" on a line of its own',
        }.get(self._scanner.peek().kind, usual)
        return self._scanner.unexpected("the end of the line", advice)

    def _item(self) -> Attribute | Block:
        scanner = self._scanner
        at = scanner.place()
        scanner.budget.spend(1, at)
        name = self._name()
        if scanner.accept("="):
            return Attribute(at, name, self._expressions.expression())
        labels = []
        while scanner.peek().kind in ("name", '"'):
            labels.append(self._label())
            if len(labels) > MAX_DEPTH:
                raise at.error(TOO_DEEP, LimitError)
        if not scanner.accept("{"):
            raise self._neither(name, labels)
        with scanner.nested(any_line=False):
            one_line = not self._loose and scanner.peek().kind not in ("newline", "}", "end")
            body = self._one_line_body(at) if one_line else self.body(at)
        block = Block(at, name, tuple(labels), body)
        self._close(block)
        return block

    def _close(self, block: Block) -> None:
        """Take a block's "}". If one is missing, the indents say which block lacks it."""
        closer = self._scanner.place()
        if not self._scanner.accept("}"):
            culprit = self._suspect or block
            raise culprit.at.error(
                f'this {quote(culprit.name)} block is never closed; add the missing "}}"'
            )
        if not self._suspect and closer.column < block.at.column:
            self._suspect = block

    def _name(self) -> str:
        scanner = self._scanner
        if scanner.peek().kind != '"':
            return scanner.name("the name of an attribute or block")
        if self._loose:
            return self._label()
        raise scanner.place().error(
            "a name cannot be quoted; remove the quotes, "
            'or for a key with dots write a map: env = { "a.b" = 1 }'
        )

    def _label(self) -> str:
        if self._scanner.peek().kind == "name":
            self._scanner.budget.spend(1, self._scanner.place())
            return self._scanner.take().text
        at = self._scanner.place()
        label = self._expressions.quoted()
        if not isinstance(label, Literal):
            raise at.error(
                "a label cannot contain ${...}; use a dynamic block with labels = [...], "
                "or for a job set id and name inside it"
            )
        return label.value

    def _neither(self, name: str, labels: list[str]) -> ParseError:
        kind = self._scanner.peek().kind
        if kind == "newline" and self._scanner.peek(any_line=True).kind == "{":
            advice = 'move the "{" up to this line'
        elif kind == ".":
            advice = 'for a key with dots write a map: env = { "a.b" = 1 }'
        elif kind == "=":
            advice = 'a block takes no "=", and the name of an attribute has no spaces'
        else:
            advice = f"write {name[:60]} = VALUE, or {name[:60]} {{ ... }}"
        return self._scanner.unexpected('"{"' if labels else '"=" or "{"', advice)

    def _one_line_body(self, at: Position) -> BlockBody:
        item = self._item()
        if isinstance(item, Block) or self._scanner.peek().kind != "}":
            culprit = item.at if isinstance(item, Block) else self._scanner.place()
            raise culprit.error(
                'a block on one line holds one attribute and its "}"; '
                'start a new line after the "{" and after each attribute'
            )
        return BlockBody(at, (item,))
