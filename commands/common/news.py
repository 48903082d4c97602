"""What became of deployments and nodes while a writing command ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ...structs import Deployment, Node, NodeStatus
from ..deployment import views as deployment_views
from . import words

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot
    from ...state.tables.alloc_reads import JobKey


def of_deployments(
    snapshot: Snapshot, since: int, written: Iterable[str], asked: Collection[JobKey]
) -> dict[JobKey, list[str]]:
    """Lines for each job. One that was asked about also hears of what still holds it up."""
    found = {each.id: each for each in map(snapshot.find_deployment, written) if each}
    for job in filter(None, map(snapshot.find_job, asked)):
        latest = None if job.type.finishes else snapshot.latest_deployment(job)
        if latest and latest.job_version == job.version and latest.status != "successful":
            found[latest.id] = latest
    lines: defaultdict[JobKey, list[str]] = defaultdict(list)
    for each in sorted(found.values(), key=lambda each: each.create_index):
        lines[each.job_key] += _deployment_lines(snapshot, each, since, each.job_key in asked)
    return dict(lines)


def _deployment_lines(
    snapshot: Snapshot, deployment: Deployment, since: int, asked: bool
) -> list[str]:
    new = deployment.create_index > since
    headline = deployment_views.headline(deployment, new=new, name_job=not asked)
    return [headline, *(f"  {each}" for each in deployment_views.next_steps(snapshot, deployment))]


def of_nodes(
    before: Snapshot,
    snapshot: Snapshot,
    written: Iterable[str],
    busy: Iterable[str],
    told: Collection[str],
) -> list[str]:
    """`busy` are those on which allocations changed, and `told` those whose status was set."""
    earlier = {each.id: each for each in before.find_nodes("id", list(written))}
    lines = []
    for node in filter(None, map(snapshot.fleet.get, dict.fromkeys([*earlier, *busy]))):
        old = earlier.get(node.id, node)
        if node.status is not old.status and node.id not in told:
            silent = node.status in (NodeStatus.DOWN, NodeStatus.DISCONNECTED)
            cause = "missed its heartbeat, and " if silent else ""
            lines.append(f'Node "{node.name}" {cause}is now {node.status}.')
        if text := _drain_news(snapshot, old, node):
            lines.append(f'Node "{node.name}" {text}.')
    return lines


def _drain_news(snapshot: Snapshot, old: Node, node: Node) -> str:
    if node.drain:
        left = words.count(len(snapshot.holders([node.id])), "allocation")
        ending = node.drain.force_at
        deadline = f"the deadline is {words.relative(ending)}" if ending else "there is no deadline"
        pace = ". It goes on as stopped work is reported ended, and its replacements healthy"
        return f"is draining, with {left} left; {deadline}{'' if node.simulated else pace}"
    if node.last_drain and node.last_drain != old.last_drain and not node.eligible:
        reopen = words.command("node", "eligibility", "--enable", node.name)
        complete = node.last_drain.status == "complete"
        return f"has finished draining; {reopen} opens it again" if complete else ""
    return ""
