"""Launching the children of periodic jobs on their schedules."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count

import attrs

from ...scheduler.interface import NewId
from ...state.tables.jobs import look_for
from ...state.tables.timers import Timer, job_of, schedule
from ...state.tables.versions import save_job
from ...state.transaction import Transaction
from ...structs import InvalidJob, Job
from ...structs.errors import warn
from ...structs.evaluation import Trigger
from ...structs.syntax.cron import next_launch
from ..registration.admission import admit, completed
from ..registration.job_events import evaluate
from ..values import Submission


def launch_due(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Launch the children whose timers are due, and set the next timers."""
    for timer in timers:
        parent = tx.find_job(job_of(timer))
        if parent is None or parent.periodic is None:
            continue
        following = next_launch(parent.periodic, timer.due)
        # Launches that were missed collapse into one, which is named for the present.
        time = tx.now if following and following <= tx.now else timer.due
        children = tx.children(parent) if parent.periodic.prohibit_overlap else None
        if not (children and (children.pending or children.running)):
            try:
                launch(tx, parent, time, new_id)
            except InvalidJob as error:
                warn(f'job "{parent.id}" skipped a launch', error.faults)
        schedule(tx, parent)


def restart_schedules(tx: Transaction, timers: Sequence[Timer]) -> None:
    """Set these timers again, counting from the present."""
    for parent in filter(None, (tx.find_job(job_of(timer)) for timer in timers)):
        schedule(tx, parent)


def free_name(tx: Transaction, parent: Job, names: Iterator[str]) -> str:
    """Return the first of these IDs for a child that no job has."""
    while True:
        look_for(tx, [key := (parent.namespace, next(names))])
        if tx.find_job(key) is None:
            return key[1]


def launch(tx: Transaction, parent: Job, time: datetime, new_id: NewId) -> Submission:
    """Store and evaluate a periodic job's child, named for a time."""
    # Two launches can fall in one second, and neither may overwrite the other.
    names = (f"{parent.id}/periodic-{second}" for second in count(int(time.timestamp())))
    name = free_name(tx, parent, names)
    child = attrs.evolve(
        parent.spec(),
        id=name,
        name=name,
        periodic=None,
        user=parent.user,
        parent_id=parent.id,
        payload=parent.payload,
    )
    admit(tx, child := completed(tx, child))
    # A sysbatch child waits for the nodes that it has missed only until this one takes over.
    is_sysbatch = parent.type.on_every_node
    for earlier in tx.live_jobs(parent.namespace, parent_id=parent.id) if is_sysbatch else ():
        if any(each.status == "blocked" for each in tx.open_evaluations(earlier.key)):
            evaluate(tx, earlier, Trigger.QUEUED_ALLOCS, new_id)
    stored = save_job(tx, child)
    return Submission(job=stored, evaluation=evaluate(tx, stored, Trigger.PERIODIC_JOB, new_id))
