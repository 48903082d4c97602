"""Workload tables from text."""

import io

import pytest

from steppe.sim import load_workload
from steppe.structs import SteppeError


def load(*lines, **columns):
    return load_workload(io.BytesIO("\n".join(lines).encode()), columns=columns)


def refusal(*lines, **columns):
    with pytest.raises(SteppeError) as caught:
        load(*lines, **columns)
    return str(caught.value)


def times(jobs):
    """Each job's name, and its submit time and duration in seconds."""
    return [(job.name, job.submit.total_seconds(), job.duration.total_seconds()) for job in jobs]


def asks(job):
    return job.count, job.cores, job.memory, job.gpus
