"""Bounds: functions that say what is wrong with a value of the right type, or give None."""

import math
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from .. import limits
from ..errors import brief
from ..syntax.duration import format_duration

Bound = Callable[[Any], str | None]


def between(low: int, high: int) -> Bound:
    """Bound a whole number on both sides."""

    def bound(value: int) -> str | None:
        if low <= value <= high:
            return None
        if value < low and high == limits.AMOUNT:
            return f"must be {low} or more, got {value}"
        return f"must be from {low} to {high:,}, got {value}"

    return bound


def at_least(low: float | timedelta) -> Bound:
    """Bound a duration, a finite float or a whole number of 32 bits, whichever `low` is."""
    if isinstance(low, timedelta):
        wanted = f"must be at least {format_duration(low)}"
        return lambda span: None if span >= low else f"{wanted}, got {format_duration(span)}"
    if isinstance(low, int):
        return between(low, limits.AMOUNT)
    wanted = f"must be a number, {low:g} or more"
    return lambda value: None if math.isfinite(value) and value >= low else f"{wanted}, got {value}"


def one_of(*choices: str) -> Bound:
    """Allow only these words."""
    wanted = f"must be one of {', '.join(choices)}"
    return lambda word: None if word in choices else f'{wanted}, got "{brief(word)}"'


def other_than(refused: object, why: str) -> Bound:
    """Refuse one value."""
    return lambda value: why if value == refused else None


def matching(pattern: str, wanted: str) -> Bound:
    """Allow text that matches as a whole. `wanted` completes "must be"."""
    return lambda text: (
        None if re.fullmatch(pattern, text) else f'must be {wanted}, got "{brief(text)}"'
    )


def no_longer_than(most: int) -> Bound:
    """Bound the characters of a text."""
    return lambda text: None if len(text) <= most else f"must be at most {most:,} characters"


def name_without(forbidden: str) -> Bound:
    """Allow a printable name of a sound length, with none of these characters."""

    def bound(name: str) -> str | None:
        if not name.strip():
            return "is required"
        if not name.isprintable():
            return f"must hold only printable characters, got {brief(name)!r}"
        if len(name.encode()) > limits.NAME_BYTES:
            return f"must be at most {limits.NAME_BYTES} bytes long"
        for char in forbidden:
            if char in name:
                return f'must not contain {char!r}, got "{name}"'
        return None

    return bound


def parsed_by(parse: Callable[[Any], object]) -> Bound:
    """Allow what a parser takes without raising ValueError."""

    def bound(value: Any) -> str | None:
        try:
            parse(value)
        except ValueError as error:
            return str(error)
        return None

    return bound


def optional(bound: Bound) -> Bound:
    """Allow empty text too."""
    return lambda text: bound(text) if text else None


NAME = name_without("")
SHORT_NAME = matching(r"[A-Za-z0-9_-]{1,128}", '1 to 128 letters, digits, "-" or "_"')
DESCRIPTION = no_longer_than(256)
NETWORK_MODE = matching(r"(?s)host|bridge|none|cni/.*", "host, bridge, none or cni/NAME")
POSITIVE: Bound = lambda span: None if span > timedelta(0) else "must be more than 0s"  # noqa: E731
