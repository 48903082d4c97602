"""Judging the keys of users' JSON: those that are unknown, given twice, or without effect."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from ..errors import Fault, brief
from ..faults import join_path
from ..fields import DeclaredField, UnknownKeys, form_of
from ..fields.declaration import input_fields

_Path = tuple[Any, ...]
"""The outer path, a step with `{}` for its key, and that key. Only a finding needs it as text."""
_LIKELY, _POSSIBLE = 0.75, 0.6
"""How alike two names must be for one to be refused as the other misspelt, and for a hint."""
_MOST_UNKNOWN = 200
"""Finding a close name is slow, and a request may hold a million keys."""


@cache
def _known(kind: type) -> Mapping[str, DeclaredField]:
    form = form_of(kind)
    ignored = [*form.ignored, *(form_of(form.beside).ignored if form.beside else ())]
    return {**{key.lower(): DeclaredField(json=key) for key in ignored}, **input_fields(kind)}


@cache
def _usual(kind: type) -> tuple[frozenset[str], frozenset[str]]:
    """Give the keys as they are usually spelt, and those of them that need a closer look."""
    fields = _known(kind).values()
    special = (each for each in fields if each.inner or each.unused)
    return frozenset(each.json for each in fields), frozenset(each.json for each in special)


def _spelt(path: _Path) -> str:
    if not path:
        return ""
    outer, step, key = path
    return join_path(_spelt(outer), step.format(brief(str(key))))


def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


def _closest(kind: type, name: str, cutoff: float) -> str:
    """Find the key that was meant. A field's name or HCL word counts as its key misspelt."""
    fields = _known(kind).values()
    keys = {_squashed(word): f.json for f in fields for word in (f.name, f.hcl) if word}
    keys |= {_squashed(each.json): each.json for each in fields}
    close = get_close_matches(_squashed(name[:60]), keys, n=1, cutoff=cutoff)
    return keys[close[0]] if close else ""


def _hint(key: str) -> str:
    return f'; did you mean "{key}"?' if key else ""


class KeyFindings:
    """The `faults` and `warnings` of the keys in a class's JSON. Wrong types are passed over."""

    def __init__(self, kind: type, plain: Any) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self._meant: dict[tuple[type, str], str] = {}
        self._told: set[tuple[type, str, str]] = set()
        self._object(kind, plain, ())

    def _object(self, kind: type, plain: Any, path: _Path) -> None:
        if not isinstance(plain, (dict, Mapping)):
            return
        usual, special = _usual(kind)
        # With every key spelt as usual, none is unknown or given twice.
        keys = [*filter(special.__contains__, plain)] if usual.issuperset(plain) else plain
        if not keys:
            return
        known, form, seen = _known(kind), form_of(kind), {}
        strict = form.unknown is UnknownKeys.FORBIDDEN
        for given in keys:
            if (value := plain[given]) is None and not strict:
                continue
            if (field := known.get(lower := str(given).lower())) is None:
                self._unknown(kind, plain, str(given), value, path)
            elif value is None:
                continue
            elif lower in seen and (strict or seen[lower] != value):
                self._fault(kind, path, given, "is given twice")
            else:
                seen[lower] = value
                if field.unused and value:
                    self._tell(self.warnings, kind, path, given, field.unused)
                elif field.inner and value:
                    step = field.name if strict and not form.json_paths else given
                    self._inside(field, value, (path, "{}", step))

    def _inside(self, field: DeclaredField, value: Any, path: _Path) -> None:
        if isinstance(value, list):
            for number, each in enumerate(value[: field.most]):
                self._object(field.inner, each, (path, "[{}]", number))
        elif field.container is Mapping and isinstance(value, Mapping):
            for label, each in value.items():
                self._object(field.inner, each, (path, '["{}"]', label))
        else:
            self._object(field.inner, value, path)

    def _unknown(self, kind: type, plain: Any, key: str, value: Any, path: _Path) -> None:
        form = form_of(kind)
        strict = form.unknown is UnknownKeys.FORBIDDEN
        if (kind, key) not in self._meant:
            if len(self._meant) >= _MOST_UNKNOWN:
                self._fault(kind, path, "", "has too many unknown keys")
                return
            self._meant[kind, key] = _closest(kind, key, _POSSIBLE if strict else _LIKELY)
        meant = self._meant[kind, key]
        value = value or (value == {} and key.lower() == "gang")  # `gang {}` says much
        # A newer client's empty field stands beside the one that it resembles.
        if strict or (meant and (value or meant not in plain)):
            text = form.advice.get(key.lower()) or f"unknown field{_hint(meant)}"
            self._fault(kind, path, key, text)
        elif value and form.unknown is not UnknownKeys.PASSED and (kind, key, "") not in self._told:
            hint = _hint(_closest(kind, key, _POSSIBLE))
            if form.unknown is UnknownKeys.REFUSED:
                self._fault(kind, path, key, f"unknown field{hint}")
            else:
                self._tell(self.warnings, kind, path, key, f"unknown field, ignored{hint}")

    def _fault(self, kind: type, path: _Path, key: str, text: str) -> None:
        tolerated = form_of(kind).unknown is UnknownKeys.TOLERATED
        self._tell(self.warnings if tolerated else self.faults, kind, path, key, text)

    def _tell(self, found: list[Fault], kind: type, path: _Path, key: str, text: str) -> None:
        """Note a key. Outside Steppe's own formats, one that many objects have is named once."""
        each_time = form_of(kind).unknown is UnknownKeys.FORBIDDEN and len(found) < _MOST_UNKNOWN
        if (told := (kind, key, _spelt(path) if each_time else "")) not in self._told:
            self._told.add(told)
            found.append(Fault(join_path(_spelt(path), brief(key)), text))
