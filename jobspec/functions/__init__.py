"""The functions that a job file can call, by name."""

from ..hcl.calls import Function
from . import (
    collections,
    crypto,
    dates,
    encoding,
    files,
    network,
    numeric,
    printf,
    strings,
    yaml_text,
)

FUNCTIONS: dict[str, Function] = {
    **collections.FUNCTIONS,
    **crypto.FUNCTIONS,
    **dates.FUNCTIONS,
    **encoding.FUNCTIONS,
    **files.FUNCTIONS,
    **network.FUNCTIONS,
    **numeric.FUNCTIONS,
    **printf.FUNCTIONS,
    **strings.FUNCTIONS,
    **yaml_text.FUNCTIONS,
}
