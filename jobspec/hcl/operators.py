"""HCL's operators."""

import math
import operator
from fractions import Fraction

from .numbers import Number, rounded
from .values import Value, identity, to_bool, to_number


def _divide(left: Number, right: Number) -> Number:
    if right == 0:
        raise ValueError("this divides by zero; change the divisor")
    return Fraction(left, right)


def _remainder(left: Number, right: Number) -> Number:
    """Give the remainder with the sign of the left side, unlike Python's."""
    return left - right * math.trunc(Fraction(left, right)) if right else left


_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LOGIC = {"&&": operator.and_, "||": operator.or_}


def unary(symbol: str, value: Value) -> Value:
    """Apply `-` or `!`."""
    return -to_number(value) if symbol == "-" else not to_bool(value)


def binary(symbol: str, left: Value, right: Value) -> Value:
    """Apply an operator to two values."""
    if symbol in ("==", "!="):
        same = left is right if None in (left, right) else identity(left) == identity(right)
        return same == (symbol == "==")
    if symbol in _LOGIC:
        return _LOGIC[symbol](to_bool(left), to_bool(right))
    if symbol in _ORDER:
        return _ORDER[symbol](to_number(left), to_number(right))
    try:
        operands = to_number(left), to_number(right)
    except ValueError as error:
        advice = '; to join text write "${a}${b}"' if symbol == "+" else ""
        raise ValueError(f"{error}{advice}") from None
    return rounded(_ARITHMETIC[symbol](*operands))
