"""`format` and `formatlist`."""

import re
from decimal import Context, Decimal
from typing import NamedTuple

from ..hcl import values
from ..hcl.calls import Caller, Function, anything
from ..hcl.numbers import Number, shortest, to_decimal
from ..hcl.source import quote
from ..hcl.values import List, Value
from .strings import characters

_VERB = re.compile(r"%([-+# 0]*+)([0-9]*+)(?:\.([0-9]*+))?(?:\[([1-9][0-9]{0,8})\])?(.?)", re.S)
_BASE_PREFIXES = {"d": "", "b": "0b", "o": "0", "x": "0x", "X": "0X"}


class _Verb(NamedTuple):
    flags: str
    width: int
    precision: int | None
    letter: str


def _format(caller: Caller, pattern: str, *arguments: Value) -> str:
    position = used = size = 0

    def fill(found: re.Match[str]) -> str:
        nonlocal position, used, size
        caller.spend(1)
        if found[0] == "%%":
            return "%"
        flags, width, precision, index, letter = found.groups()
        digits = None if precision is None else int(precision[:12] or 0)
        verb = _Verb(flags, int(width[:12] or 0), digits, letter)
        caller.reserve(size + verb.width + (digits or 0))
        position = int(index) if index else position + 1
        if not letter or letter not in "vtdboxXeEfgGsq":
            raise ValueError(f"{quote(found[0])} is not a format; for a percent sign write %%")
        if position > len(arguments):
            raise ValueError(f"no value is left for {quote(found[0])}; add an argument")
        text = _render(caller, verb, arguments[position - 1])
        used, size = max(used, position), size + len(text)
        return text

    text = _VERB.sub(fill, pattern)
    if used < len(arguments):
        raise ValueError(f"the format uses {used} of the {len(arguments)} values; remove the rest")
    return text


def _render(caller: Caller, verb: _Verb, value: Value) -> str:
    if verb.letter in _BASE_PREFIXES:
        return _integer(verb, values.to_number(value))
    if verb.letter in "eEfgG":
        return _real(verb, values.to_number(value))
    if verb.letter == "t":
        return values.to_string(values.to_bool(value))
    if verb.letter == "v":
        caller.budget.handle(value, caller.at)
        text = _natural(value) if "#" not in verb.flags else values.to_json(value)
    else:
        text = values.to_string(value)
        text = "".join(characters(caller, text)[: verb.precision]) if verb.precision else text
        text = values.to_json(text) if verb.letter == "q" else text
    missing = verb.width and verb.width - len(characters(caller, text))
    padding = ("0" if "0" in verb.flags else " ") * missing
    return text + padding if "-" in verb.flags else padding + text


def _natural(value: Value) -> str:
    if values.kind(value) == "number":
        return _real(_Verb("", 0, None, "g"), value)
    return value if isinstance(value, str) else values.to_json(value)


def _integer(verb: _Verb, number: Number) -> str:
    if not isinstance(number, int):
        raise ValueError(f"%{verb.letter} needs a whole number, got {values.describe(number)}")
    digits = format(abs(number), verb.letter).zfill(verb.precision or 0)
    if verb.precision is not None:
        verb = verb._replace(flags=verb.flags.replace("0", ""))
    return _signed(verb, number, _BASE_PREFIXES[verb.letter] if "#" in verb.flags else "", digits)


def _real(verb: _Verb, number: Number) -> str:
    precision = 6 if verb.precision is None else verb.precision
    if verb.letter == "f":
        digits = f"{to_decimal(abs(number)):.{precision}f}"
    elif verb.letter in "eE":
        digits = _scientific(to_decimal(abs(number)), precision)
    else:
        digits = _general(abs(number), verb.precision)
    return _signed(verb, number, "", digits.upper() if verb.letter.isupper() else digits)


def _scientific(number: Decimal, precision: int) -> str:
    mantissa, _, exponent = f"{number:.{precision}e}".partition("e")
    return f"{mantissa}e{int(exponent) if number else 0:+03d}"


def _general(number: Number, precision: int | None) -> str:
    """`%g`: scientific for large and tiny numbers, with no trailing zeros."""
    if precision is None:
        decimal, limit = shortest(number), 6
    else:
        limit = max(precision, 1)
        decimal = to_decimal(number, min(limit, 2000)).normalize(Context(prec=2000))
    if -4 <= decimal.adjusted() < limit:
        return f"{decimal:f}"
    return _scientific(decimal, len(decimal.as_tuple().digits) - 1)


def _signed(verb: _Verb, number: Number, prefix: str, digits: str) -> str:
    sign = "-" if number < 0 else "+" if "+" in verb.flags else " " if " " in verb.flags else ""
    prefix = sign + prefix
    if "-" in verb.flags:
        return (prefix + digits).ljust(verb.width)
    if "0" in verb.flags:
        return prefix + digits.zfill(verb.width - len(prefix))
    return (prefix + digits).rjust(verb.width)


def _formatlist(caller: Caller, pattern: str, *arguments: Value) -> List:
    lengths = {len(each) for each in arguments if isinstance(each, tuple)} or {1}
    if len(lengths) > 1:
        raise ValueError(f"the lists must be equally long, but have lengths {sorted(lengths)}")
    lines, size = [], 0
    for index in range(lengths.pop()):
        row = [each[index] if isinstance(each, tuple) else each for each in arguments]
        caller.spend(len(row) // 4 + len(pattern) // 512)
        lines.append(_format(caller, pattern, *row))
        caller.reserve(size := size + len(lines[-1]))
    return List(lines)


FUNCTIONS = {
    "format": Function(_format, (values.to_string,), anything, takes_caller=True),
    "formatlist": Function(_formatlist, (values.to_string,), anything, takes_caller=True),
}
