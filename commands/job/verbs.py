"""`steppe job`. Its verbs are in a module for each subject."""

import click

from ..logs.verbs import job_logs
from . import changes, elements, files, reads, versions, waiting

command = click.Group(
    "job",
    help="A job says what to run, how many times, and where it may go.",
    commands=[
        *(files.run, files.plan, files.validate, files.init, waiting.wait, job_logs),
        *(reads.status, reads.allocs, reads.inspect, reads.explain, reads.scaling_events),
        *(changes.stop, changes.start, changes.scale, changes.update),
        *(changes.dispatch, changes.periodic),
        *(elements.retry, elements.hold, elements.release),
        *(versions.history, versions.revert, versions.tag, versions.deployments, versions.promote),
    ],
)
