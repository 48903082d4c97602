"""Which column of a workload a header means, and in which unit."""

import logging
import re
import unicodedata
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from ..structs.errors import printable
from ..structs.faults import brief
from .table import Table
from .table_numbers import Units
from .table_spans import SECONDS

_log = logging.getLogger("steppe.sim")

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
# Steppe's MB, like Nomad's, is 2**20 bytes.
_MEMORY = {
    prefix + suffix: Decimal(1024) ** power
    for power, prefix in enumerate("kmgt", -1)
    for suffix in ("b", "ib", "", "i")
}
UNITS: dict[str, Units] = {
    "submit": SECONDS,
    "duration": SECONDS,
    "end": SECONDS,
    "cpu": {"mhz": Decimal(1), "ghz": Decimal(1000), "milli": Decimal(1)},
    "memory": _MEMORY,
    "gpus": {"%": Decimal("0.01")},
    "fraction": {"%": Decimal("0.01")},
}
_UNUSED = {"qos", "podphase", "scheduledtime"}
"""The other columns of the Alibaba lists."""
_NO_SLIPS = {"account", "country", "mode"}
_CORES = {"cpus", "cores", "cpucores", "vcpu", "vcpus", "ncpus", "numcpu", "numcpus", "cpucount"}


class Header(NamedTuple):
    field: str
    unit: str = ""


def _key(text: str) -> str:
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", text[:100]).casefold())


_NAMES = {_key(name): field for field, own in _SPELLINGS.items() for name in own.split()}
_HEADERS = {
    key + _key(joint + unit): Header(field, unit)
    for key, field in _NAMES.items()
    for unit in UNITS.get(field, ())
    for joint in ("", "in")
    # "memoryt" is a slip, and not terabytes.
    if len(unit) > 1 or field != "memory"
} | {key: Header(field) for key, field in _NAMES.items()}
_HEADERS |= {f"{key}utc": Header(f) for key, f in _NAMES.items() if f in ("submit", "end")}


def is_header(text: str) -> bool:
    return _key(text) in _HEADERS


def understand(table: Table) -> dict[str, Header]:
    """The headers that mean something. Of the others, a slip is a fault and the rest a warning."""
    known = {text: _HEADERS[_key(text)] for text in table.columns if is_header(text)}
    fields, unused = {header.field for header in known.values()}, []
    for text in table.columns:
        if text in known or _key(text) in _UNUSED:
            continue
        slip = _slip(_key(text))
        if slip and (row := _first_default(table, known, text, slip[0])) is not None:
            fields.add(slip[0])
            table.fault(row, text, slip[1])
        else:
            unused.append(f'"{printable(brief(text))}"')
    if not {"duration", "end"} & fields:
        table.fault(0, "", 'no column says how long the jobs run; add one named "duration"')
    if unused:
        _log.warning("%s: columns that are not used: %s", table.source, ", ".join(unused))
    return known


def _first_default(table: Table, known: dict[str, Header], slip: str, field: str) -> int | None:
    """The row that would get the field's default in place of its cell under `slip`. 0 is all."""
    right = [table.columns[text] for text, header in known.items() if header.field == field]
    if not right:
        return 0
    return next((row for row in table.columns[slip] if not any(row in c for c in right)), None)


def _slip(key: str) -> tuple[str, str] | None:
    """The field that an unknown header seems to be meant for, and what to do about it."""
    if key in _CORES:
        return "cpu", 'CPU is in MHz, not cores; multiply by a core\'s MHz, and name it "cpu"'
    if key in _NO_SLIPS:
        return None
    swapped = (each for each in _NAMES if sorted(each) == sorted(key))
    close = [
        *swapped,
        *get_close_matches(key, _NAMES, n=1, cutoff=0.8 if len(key) > 4 else 0.74),
        *(each for each in ("submit", "duration", "cpu", "mem", "gpu") if key.startswith(each)),
    ]
    if not close:
        return None
    field = _NAMES[close[0]]
    return field, f'is unknown; did you mean "{field}"? If not, remove it or name it otherwise'
