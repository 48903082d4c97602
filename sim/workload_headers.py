"""Which field of a workload a header stands for, and in which unit."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from .table_numbers import Units
from .table_spans import SECONDS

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
HEADERS = {
    **_with_units(
        {
            key_of(name): Header(field, rank=rank)
            for field, own in _FALLBACKS.items()
            for rank, name in enumerate(own.split(), 1)
        }
    ),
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
