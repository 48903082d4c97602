"""The dependencies that a cluster refuses, and the order in which to store a graph of jobs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.gates.linking import new_links
from ...state.tables.gates.links import LinkState, dependencies_of, dependencies_on
from ...state.tables.jobs import read_rows
from ...structs import InvalidJob, Job
from ...structs.errors import Fault, brief
from ...structs.faults import Faults


def check_dependencies(at: Faults, view: Snapshot, job: Job, beside: Mapping[JobKey, Job]) -> None:
    """Add a fault for each cause that cannot be waited for. `beside` are submitted with the job."""
    known = {each.cause_id for each in dependencies_of(view, job.key)}
    read_rows(view, [(job.namespace, each.job) for each in job.after if each.job not in known])
    for here, after in at.each("after", job.after):
        if after.job not in known and (why := _why_no_cause(view, job, after.job, beside)):
            here.add("job", why)
    if not job.stop and _would_shut_on_work(view, job, beside):
        at.add("after", "would hold back a job that has started; stop the job first")


def _why_no_cause(view: Snapshot, job: Job, name: str, beside: Mapping[JobKey, Job]) -> str:
    key = job.namespace, name
    stored = beside.get(key) or view.find_job(key)
    if (cause := stored or view.find_past_job(key)) is None:
        where = "" if job.namespace == "default" else f' in namespace "{job.namespace}"'
        return f'there is no job "{brief(name)}"{where}; submit it first, or with this one'
    if not cause.type.finishes:
        return f'job "{name}" is a {cause.type} job, which has no outcome; only batch jobs end'
    if stored.is_parent if stored else not cause.outcome:
        return f'job "{name}" only launches other jobs; name one of those'
    return ""


def _would_shut_on_work(view: Snapshot, job: Job, beside: Collection[JobKey]) -> bool:
    """Whether it would have to wait while allocations of its ID are live, even a purged job's."""
    row = view.job_row(job.key)
    if not (row.live if row else any(not each.terminal for each in view.job_rows(job.key))):
        return False
    links = new_links(view, job) or ()
    return any(e.standing < LinkState.MET or (e.namespace, e.cause_id) in beside for e in links)


def causes_first(view: Snapshot, jobs: Sequence[Job]) -> Sequence[int]:
    """Give the positions of some jobs, each after those that it waits for. Refuse a cycle."""
    if not any(job.after for job in jobs):
        return range(len(jobs))
    positions = {job.key: at for at, job in enumerate(jobs)}
    sorter = TopologicalSorter[JobKey](dict.fromkeys(positions, ()))
    for key, causes in _graph_below(view, jobs).items():
        sorter.add(key, *causes)
    try:
        return [positions[key] for key in sorter.static_order() if key in positions]
    except CycleError as error:
        raise _refusal(error.args[1][:0:-1], positions) from None


def _graph_below(view: Snapshot, jobs: Sequence[Job]) -> Mapping[JobKey, Sequence[JobKey]]:
    """Map these jobs to their causes, and the stored jobs through which a cycle could close.

    Any new cycle has a new dependency, and so lies wholly below the job that has that.
    """
    given = {job.key: [(job.namespace, each.job) for each in job.after] for job in jobs}
    if all(_adds_no_cause(view, job) for job in jobs):
        return given
    stored, level = defaultdict[JobKey, list[JobKey]](list), [*given]
    while level:
        links = [each for each in dependencies_on(view, level) if each.job_key not in given]
        level = [*{each.job_key: None for each in links if each.job_key not in stored}]
        for each in links:
            stored[each.job_key].append((each.namespace, each.cause_id))
    return given | stored


def _adds_no_cause(view: Snapshot, job: Job) -> bool:
    known = dependencies_of(view, job.key) if job.after else ()
    return {each.job for each in job.after} <= {each.cause_id for each in known}


def _refusal(cycle: Sequence[JobKey], given: Collection[JobKey]) -> InvalidJob:
    """Word a cycle, in which each job is after the next, from one of the given jobs on."""
    start = next(at for at, key in enumerate(cycle) if key in given)
    names = [name for _, name in (*cycle[start:], *cycle[: start + 1])]
    shown = names if len(names) <= 8 else [*names[:4], "...", *names[-3:]]
    fault = Fault("after", f"makes a cycle: {' after '.join(shown)}")
    return InvalidJob(f'job "{names[0]}"', [fault])
