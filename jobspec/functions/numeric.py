"""Arithmetic."""

import math
import string
from collections.abc import Callable

from ..hcl.calls import Function
from ..hcl.numbers import Number, parse_number, rounded
from ..hcl.source import quote
from ..hcl.values import Value, describe, to_integer, to_number

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


def _in_doubles(compute: Callable[[float, float], float]) -> Function:
    """Make a function that computes with 64 bits, as Nomad's does."""

    def run(first: Number, second: Number) -> Number:
        try:
            return parse_number(repr(compute(float(first), float(second))))
        except (ValueError, ArithmeticError):
            raise ValueError("the result is too large, or not a real number") from None

    return Function(run, (to_number, to_number))


def _parseint(text: Value, base: int) -> Number:
    if not isinstance(text, str):
        raise ValueError(f"expected digits in quotes, got {describe(text)}")
    if not 2 <= base <= len(_DIGITS):
        raise ValueError(f"the base must be from 2 to {len(_DIGITS)}, got {base}")
    digits = text[text.startswith(("+", "-")) :]
    digits = digits.lower() if base <= 36 else digits
    if not digits or not set(digits) <= set(_DIGITS[:base]):
        raise ValueError(f"{quote(text)} is not a whole number in base {base}")
    total = 0
    for digit in digits.lstrip("0"):
        total = rounded(total * base + _DIGITS.index(digit))
    return -total if text.startswith("-") else total


FUNCTIONS = {
    "abs": Function(abs, (to_number,)),
    "ceil": Function(math.ceil, (to_number,)),
    "floor": Function(math.floor, (to_number,)),
    "log": _in_doubles(math.log),
    "max": Function(lambda *numbers: max(numbers), (to_number,), to_number),
    "min": Function(lambda *numbers: min(numbers), (to_number,), to_number),
    "parseint": Function(_parseint, (lambda text: text, to_integer)),
    "pow": _in_doubles(math.pow),
    "signum": Function(lambda number: (number > 0) - (number < 0), (to_integer,)),
}
