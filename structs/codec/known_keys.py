"""Walking API JSON in which an unknown key is a fault: a misspelt limit would be no limit."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from ..validation.faults import Faults, brief
from .reading import describe

_MOST_HINTS = 100


def known_items(plain: Any, keys: Sequence[str], at: Faults) -> Iterator[tuple[str, Any]]:
    """Keys match in any case, and null is as if absent."""
    if not isinstance(plain, Mapping):
        at.add("", f"must be an object, got {describe(plain)}")
        return
    spelt, seen = {key.lower(): key for key in keys}, set()
    for given, value in plain.items():
        if (key := spelt.get(given.lower())) is None:
            at.add(brief(given), "unknown field" + _hint(given, spelt, at))
        elif key in seen:
            at.add(given, "is given twice")
        elif value is not None:
            seen.add(key)
            yield key, value


def _hint(given: str, spelt: Mapping[str, str], at: Faults) -> str:
    # Finding a close name is slow, and a request may hold a million keys.
    close = len(at.found) < _MOST_HINTS and get_close_matches(given[:60].lower(), spelt, n=1)
    return f'; did you mean "{spelt[close[0]]}"?' if close else ""


def as_list(plain: Any, at: Faults) -> list[Any]:
    if isinstance(plain, list):
        return plain
    at.add("", f"must be a list, got {describe(plain)}")
    return []
