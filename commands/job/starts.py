"""What a job waits for and when it should start, for `job status`."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from ... import control
from ...structs import Evaluation, ExpectedStart, Job
from ...structs.waiting import OPEN_GATE
from ..common import store, words


def expected_start(job: Job) -> ExpectedStart | None:
    """Work it out for a job that has not started. Only then is the scheduler loaded."""
    if job.status != "pending":
        return None
    with store.opened() as cluster:
        return cluster.expected_starts([job.key]).get(job.key)


def with_present_reasons(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Check each blocked one's `never_fits` against the nodes that have begun to start since."""
    if not (keys := {each.job_key for each in evaluations if _never_fits(each)}):
        return [*evaluations]
    namespace, job_id = min(keys) if len(keys) == 1 else ("*", None)
    with store.opened() as cluster:
        briefs = cluster.job_briefs(namespace=namespace, job_id=job_id)
    reasons = {each.key: each.waiting for each in briefs if each.waiting}
    return [
        attrs.evolve(each, waiting=reasons.get(each.job_key, each.waiting))
        if _never_fits(each)
        else each
        for each in evaluations
    ]


def _never_fits(each: Evaluation) -> bool:
    return each.status == "blocked" and bool(each.waiting and each.waiting.reason == "never_fits")


def facts(cluster: control.Reader, job: Job) -> dict[str, object]:
    """Give the lines of a job's status that say why it has not started, and when it should."""
    gate = cluster.gate(job.id, namespace=job.namespace) if job.after else OPEN_GATE
    start = expected_start(job)
    return {
        "Waiting": str(gate) if gate.state == "shut" else None,
        "Cancelled": str(gate) if gate.state == "barred" else None,
        "Expected start": start and (words.when(start.at) or str(start)),
    }
