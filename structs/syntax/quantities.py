"""Device attributes, which are typed and may carry a unit: `4096 MiB` equals `4 GiB`."""

import re
from fractions import Fraction
from typing import NamedTuple

from ..caches import cached
from . import operators

_BYTES = {
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGTPE", 1)},
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("KMGTPE", 1)},
    "kB": 1000,
}
_UNITS: dict[str, tuple[str, int]] = {
    "": ("number", 1),
    **{unit: ("bytes", size) for unit, size in _BYTES.items()},
    **{f"{unit}/s": ("byte rate", size) for unit, size in _BYTES.items()},
    "MHz": ("frequency", 1),
    "GHz": ("frequency", 1000),
    **{unit: ("power", 1000**power) for power, unit in enumerate(["mW", "W", "kW", "MW", "GW"])},
}
_NUMBER = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,3})?) *(.*)"
)
_BOOLEANS = {
    **dict.fromkeys(("t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("f", "F", "false", "False", "FALSE"), False),
}


class Quantity(NamedTuple):
    """A device attribute's value. Only those of one dimension can be compared."""

    dimension: str
    value: Fraction | bool | str


@cached(4096)
def parse_quantity(text: str) -> Quantity:
    """Read an attribute as a number with a unit, a boolean or text."""
    if (match := _NUMBER.fullmatch(text)) and match[2] in _UNITS:
        dimension, size = _UNITS[match[2]]
        return Quantity(dimension, Fraction(match[1]) * size)
    if text in _BOOLEANS:
        return Quantity("boolean", _BOOLEANS[text])
    return Quantity("text", text)


def holds_typed(left: str | None, sign: str, right: str | None) -> bool:
    """`operators.holds`, for the attributes of a device."""
    equality = sign in operators.EQUAL or sign in operators.UNEQUAL
    if left is None or right is None or not (equality or sign in operators.ORDERINGS):
        return operators.holds(left, sign, right)
    first, second = parse_quantity(left), parse_quantity(right)
    if first.dimension != second.dimension:
        return False
    if equality:
        return (first == second) == (sign in operators.EQUAL)
    return first.dimension != "boolean" and operators.ORDERINGS[sign](first.value, second.value)
