"""Checks on the small things that come with a change: a message, a tag, a job's source."""

from typing import Any

from .. import limits
from ..codec.packing import pack
from ..errors import InvalidInput
from ..faults import Faults
from ..history import JobSource
from .typecheck import require_type


def validate_note(subject: str, **fields: tuple[Any, Any]) -> None:
    """Check the types and sizes of fields, each a value and its type. `name` must be a name."""
    faults = Faults()
    for field, (value, kind) in fields.items():
        try:
            require_type(value, kind, subject)
        except InvalidInput as error:
            for path, message in error.faults:
                faults.at(field).add(path, message)
        else:
            too_long = len(pack(value)) > limits.NOTE_BYTES
            faults.refuse(too_long, field, f"must be at most {limits.NOTE_BYTES:,} bytes")
            if field == "name":
                faults.name(field, value, forbidden="/")
    faults.raise_any(subject)


def validate_source(source: JobSource | None) -> None:
    """Raise InvalidInput if the source of a job cannot be kept."""
    if source is not None:
        require_type(source, JobSource, "the job's source")
        faults, most = Faults(), limits.JOB_BYTES
        faults.refuse(len(pack(source)) > most, "", f"it is larger than {most >> 20} MiB")
        faults.raise_any("the job's source")
