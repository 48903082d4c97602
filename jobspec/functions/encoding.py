"""Base64, CSV, JSON, URLs and YAML.

YAML goes both ways by libyaml's events, since Nomad's rules for scalars are not PyYAML's.
"""

import base64
import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote_plus

from ..hcl.calls import Caller, Function, anything
from ..hcl.evaluator import Evaluator
from ..hcl.json_syntax import load_json, parse_json
from ..hcl.limits import MAX_DEPTH, TOO_DEEP, LimitError
from ..hcl.numbers import parse_number, rounded
from ..hcl.source import ParseError, Source, quote
from ..hcl.values import List, Value, entries, to_json, to_mapping, to_string
from .dates import write_time

_YAML_WORDS = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:binary")


def from_base64(text: str) -> bytes:
    """Decode base64, which may have line breaks."""
    try:
        return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        raise ValueError("the text is not base64 with its = padding") from None


def to_text(data: bytes) -> str:
    """Decode a function's result as UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("the result is not UTF-8 text; keep binary data in base64") from None


def _csvdecode(caller: Caller, text: str) -> List:
    caller.spend((text.count(",") + text.count("\n")) // 4)
    try:
        header, *rows = [*filter(None, csv.reader(io.StringIO(text), strict=True))] or [[]]
    except csv.Error as error:
        raise ValueError(f"the text is not CSV: {error}") from None
    if not header or len(set(header)) < len(header):
        raise ValueError("the first line must name the columns, each once")
    for number, row in enumerate(rows, 2):
        if len(row) != len(header):
            raise ValueError(f"row {number} has {len(row)} fields; the header has {len(header)}")
    return List(dict(zip(header, row, strict=True)) for row in rows)


def _jsondecode(caller: Caller, text: str) -> Value:
    caller.spend(len(text) // 64 + sum(map(text.count, ",[{")) // 4)
    source = Source("", text)
    try:
        load_json(source)
        return Evaluator(caller.budget).evaluate(parse_json(source, templates=False), {})
    except LimitError as error:
        raise caller.at.error(error.message, LimitError) from None
    except ParseError as error:
        where = f"line {error.line}, column {error.column} of the text"
        raise ValueError(f"{where}: {error.message}") from None


def _urlencode(caller: Caller, text: str) -> str:
    caller.spend(len(text) // 64)
    return quote_plus(text)


def _yamlencode(caller: Caller, value: Value) -> str:
    import yaml

    extent = caller.budget.measure(value, caller.at)
    caller.spend(extent.items + extent.size * extent.depth // 512)

    def events(value: Value) -> Iterator[yaml.Event]:
        if isinstance(value, tuple):
            yield yaml.SequenceStartEvent(None, None, True)
            for each in value:
                yield from events(each)
            yield yaml.SequenceEndEvent()
        elif isinstance(value, dict):
            yield yaml.MappingStartEvent(None, None, True)
            for key, each in entries(value):
                yield from events(key)
                yield from events(each)
            yield yaml.MappingEndEvent()
        elif isinstance(value, str):
            style = "|" if "\n" in value else '"'
            yield yaml.ScalarEvent(None, None, (True, True), value, style=style)
        else:
            yield yaml.ScalarEvent(None, None, (True, True), to_json(value))

    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    end = [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text = yaml.emit([*start, *events(value), *end], Dumper=yaml.CSafeDumper, allow_unicode=True)
    # Nomad marks the end of the document after a bare number or word, and nowhere else.
    text = text[:-4] if text.endswith("\n...\n") else text
    return text if isinstance(value, str | tuple | dict) else text + "...\n"


def _yamldecode(caller: Caller, text: str) -> Value:
    import yaml

    caller.spend(len(text) // 64)
    try:
        events = yaml.parse(text, Loader=yaml.CSafeLoader)
        next(events)
        if not isinstance(next(events), yaml.DocumentStartEvent):
            raise ValueError("the text has no YAML document")
        value = _YamlDecoder(caller, events).value(next(events), 0)
        next(events)
        if not isinstance(next(events), yaml.StreamEndEvent):
            raise ValueError("the text has more than one YAML document; split it at ---")
    except yaml.YAMLError as error:
        raise ValueError(f"the text is not YAML: {' '.join(str(error).split())}") from None
    return value


class _YamlDecoder:
    def __init__(self, caller: Caller, events: Iterator[Any]) -> None:
        self._caller = caller
        self._events = events
        self._anchors: dict[str, Value] = {}

    def value(self, event: Any, depth: int) -> Value:
        import yaml

        self._caller.spend(1)
        if depth > MAX_DEPTH:
            raise self._caller.at.error(TOO_DEEP, LimitError)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"*{event.anchor} is used before &{event.anchor} is complete")
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = _yaml_scalar(event.value, event.tag, quoted=bool(event.style))
        else:
            items = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                items.append(self.value(inner, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = tuple(items) if is_list else self._mapping(items)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, items: list[Value]) -> dict[str, Value]:
        mapping = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            added = to_mapping(value) if key == "<<" else {to_string(key): value}
            self._caller.spend(len(added) // 8)
            mapping.update(added)
        return mapping


def _yaml_scalar(text: str, tag: str | None, *, quoted: bool) -> Value:
    if tag and tag not in _TEXT_TAGS and not tag.startswith("tag:yaml.org,2002:"):
        raise ValueError(f"the tag {quote(tag)} is not supported; remove it")
    if tag in _TEXT_TAGS or (quoted and not tag):
        return text
    if text in _YAML_WORDS:
        return _YAML_WORDS[text]
    try:
        if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
            return rounded(int(text, 0))
        if re.match(r"\d{4}-\d\d-\d\d", text):
            moment = datetime.fromisoformat(text)
            return write_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
        return parse_number(text)
    except ValueError:
        return text


FUNCTIONS = {
    "base64decode": Function(lambda text: to_text(from_base64(text)), (to_string,)),
    "base64encode": Function(lambda text: base64.b64encode(text.encode()).decode(), (to_string,)),
    "csvdecode": Function(_csvdecode, (to_string,), takes_caller=True),
    "jsondecode": Function(_jsondecode, (to_string,), takes_caller=True),
    "jsonencode": Function(to_json, (anything,)),
    "urlencode": Function(_urlencode, (to_string,), takes_caller=True),
    "yamldecode": Function(_yamldecode, (to_string,), takes_caller=True),
    "yamlencode": Function(_yamlencode, (anything,), takes_caller=True),
}
