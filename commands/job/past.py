"""Jobs that garbage collection has removed, of which the ledger keeps a record."""

from __future__ import annotations

from collections import Counter

from ... import control
from ...control.values import maybe
from ...structs.codec.nomad_json import write
from ...structs.ledger import PastJob
from ...structs.nomad.api_allocs import Json
from ..common import terminal, words


def find(cluster: control.Reader, job_id: str, namespace: str) -> PastJob | None:
    """Return the collected job with this whole ID, unless a stored job has the ID now."""
    names = [each.name for each in cluster.namespaces()] if namespace == "*" else [namespace]
    if any(cluster.find_job(job_id, namespace=each) for each in names):
        return None
    found = (maybe(cluster.past_job, job_id, namespace=each) for each in names)
    return max(filter(None, found), key=lambda each: each.end_time, default=None)


def as_json(job: PastJob) -> Json:
    """Write it with the keys that a stored job has, as far as it has them."""
    return write(job) | {"Status": "dead", "Collected": True}


def show(job: PastJob, _: int | None) -> None:
    """Print it."""
    counts = sum((Counter(each.as_shown()) for each in job.summary.values()), Counter[str]())
    ended = ("complete", "failed", "lost", "interrupted", "timed_out")
    terminal.pairs(
        {
            "ID": job.id,
            "Namespace": job.namespace,
            "User": job.user,
            "Type": job.type,
            "Priority": job.priority,
            "Queue": job.queue,
            "Status": "dead (collected)",
            "Outcome": job.outcome,
            "Allocations": ", ".join(
                f"{counts[k]:,} {k.replace('_', ' ')}" for k in ended if counts[k]
            ),
            "Submitted": words.when(job.submit_time),
            "Started": words.when(job.start_time),
            "Ended": words.when(job.end_time),
        }
    )
