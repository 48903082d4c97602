"""`steppe job`. Its verbs are in a module for each subject."""

import click

from . import changes, files, reads, versions

command = click.Group(
    "job",
    help="A job says what to run, how many times, and where it may go.",
    commands=[*files.VERBS, *reads.VERBS, *changes.VERBS, *versions.VERBS],
)
