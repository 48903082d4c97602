"""Reading the job of a request. A burst of jobs that differ only in name is read once."""

from functools import lru_cache
from typing import Any

import orjson

from ..jobspec.jobs import JOB_KEYS
from ..structs import InvalidJob, Job
from ..structs.codec.nomad.job_json import check_job_keys, job_key_faults, read_job_fields
from ..structs.frozen import amended

_NAMES = ("id", "name")
_LARGEST_KEPT = 16_384


def read_job(plain: dict[str, Any]) -> Job:
    rest = {key: value for key, value in plain.items() if key.lower() not in _NAMES}
    job_id, name = plain.get("ID"), plain.get("Name")
    is_usual = len(plain) - len(rest) == ("ID" in plain) + ("Name" in plain)
    is_named = is_usual and job_id and type(job_id) is str and isinstance(name, str | None)
    if is_named and (job := _alike(rest)):
        return amended(job, id=job_id, name=name or job_id)
    check_job_keys(wrapped := {"Job": plain} if plain else {}, JOB_KEYS)
    return read_job_fields(wrapped)


def _alike(rest: dict[str, Any]) -> Job | None:
    """None for one with faults or warnings, which is read again so that they name it."""
    try:
        text = orjson.dumps(rest)
        return _nameless(text) if len(text) <= _LARGEST_KEPT else None
    except (InvalidJob, orjson.JSONEncodeError):
        return None


@lru_cache(maxsize=256)
def _nameless(text: bytes) -> Job | None:
    wrapped = {"Job": orjson.loads(text) | {"ID": "nameless"}}
    return None if any(job_key_faults(wrapped, JOB_KEYS)) else read_job_fields(wrapped)
