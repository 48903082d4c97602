"""Being merged into api_jobs.py."""

from .api_jobs import (  # noqa: F401
    check_job_keys,
    is_sent_back,
    job_key_faults,
    job_subject,
    read_job_fields,
)
