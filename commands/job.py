"""`steppe job`. Its verbs are in three modules: on files, reading the store, and changing it."""

import click

from . import job_changes, job_files, job_reads

command = click.Group(
    "job",
    help="A job says what to run, how many times, and where it may go.",
    commands=[*job_files.VERBS, *job_reads.VERBS, *job_changes.VERBS],
)
