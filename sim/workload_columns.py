"""What each column of a table means: by the user's choice, its header and its cells."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

import attrs

from ..structs.errors import brief
from ..structs.faults import Faults, suggest
from ..structs.validation.typecheck import require_type
from .table import Table
from .table_numbers import Units
from .table_times import SECONDS

_SPELLINGS = {
    "name": "name job job_name task task_name",
    "id": "id job_id task_id",
    "submit": "submit submit_time submitted submit_at submitted_at submit_date submission "
    "submission_time arrival arrival_time creation_time created created_at",
    "duration": "duration runtime run_for elapsed elapsed_time length",
    "end": "end end_time deletion_time",
    "count": "count replicas instances allocations",
    "cpu": "cpu",
    "memory": "memory mem ram",
    "gpus": "gpus gpu num_gpu num_gpus n_gpus gpu_count gpu_num",
    "fraction": "fraction gpu_fraction gpu_share",
    "millicores": "millicores gpu_milli gpu_millicores",
    "models": "models model gpu_models gpu_model gpu_type gpu_types gpu_spec",
    "queue": "queue queue_name",
    "priority": "priority prio",
    "gang": "gang is_gang",
}
"""A table may have only one of each field's."""
_FALLBACKS = {
    "id": "instance_sn",
    "submit": "queued_at",
    "start": "start started_at start_date start_time started begin begin_time scheduled_time "
    "scheduled_at",
    "wait": "wait wait_time waiting_time waited queue_time queue_wait queue_delay pending_time",
    "end": "ended ended_at end_date finish finish_time finished finished_at completed_at "
    "completion_time",
    "nodes": "nodes node_num num_nodes n_nodes node_count",
    "cores": "cores cpus cpu_cores vcpu vcpus n_cpus num_cpu num_cpus cpu_count cpu_num num_cores "
    "processors procs cpu_request",
    "cores_per_node": "cores_per_node cpus_per_node",
    "memory_per_node": "memory_per_node mem_per_node mem_per_pod",
    "memory_per_core": "memory_per_core mem_per_core memory_per_cpu mem_per_cpu",
    "gpus": "gpu_request",
    "gpus_per_node": "gpus_per_node",
    "queue": "vc",
}
"""Each gives way to the spellings above, and to those before it."""
FIELDS = tuple(_SPELLINGS | _FALLBACKS)
MOMENTS = ("submit", "start", "end")
# Steppe's MB, like Nomad's, is 2**20 bytes.
_MEMORY = {
    prefix + suffix: Decimal(1024) ** power
    for power, prefix in enumerate("kmgtp", -1)
    for suffix in ("b", "ib", "", "i")
}
_CORES = {
    **dict.fromkeys(("core", "cores", "cpu", "cpus", "vcpu", "vcpus"), Decimal(1)),
    **dict.fromkeys(("m", "milli", "millicores"), Decimal("0.001")),
}
UNITS: dict[str, Units] = {
    **dict.fromkeys((*MOMENTS, "wait", "duration"), SECONDS),
    **dict.fromkeys(("memory", "memory_per_node", "memory_per_core"), _MEMORY),
    **dict.fromkeys(("cores", "cores_per_node"), _CORES),
    **{field: {"%": Decimal("0.01")} for field in ("gpus", "gpus_per_node", "fraction")},
    "cpu": {"mhz": Decimal(1), "ghz": Decimal(1000)},
}


class Header(NamedTuple):
    """What a column means: its field, and the unit of its bare numbers."""

    field: str
    unit: str = ""
    rank: int = 0
    """Of the columns of one field, the lowest that has a row's cell gives its value."""


Headers = Mapping[str, Header]


def key_of(text: str) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", text[:100]).casefold())


def _with_units(plain: Headers) -> dict[str, Header]:
    suffixed = {
        key + key_of(joint + unit): header._replace(unit=unit)
        for key, header in plain.items()
        for unit in UNITS.get(header.field, ())
        for joint in ("", "in")
        # "memoryt" is a slip, and not terabytes.
        if len(unit) > 1 or UNITS[header.field] not in (_MEMORY, _CORES)
    }
    in_utc = {f"{key}utc": header for key, header in plain.items() if header.field in MOMENTS}
    return suffixed | in_utc | dict(plain)


_NAMES = {key_of(name): field for field, own in _SPELLINGS.items() for name in own.split()}
_RANKED = {
    key_of(name): Header(field, rank=rank)
    for field, own in _FALLBACKS.items()
    for rank, name in enumerate(own.split(), 1)
}
HEADERS = {
    **_with_units(_RANKED),
    **_with_units({key: Header(field) for key, field in _NAMES.items()}),
    **dict.fromkeys(("cpumilli", "cpuinmilli", "cpumillicores"), Header("cores", "milli")),
}
"""By key."""

_LIKELY = {key: field for key, field in _NAMES.items() if field != "id"}
_LIKELY |= {"cores": "cores", "cpus": "cores", "gpuname": "models"}
_NO_SLIPS = re.compile(
    r"account|counter|country|codes|scores?|mode|mean|memo|members?|game|gain|lang|jobs|n?tasks"
    r"|queued|submitter|\w+(?:ids?|sn|by|host|rate|arch|vendor)|cpumodel"
)
"""Words in their own right, and labels such as `instance_sn`."""
_AMOUNTS = ("count", "cpu", "cores", "memory", "gpus", "models")
_MEASURED = re.compile(
    r"(?:type|time(?:raw)?|hours|seconds|freq|util\w*|usage|used|avg|eff\w*|gpumem\w*|gpuram)$"
)
"""How the header of something other than an amount asked for ends: `CPUTime`."""


def likely_field(key: str) -> str | None:
    """The field that an unknown header seems to be meant for."""
    if _NO_SLIPS.fullmatch(key):
        return None
    close = [
        *(each for each in _LIKELY if sorted(each) == sorted(key)),
        *get_close_matches(key, _LIKELY, n=1, cutoff=0.8 if len(key) > 4 else 0.74),
        *(each for each in ("submit", "duration", "cpu", "mem", "gpu") if key.startswith(each)),
    ]
    field = _LIKELY[close[0]] if close else None
    return None if field in _AMOUNTS and _MEASURED.search(key) else field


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
