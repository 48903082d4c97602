"""Finding the keys of API JSON that would be ignored.

A key that is likely a misspelling is a fault. Any other that holds something gets a warning.
Nomad's clients send every field that they know, so null and the zero values pass in silence.
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any

import attrs

from ..errors import Fault, InvalidInput
from ..validation.faults import brief, join_path
from ..warning import warn

_LIKELY, _POSSIBLE = 0.75, 0.6
"""How alike two names must be for one to be refused as the other misspelt, and for a hint."""
_MOST_UNKNOWN = 200
"""Finding a close name is slow, and a request may hold a million keys."""


class Others(Enum):
    """What becomes of an unknown key that is close to no known one."""

    WARNED = auto()
    REFUSED = auto()
    """For a restriction, which would be looser without it."""
    PASSED = auto()
    """For a few fields of a record that may be sent whole."""
    TOLERATED = auto()
    """For news that a refusal would lose. Every key gets a warning, even a likely misspelling."""


@attrs.frozen
class Key:
    name: str
    inner: "Keys | None" = None
    """Of the object that it holds, or of each in its list."""
    by_label: bool = False
    """It holds a map of such objects."""
    unused: str = ""
    """A warning, if it is known but not used as it is given."""


@attrs.frozen(eq=False)
class Keys:
    """The keys of one kind of JSON object, by their names in lower case."""

    known: Mapping[str, Key]
    aliases: Mapping[str, str] = attrs.field(factory=dict)
    """Other words for them, such as HCL's, which count as misspellings."""
    others: Others = Others.WARNED

    def closest(self, name: str, cutoff: float) -> str:
        names = {_squashed(alias): key for alias, key in self.aliases.items()}
        names |= {_squashed(lower): key.name for lower, key in self.known.items()}
        close = get_close_matches(_squashed(name[:60]), names, n=1, cutoff=cutoff)
        return names[close[0]] if close else ""

    def adding(self, *keys: Key | str) -> "Keys":
        return attrs.evolve(self, known={**self.known, **_by_name(keys)})


def keys(*known: Key | str, others: Others = Others.WARNED) -> Keys:
    return Keys(_by_name(known), others=others)


def _by_name(given: Iterable[Key | str]) -> dict[str, Key]:
    listed = (Key(each) if isinstance(each, str) else each for each in given)
    return {each.name.lower(): each for each in listed}


def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


class KeyCheck:
    """The `faults` and `warnings` of a value's keys. Wrong types are left to its reader."""

    def __init__(self, plain: Any, expected: Keys) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self._likely: dict[tuple[Keys, str], str] = {}
        self._told: set[tuple[Keys, str]] = set()
        self._object(plain, expected, "")

    def _object(self, plain: Any, expected: Keys, path: str) -> None:
        if not isinstance(plain, (dict, Mapping)):
            return
        seen: dict[str, Any] = {}
        for name, value in plain.items():
            if value is None:
                continue
            lower = str(name).lower()
            if (key := expected.known.get(lower)) is None:
                self._unknown(plain, str(name), value, expected, path)
            elif (first := seen.setdefault(lower, value)) is not value and first != value:
                self._fault(expected, path, name, "is given twice")
            elif key.unused and value:
                self._tell(self.warnings, expected, path, name, key.unused)
            elif key.inner and value:
                self._inside(value, key, key.inner, join_path(path, name))

    def _inside(self, value: Any, key: Key, expected: Keys, path: str) -> None:
        if isinstance(value, list):
            for number, each in enumerate(value):
                self._object(each, expected, f"{path}[{number}]")
        elif key.by_label and isinstance(value, Mapping):
            for label, each in value.items():
                self._object(each, expected, f'{path}["{brief(str(label))}"]')
        else:
            self._object(value, expected, path)

    def _unknown(
        self, plain: Mapping[Any, Any], name: str, value: Any, expected: Keys, path: str
    ) -> None:
        if (expected, name) not in self._likely:
            if len(self._likely) >= _MOST_UNKNOWN:
                self._fault(expected, path, "", "has too many unknown keys")
                return
            self._likely[expected, name] = expected.closest(name, _LIKELY)
        meant = self._likely[expected, name]
        value = value or (value == {} and name.lower() == "gang")  # `gang {}` says much
        # A newer client's empty field stands beside the one that it resembles.
        if meant and (value or meant not in plain):
            self._fault(expected, path, name, f'unknown field; did you mean "{meant}"?')
        elif value and expected.others is not Others.PASSED and (expected, name) not in self._told:
            close = expected.closest(name, _POSSIBLE)
            hint = f'; did you mean "{close}"?' if close else ""
            if expected.others is Others.REFUSED:
                self._fault(expected, path, name, f"unknown field{hint}")
            else:
                self._tell(self.warnings, expected, path, name, f"unknown field, ignored{hint}")

    def _fault(self, expected: Keys, path: str, name: str, text: str) -> None:
        found = self.warnings if expected.others is Others.TOLERATED else self.faults
        self._tell(found, expected, path, name, text)

    def _tell(self, found: list[Fault], expected: Keys, path: str, name: str, text: str) -> None:
        """A key that many objects of a kind have is named at the first."""
        if (expected, name) not in self._told:
            self._told.add((expected, name))
            found.append(Fault(join_path(path, brief(name)), text))


def check_keys(
    plain: Any, expected: Keys, subject: str, error: type[InvalidInput] = InvalidInput
) -> None:
    """Raise an error for the keys that are likely misspelt, and warn of others with no effect."""
    found = KeyCheck(plain, expected)
    if found.faults:
        raise error(subject, found.faults)
    warn(subject, found.warnings)
