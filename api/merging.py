"""The writes of which several, if they arrive together, are made by one call."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from ..control import Cluster, JobRequest
from ..structs import Evaluation, Report

WriteAll = Callable[[Cluster, Sequence[dict[str, Any]]], Sequence[Any]]
"""It takes the arguments of each call, and gives a result for each or refuses them all."""


def report_all(
    cluster: Cluster, requests: Sequence[Sequence[Report]], *, refill: bool = False
) -> list[list[Evaluation]]:
    """Store reports, and give each request the new evaluations of its own allocations' jobs."""
    created = cluster.report(chain.from_iterable(requests), refill=refill)

    def following(reports: Sequence[Report]) -> list[Evaluation]:
        if not created or len(requests) == 1:
            return created
        jobs = {cluster.allocation(each.alloc_id).job.key for each in reports}
        return [each for each in created if each.job_key in jobs]

    return [*map(following, requests)]


def _report_calls(cluster: Cluster, calls: Sequence[dict[str, Any]]) -> list[list[Evaluation]]:
    refill = any(each.get("refill") for each in calls)
    return report_all(cluster, [each["updates"] for each in calls], refill=refill)


MERGED: dict[str, WriteAll] = {
    "submit": lambda cluster, calls: cluster.submit_all([JobRequest(**each) for each in calls]),
    "report": _report_calls,
}
