"""What each column of one table means: by the user's choice, its format, or its header."""

from collections.abc import Mapping

import attrs

from ..structs.validation.faults import Faults, brief, suggest
from ..structs.validation.typecheck import require_type
from .table import Table
from .workload_headers import FIELDS, HEADERS, Header, Headers, key_of, likely_field

CHOSEN = -1
"""The rank of a column whose meaning the user gave."""
_DROPS = (None, "", "-")
_STAND_INS = {"cpu": ("cpu", "cores"), "cores": ("cpu", "cores")}


def option(header: str, field: str = "") -> str:
    """How to give a column a meaning, or with no field to drop it."""
    words = f"{brief(header)}={field}"
    return f"--column {words}" if header.replace("_", "").isalnum() else f'--column "{words}"'


@attrs.frozen
class Choices:
    """The meanings that the user gave to columns."""

    _given: Mapping[str, str | None]
    _known: Headers

    def __attrs_post_init__(self) -> None:
        require_type(self._given, Mapping[str, str | None], "the mapping of columns")
        faults = Faults()
        for header, field in self._given.items():
            if field not in _DROPS and key_of(field) not in self._known:
                faults.add(f'"{brief(header)}"', self._no_field(header, field))
        faults.raise_any("the mapping of columns")

    def _no_field(self, header: str, field: str) -> str:
        turned = f"; the header comes first, as in {option(field, header)}"
        advice = turned if header in FIELDS else suggest(field, FIELDS)
        return f'"{brief(field)}" is no field{advice or "; use one of " + ", ".join(FIELDS)}'

    def is_header(self, text: str) -> bool:
        key = key_of(text)
        return key in self._known or any(key == key_of(each) for each in self._given if key)

    def in_table(self, table: Table) -> dict[str, Header | None]:
        """By the table's header, its meaning, or None if it is dropped."""
        chosen: dict[str, Header | None] = {}
        for name, field in self._given.items():
            alike = [each for each in table.columns if key_of(each) == key_of(name)]
            if not alike:
                hint = suggest(name, table.columns)
                table.fault(0, name, f"is mapped or dropped, but the table has none such{hint}")
            for header in [name] if name in alike else alike:
                if header in chosen:
                    table.fault(0, header, "is mapped or dropped twice")
                meaning = None if field in _DROPS else self._known[key_of(field)]
                chosen[header] = meaning and meaning._replace(rank=CHOSEN)
        return chosen


def understand(table: Table, choices: Choices, dialect: Headers) -> dict[str, Header]:
    """The columns that mean something. Of the others, a slip is a fault and the rest are unused."""
    chosen, known = choices.in_table(table), _known(table, dialect)
    meanings = {header: meaning for header, meaning in chosen.items() if meaning}
    taken = {field for each in meanings.values() for field in _alike(each.field)}
    others = [header for header in table.columns if header not in chosen]
    for header in others:
        if (meaning := known.get(key_of(header))) and meaning.field not in taken:
            meanings[header] = meaning
    for header in (each for each in others if each not in meanings):
        # A scheduler's log has many fields of its own, and misspells none.
        may_be_slip = not dialect and key_of(header) not in known
        if not (may_be_slip and _refuse_slip(table, meanings, header)):
            table.unused.append(header)
    return meanings


def _known(table: Table, dialect: Headers) -> Headers:
    known = HEADERS | dict(dialect)
    # Only in Alibaba's trace of 2025 is this column's unit known.
    if "instancesn" in map(key_of, table.columns):
        known["memoryrequest"] = Header("memory", "gib", rank=1)
    return known


def _alike(field: str) -> tuple[str, ...]:
    return _STAND_INS.get(field, (field,))


def _refuse_slip(table: Table, meanings: Headers, header: str) -> bool:
    """Refuse a header that resembles a field's, if some row would get that field's default."""
    if not (field := likely_field(key_of(header))):
        return False
    right = [table.columns[text] for text, own in meanings.items() if own.field in _alike(field)]
    lacking = (row for row in table.columns[header] if not any(row in each for each in right))
    if (row := next(lacking, None) if right else 0) is None:
        return False
    meant = {"cpu": "cpu_mhz", "memory": "memory_mb"}.get(field, field)
    ways = f"{option(header, meant)} reads it so, and {option(header)} drops it"
    table.fault(row, header, f'is unknown; did you mean "{field}"? {ways}')
    return True
