"""The dependencies that a version of a job has once it is stored."""

from collections.abc import Sequence

from ....structs import Job
from ....structs.waiting import OPEN_GATE, JobGate
from ...view import View
from ..alloc_reads import JobKey
from ..jobs import JOB_ROWS, read_rows
from ..ledger.past_jobs import find_past_job
from .links import Dependency, dependencies_of, gate_from, stored_gate


def present_outcome(view: View, key: JobKey) -> str:
    """Return how the job of an ID has ended, even if it is collected. Empty if it has not."""
    if row := JOB_ROWS.get(view, key):
        return row.outcome if row.status == "dead" else ""
    past = find_past_job(view, key)
    return past.outcome.value if past and past.outcome else ""


def new_links(view: View, job: Job) -> Sequence[Dependency] | None:
    """Work out the dependencies of a version that is being stored, the worst first.

    None if the stored ones stand. They do unless they change, or a job that had ended runs again.
    """
    wanted = () if job.is_parent else job.after
    known = {each.cause_id: each for each in dependencies_of(view, job.key)}
    is_same = {e.job: e.outcome for e in wanted} == {name: e.wanted for name, e in known.items()}
    row = JOB_ROWS.get(view, job.key)
    if is_same and row and (job.stop or row.status != "dead"):
        return None
    read_rows(view, unknown := [(job.namespace, e.job) for e in wanted if e.job not in known])
    outcomes = {name: each.outcome for name, each in known.items()}
    outcomes |= {key[1]: present_outcome(view, key) for key in unknown}
    links = (Dependency.of(job.key, each, outcomes[each.job]) for each in wanted)
    return sorted(links, key=lambda each: (each.standing, each.cause_id))


def gate_of(view: View, job: Job) -> JobGate:
    """Say what the dependencies of a job allow: the stored version, or one that is only planned."""
    if job.stop or not job.after:
        return OPEN_GATE
    row = JOB_ROWS.get(view, job.key)
    is_stored = row and view.spec(row.spec).job_modify_index == job.job_modify_index
    links = None if is_stored else new_links(view, job)
    return stored_gate(view, job.key) if links is None else gate_from(links)
