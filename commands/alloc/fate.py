"""Why work has ended badly, in words."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from ... import control
from ...control.values import JobKey, maybe
from ...structs import Allocation, Outcome
from ...structs.agents import AGENT_ID
from ..common import words

_MOST_READ = 1000
"""Of a job with more allocations than this, only failed ones are read, and only so many."""


def fate(alloc: Allocation) -> str:
    """Word how an allocation has ended, to follow its name."""
    if alloc.overran or alloc.timed_out:
        return f"reached its time limit of {words.span(alloc.time_limit)}"
    if alloc.cancelled and alloc.interrupted:
        return "was cancelled"
    if alloc.client_status in ("lost", "unknown"):
        return f"was lost with node {alloc.node_name}"
    if alloc.desired_status == "evict":
        return f"was evicted by {alloc.eviction_cause or 'other work'}"
    if alloc.drained or alloc.migrate:
        return f"was told to leave node {alloc.node_name}"
    if alloc.interrupted:
        return "was stopped" + " with its gang" * ("gang" in alloc.desired_description)
    return f"failed on {alloc.node_name}{_task_failure(alloc)}"


def _task_failure(alloc: Allocation) -> str:
    for name, state in alloc.task_states.items():
        detail = state.message or (state.exit_code and f"exit code {state.exit_code}")
        if state.failed and detail:
            which = f', in task "{name}"' if len(alloc.task_states) > 1 else ""
            return f"{which}: {detail.rstrip('.')}"
    return ""


def blame(alloc: Allocation) -> tuple[bool, float, int]:
    """Order by who is to blame: those that failed by themselves, and of those the earliest."""
    ends = [each.finished_at.timestamp() for each in alloc.task_states.values() if each.finished_at]
    return alloc.outcome is not Outcome.FAILED, max(ends, default=0), alloc.index


def job_failure(cluster: control.Reader, key: JobKey) -> list[str]:
    """Tell of the first failure in a job's latest run that was not tried again."""
    read = partial(cluster.allocation_overview, _MOST_READ, namespace=key[0], job_id=key[1])
    allocs = every.first if (every := read()).total <= _MOST_READ else read(status="failed").first
    latest = max(map(_run, allocs), default=None)
    own = (each for each in allocs if _run(each) == latest and not each.next_allocation)
    return first_failure(cluster, own)


def _run(alloc: Allocation) -> tuple[int, int]:
    return alloc.job.create_index, alloc.job.version


def first_failure(cluster: control.Reader, allocs: Iterable[Allocation]) -> list[str]:
    """Tell which of these has failed first and why, and where to read on."""
    failed = (each for each in allocs if each.outcome is Outcome.FAILED)
    if (first := min(failed, key=blame, default=None)) is None:
        return []
    lines = [f"{first.name} {fate(first)}."]
    if any(each.started_at for each in first.task_states.values()) and has_agent(cluster, first):
        logs = words.command("alloc", "logs", "--stderr", words.short(first.id))
        lines.append(f"{logs} prints its standard error.")
    return lines


def has_agent(cluster: control.Reader, alloc: Allocation) -> bool:
    """Whether Steppe's agent serves an allocation's node."""
    node = maybe(cluster.node, alloc.node_id)
    return node is not None and AGENT_ID in node.attributes
