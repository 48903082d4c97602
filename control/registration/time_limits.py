"""The time limits that a queue gives its jobs, and the greatest that it allows."""

from datetime import timedelta

from ...state.snapshot import Snapshot
from ...structs import Job, Queue
from ...structs.faults import Faults
from ...structs.frozen import amended
from ...structs.queues import lineage
from ...structs.syntax.duration import format_duration


def with_time_limit(view: Snapshot, job: Job) -> Job:
    """Give batch work with no limit the nearest default of its queue, or else its greatest.

    A sweep gets it for each element, so that a slow one does not stop the others.
    """
    if job.type != "batch" or job.longest_time_limit:
        return job
    line = _lineage(view, job)
    default = next(filter(None, (each.default_max_runtime for each in line)), None)
    default = default and _sparing_what_runs(view, job, default)
    if not (limit := min(filter(None, (default, _greatest(line)[0])), default=None)):
        return job
    if job.gang or (len(job.groups) == 1 and job.groups[0].count <= 1):
        return amended(job, max_runtime=limit)
    groups = (amended(g, max_run_duration=g.max_run_duration or limit) for g in job.groups)
    return amended(job, groups=tuple(groups))


def _sparing_what_runs(view: Snapshot, job: Job, default: timedelta) -> timedelta | None:
    """A default that is new, or shorter than it was, must not end what a job has running."""
    row = view.job_row(job.key)
    if not (row and row.live) or (stored := view.spec(row.spec)).queue != job.queue:
        return default
    return (own := stored.longest_time_limit) and max(own, default)


def check_time_limit(at: Faults, view: Snapshot, job: Job) -> None:
    """Add a fault if a job could run for longer than its queue, or any above that, allows."""
    most, queue = _greatest(_lineage(view, job))
    if most and not ((own := job.longest_time_limit) and own <= most):
        found = f"is {format_duration(own)}" if own else "is required"
        at.add("max_runtime", f'{found}; queue "{queue}" allows at most {format_duration(most)}')


def _lineage(view: Snapshot, job: Job) -> list[Queue]:
    queues = view.queue_tree().queues
    return lineage(queues, queues[job.queue]) if job.queue in queues else []


def _greatest(line: list[Queue]) -> tuple[timedelta | None, str]:
    bounds = ((most, each.name) for each in line if (most := each.greatest_max_runtime))
    return min(bounds, default=(None, ""))
