"""The tree that both of HCL's syntaxes, native and JSON, are read into."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from .source import ParseError, Place


class Literal(NamedTuple):
    at: Place
    value: Any


class Index(NamedTuple):
    """`.name`, `.0` or `[key]`."""

    at: Place
    key: "Expression"


class Splat(NamedTuple):
    """`[*]` or `.*`, with the steps that it applies to each element."""

    at: Place
    steps: "tuple[Index | Splat, ...]"


class Reference(NamedTuple):
    """A name and the constant keys after it. `text` is how it reads if the name is undefined."""

    at: Place
    name: str
    steps: tuple[Index, ...]
    text: str


class Traversal(NamedTuple):
    at: Place
    target: "Expression"
    steps: tuple[Index | Splat, ...]


class Tuple(NamedTuple):
    at: Place
    items: "tuple[Expression, ...]"


class Object(NamedTuple):
    at: Place
    pairs: "tuple[tuple[Expression, Expression], ...]"


class Call(NamedTuple):
    at: Place
    name: str
    arguments: "tuple[Expression, ...]"
    spread: bool
    end: int


class Operator(NamedTuple):
    at: Place
    symbol: str
    operands: int


class Operation(NamedTuple):
    """Operands and operators in postfix order, so that a long sum is not a deep tree."""

    at: Place
    postfix: "tuple[Expression | Operator, ...]"


class Conditional(NamedTuple):
    at: Place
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

    at: Place
    loop: Loop
    key: "Expression | None"
    value: "Expression"
    grouped: bool = False
    condition: "Expression | None" = None


class Template(NamedTuple):
    at: Place
    parts: "tuple[Expression, ...]"


class TemplateFor(NamedTuple):
    at: Place
    loop: Loop
    body: Template


class JsonString(NamedTuple):
    """A template, except where only constants are allowed; so its faults wait until it is used."""

    at: Place
    text: str
    template: "Expression | ParseError"


Expression: TypeAlias = (
    Literal
    | Reference
    | Traversal
    | Tuple
    | Object
    | Call
    | Operation
    | Conditional
    | For
    | Template
    | TemplateFor
    | JsonString
)


class Attribute(NamedTuple):
    at: Place
    name: str
    value: Expression


class Block(NamedTuple):
    at: Place
    name: str
    labels: tuple[str, ...]
    body: "Body"


class Body(NamedTuple):
    """In a `loose` body an attribute whose value is an object may stand for a block."""

    at: Place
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
