"""Where a sysbatch job may still run, and how long it waits for the nodes that it has missed."""

import numpy as np

from ..state.columns.fleet import Mask
from ..structs import Job, Trigger
from .plan.builder import PlanBuilder


def is_launch(job: Job) -> bool:
    """Whether it is a periodic job's child, which the next one makes needless."""
    return bool(job.parent_id) and not job.dispatched


def open_nodes(builder: PlanBuilder) -> Mask:
    """The nodes on which it may start. A child that has begun takes none that joined after it."""
    fleet, job, trigger = (
        builder.fleet,
        builder.context.job,
        builder.context.evaluation.triggered_by,
    )
    if not (job and job.parent_id) or trigger is Trigger.PERIODIC_JOB:
        return fleet.everywhere
    if is_launch(job) and builder.snapshot.has_later_sibling(job):
        return ~fleet.everywhere
    if not any(builder.allocs):
        return fleet.everywhere
    return np.array([node.create_index < job.create_index for node in fleet.nodes], bool)


def still_waits(builder: PlanBuilder, job: Job, *, lasting: bool) -> bool:
    """Whether it waits for a node that is full or, if the refusal is `lasting`, must change first.

    Call it once the plan has all its placements.
    """
    is_running = bool(builder.counts(None, live=True).any())
    has_begun = is_running or any(
        row.job.create_index == job.create_index for row in builder.allocs.rows
    )
    if lasting:
        return not (has_begun or is_launch(job))
    return is_running or not (has_begun and is_launch(job))


def awaits_first_node(builder: PlanBuilder) -> bool:
    """Whether it is a sysbatch job that has work, and has yet to run anywhere."""
    job = builder.context.job
    if job is None or job.stop or not job.type.finishes:
        return False
    return any(group.count for group in job.groups) and still_waits(builder, job, lasting=True)
