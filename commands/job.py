"""`steppe job`. Its verbs are in a module for each subject."""

import click

from . import job_changes, job_files, job_launches, job_reads, job_versions

command = click.Group(
    "job",
    help="A job says what to run, how many times, and where it may go.",
    commands=[
        *job_files.VERBS,
        *job_reads.VERBS,
        *job_changes.VERBS,
        *job_versions.VERBS,
        *job_launches.VERBS,
    ],
)
