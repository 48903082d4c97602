"""Base64, CSV, JSON and URLs."""

import base64
import csv
import io
from urllib.parse import quote_plus

from ..hcl.calls import Caller, Function, anything
from ..hcl.evaluator import Evaluator
from ..hcl.json_syntax import load_json, parse_json
from ..hcl.limits import LimitError
from ..hcl.source import ParseError, Source
from ..hcl.values import List, Value, to_json, to_string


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


FUNCTIONS = {
    "base64decode": Function(lambda text: to_text(from_base64(text)), (to_string,)),
    "base64encode": Function(lambda text: base64.b64encode(text.encode()).decode(), (to_string,)),
    "csvdecode": Function(_csvdecode, (to_string,), takes_caller=True),
    "jsondecode": Function(_jsondecode, (to_string,), takes_caller=True),
    "jsonencode": Function(to_json, (anything,)),
    "urlencode": Function(_urlencode, (to_string,), takes_caller=True),
}
