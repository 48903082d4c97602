"""What a job waits for and when it should start, for `job status`."""

from __future__ import annotations

from ... import control
from ...structs import ExpectedStart, Job, Waiting
from ...structs.waiting import OPEN_GATE
from ..common import store, words


def expected_start(job: Job) -> ExpectedStart | None:
    """Work it out for a job that has not started. Only then is the scheduler loaded."""
    if job.status != "pending":
        return None
    with store.opened() as cluster:
        return cluster.expected_starts([job.key]).get(job.key)


def reason(job: Job, recorded: Waiting) -> Waiting:
    """Check a recorded `never_fits` against the nodes that are starting."""
    if recorded.reason != "never_fits":
        return recorded
    with store.opened() as cluster:
        briefs = cluster.job_briefs(namespace=job.namespace, job_id=job.id)
    return next((each.waiting for each in briefs if each.waiting), recorded)


def facts(cluster: control.Reader, job: Job) -> dict[str, object]:
    """Give the lines of a job's status that say why it has not started, and when it should."""
    gate = cluster.gate(job.id, namespace=job.namespace) if job.after else OPEN_GATE
    start = expected_start(job)
    return {
        "Waiting": str(gate) if gate.state == "shut" else None,
        "Cancelled": str(gate) if gate.state == "barred" else None,
        "Expected start": start and (words.when(start.at) or str(start)),
    }
