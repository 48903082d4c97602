"""The tree that both of HCL's syntaxes, native and JSON, are read into."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from .source import ParseError, Position


class Literal(NamedTuple):
    """A constant."""

    at: Position
    value: Any


class Index(NamedTuple):
    """`.name`, `.0` or `[key]`."""

    at: Position
    key: "Expression"


class Splat(NamedTuple):
    """`[*]` or `.*`, with the steps that it applies to each element."""

    at: Position
    steps: "tuple[Index | Splat, ...]"


class Reference(NamedTuple):
    """A name and the constant keys after it. `text` is how it reads if the name is undefined."""

    at: Position
    name: str
    steps: tuple[Index, ...]
    text: str


class Traversal(NamedTuple):
    """An expression with indexes or splats after it."""

    at: Position
    target: "Expression"
    steps: tuple[Index | Splat, ...]


class Tuple(NamedTuple):
    """A list in square brackets."""

    at: Position
    items: "tuple[Expression, ...]"


class Object(NamedTuple):
    """Keys and values in braces."""

    at: Position
    pairs: "tuple[tuple[Expression, Expression], ...]"


class FunctionCall(NamedTuple):
    """A call of a function. With `spread`, its last argument ends in `...`."""

    at: Position
    name: str
    arguments: "tuple[Expression, ...]"
    spread: bool
    end: int


class Operator(NamedTuple):
    """An operator, with the number of its operands."""

    at: Position
    symbol: str
    operands: int


class Calculation(NamedTuple):
    """Operands and operators in postfix order, so that a long sum is not a deep tree."""

    at: Position
    postfix: "tuple[Expression | Operator, ...]"


class Conditional(NamedTuple):
    """`condition ? then : otherwise`."""

    at: Position
    condition: "Expression"
    then: "Expression"
    otherwise: "Expression"


class Loop(NamedTuple):
    """`for key, value in collection`."""

    key: str | None
    value: str
    collection: "Expression"


class For(NamedTuple):
    """Builds an object if it has a key, else a tuple."""

    at: Position
    loop: Loop
    key: "Expression | None"
    value: "Expression"
    grouped: bool = False
    condition: "Expression | None" = None


class Template(NamedTuple):
    """Text with expressions in it."""

    at: Position
    parts: "tuple[Expression, ...]"


class TemplateFor(NamedTuple):
    """A `%{ for }` directive."""

    at: Position
    loop: Loop
    body: Template


class JsonString(NamedTuple):
    """A template, except where only constants are allowed; so its faults wait until it is used."""

    at: Position
    text: str
    template: "Expression | ParseError"


Expression: TypeAlias = (
    Literal
    | Reference
    | Traversal
    | Tuple
    | Object
    | FunctionCall
    | Calculation
    | Conditional
    | For
    | Template
    | TemplateFor
    | JsonString
)


class Attribute(NamedTuple):
    """`name = value`."""

    at: Position
    name: str
    value: Expression


class Block(NamedTuple):
    """`name "label" { ... }`."""

    at: Position
    name: str
    labels: tuple[str, ...]
    body: "BlockBody"


class BlockBody(NamedTuple):
    """In a `loose` body an attribute whose value is an object may stand for a block."""

    at: Position
    items: tuple[Attribute | Block, ...]
    loose: bool = False


def references(expression: Expression) -> Iterator[Reference]:
    """Every reference anywhere in an expression."""
    left: list[object] = [expression]
    while left:
        node = left.pop()
        if isinstance(node, Reference):
            yield node
        elif isinstance(node, tuple):
            left.extend(node)
