"""JSON: as plain data, and as HCL's second syntax."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from .expressions import KEYWORDS, ExpressionParser
from .limits import MAX_DEPTH, TOO_DEEP, Budget, LimitError
from .numbers import parse_number
from .scanner import Scanner
from .source import ParseError, Position, Source, quote
from .syntax import Attribute, Block, BlockBody, Expression, JsonString, Literal, Object, Tuple
from .templates import TemplateParser
from .values import normal

_STRING = r'"(?>(?:[^"\\]++|\\.)*)"?'
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}]|[^\s,:\[\]{{}}\"]++", re.DOTALL)
_NOT_A_BRACKET = re.compile(rf'(?>(?:{_STRING}|[^\[\]{{}}"]++)+)', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_OR_BRACE = re.compile(rf"({_STRING})(\s*+:)?|[{{}}]", re.DOTALL)
_HALF_PAIR = "this string has half of a \\uD800-style pair; complete or remove it"
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}
_ADVICE = {
    "Expecting property name": "write the key in double quotes, and no comma after the last one",
    "Expecting value": "write text in double quotes, and no comma after the last element",
    "Expecting ','": "add the comma or the closing bracket",
    "Expecting ':'": 'write "key": value',
    "Extra data": "a file holds one JSON value; remove the rest",
    "Unterminated string": 'add the closing "',
    "Invalid control": 'add the closing ", or write a line end as \\n and a tab as \\t',
    "Invalid \\": "for a backslash write \\\\",
}


def is_json(source: Source) -> bool:
    """Tell JSON by its first bracket, with which no file in the native syntax starts."""
    start = r"(?>(?s:\s++|(?:#|//)[^\n]*+|/\*.*?\*/)*)[{\[]"
    return re.match(start, source.text) is not None


def load_json(source: Source, *, unique_keys: bool = False) -> Any:
    """Read plain JSON."""
    text = source.text
    depths = accumulate(map(_NESTING.__getitem__, _NOT_A_BRACKET.sub("", text)))
    if any(depth > MAX_DEPTH for depth in depths):
        raise _too_deep(source)

    def refuse(word: str) -> Any:
        offset = next(each.start() for each in _TOKEN.finditer(text) if each[0].startswith(word))
        at = Position(source, offset)
        raise at.error(f"{quote(word)} is not a usable number; write a real one")

    def whole(word: str) -> int:
        return int(word) if len(word) < 300 else refuse(word)

    def real(word: str) -> float:
        return number if abs(number := float(word)) != float("inf") else refuse(word)

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs) and unique_keys:
            raise _repeated_key(source)
        return result

    try:
        plain = json.loads(
            text,
            parse_constant=refuse,
            parse_int=whole,
            parse_float=real,
            object_pairs_hook=mapping,
        )
    except json.JSONDecodeError as error:
        raise Position(source, error.pos).error(_explain(error)) from None
    if "\\ud" in text.lower() and _SURROGATE.search(json.dumps(plain, ensure_ascii=False)):
        strings = (each for each in _STRING_OR_BRACE.finditer(text) if each[1])
        broken = next(each for each in strings if _SURROGATE.search(json.loads(each[1])))
        raise Position(source, broken.start()).error(_HALF_PAIR)
    return plain


def _repeated_key(source: Source) -> ParseError:
    open_objects: list[set[str]] = []
    for token in _STRING_OR_BRACE.finditer(source.text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_objects[-1]:
                message = f"{quote(key)} is given twice in this object; remove one"
                return Position(source, token.start()).error(message)
            open_objects[-1].add(key)
    raise AssertionError("no key is repeated")


def _too_deep(source: Source) -> ParseError:
    depth = offset = 0
    for token in _TOKEN.finditer(source.text):
        depth, offset = depth + _NESTING.get(token[0], 0), token.start()
        if depth > MAX_DEPTH:
            break
    return Position(source, offset).error(TOO_DEEP, LimitError)


def _explain(error: json.JSONDecodeError) -> str:
    if not error.doc[error.pos :].strip():
        return "the JSON stops short here; add the rest, or the missing closing brackets"
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments; remove this one"
    advice = next((v for k, v in _ADVICE.items() if error.msg.startswith(k)), "correct it")
    return f"this is not valid JSON ({error.msg.removesuffix(' at').lower()}); {advice}"


def parse_json(source: Source, *, templates: bool = True) -> Expression:
    """Read JSON that `load_json` has accepted, keeping places and repeated keys."""
    tokens = _TOKEN.finditer(source.text)
    return _Reader(source, tokens, templates).value(next(tokens))


class _Reader:
    def __init__(self, source: Source, tokens: Iterator[re.Match[str]], templates: bool) -> None:
        self._source = source
        self._tokens = tokens
        self._templates = templates
        self._budget = Budget()

    def value(self, token: re.Match[str]) -> Expression:
        at, text = Position(self._source, token.start()), token[0]
        self._budget.spend(1, at)
        if text in ("[", "{"):
            items = []
            while (inner := next(self._tokens))[0] not in ("]", "}"):
                items.append(self.value(inner))
            if text == "[":
                return Tuple(at, tuple(items))
            return Object(at, tuple(zip(items[::2], items[1::2], strict=True)))
        if text.startswith('"'):
            return self._string(at, json.loads(text))
        try:
            return Literal(at, KEYWORDS[text] if text in KEYWORDS else parse_number(text))
        except ValueError as error:
            raise at.error(str(error)) from None

    def _string(self, at: Position, text: str) -> JsonString:
        if _SURROGATE.search(text):
            raise at.error(_HALF_PAIR)
        text = normal(text)
        if not (self._templates and ("${" in text or "%{" in text)):
            return JsonString(at, text, Literal(at, text))
        scanner = Scanner(Source(self._source.name, text, at), self._budget)
        try:
            return JsonString(at, text, TemplateParser(ExpressionParser(scanner)).bare())
        except LimitError:
            raise
        except ParseError as error:
            return JsonString(at, text, error)


def key_text(key: Expression) -> str:
    """The name that a key gives to an attribute or a block."""
    if isinstance(key, JsonString):
        return key.text
    if isinstance(key, Literal) and isinstance(key.value, str):
        return key.value
    raise key.at.error("write a plain name here")


def as_body(node: Expression) -> BlockBody:
    """Read an object as a body. The key "//" holds a comment."""
    if not isinstance(node, Object):
        raise node.at.error("expected an object here; write { ... }")
    items = (Attribute(key.at, key_text(key), value) for key, value in node.pairs)
    return BlockBody(node.at, tuple(item for item in items if item.name != "//"), loose=True)


def as_blocks(attribute: Attribute, labels: int, found: tuple[str, ...] = ()) -> Iterator[Block]:
    """Read an attribute as blocks: one level of keys for each label, and a list for repeats."""
    at, name, value = attribute
    if isinstance(value, Literal) and value.value is None:
        return
    for each in value.items if isinstance(value, Tuple) else (value,):
        body = as_body(each)
        if len(found) == labels:
            yield Block(each.at if isinstance(value, Tuple) else at, name, found, body)
            continue
        for item in body.items:
            assert isinstance(item, Attribute)
            yield from as_blocks(item._replace(name=name), labels, (*found, item.name))
