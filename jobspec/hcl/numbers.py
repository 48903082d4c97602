"""HCL's numbers: binary floating point with 512 bits. A whole number is always an `int`."""

import re
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache

from .source import quote

Number = int | Fraction

_BITS = 512
_MOST_DIGITS = 160  # enough to tell any two numbers apart
_LARGEST_EXPONENT = 1100  # of two: a little beyond what a JSON reader can take
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?([0-9]++))?")
OUT_OF_RANGE = "the number is too large or too small; keep it between 1e-300 and 1e300"


@cache
def _power_of_two(exponent: int) -> Fraction:
    return Fraction(2) ** exponent


def is_plain(value: object) -> bool:
    """Whether it is a whole number that needs no rounding. The others are slow to work with."""
    return isinstance(value, int) and value.bit_length() <= _BITS


def rounded(value: Number) -> Number:
    """The nearest number that HCL can hold."""
    if is_plain(value):
        return value
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    if abs(exponent) > _LARGEST_EXPONENT:
        raise ValueError(OUT_OF_RANGE)
    if abs(value) >= _power_of_two(exponent):
        exponent += 1
    unit = _power_of_two(exponent - _BITS)
    result = round(value / unit) * unit
    return result.numerator if result.denominator == 1 else result


def parse_number(text: str) -> Number:
    """Read a number from text, or raise ValueError."""
    found = _NUMBER.fullmatch(text)
    if not found:
        raise ValueError(f"expected a number, got the text {quote(text)}")
    if len(text) > 1000 or len((found[1] or "").lstrip("0")) > 3:
        raise ValueError(OUT_OF_RANGE)
    return rounded(int(text) if text.isdigit() else Fraction(Decimal(text)))


def to_decimal(value: Number, digits: int = 2000) -> Decimal:
    """Convert a number to so many digits, or by default exactly."""
    return Context(prec=digits).divide(value.numerator, value.denominator)


def shortest(value: Number) -> Decimal:
    """The decimal with the fewest digits that reads back as the same number."""
    for digits in (20, *range(150, _MOST_DIGITS)):
        candidate = to_decimal(value, digits)
        if rounded(Fraction(candidate)) == value:
            return candidate.normalize(Context(prec=digits))
    return to_decimal(value, _MOST_DIGITS)


def format_number(value: Number) -> str:
    """Write a number in full, with the fewest digits that read back as it."""
    return str(value) if is_plain(value) else f"{shortest(value):f}"
