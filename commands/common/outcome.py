"""Telling what a writing command did to jobs, deployments and nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ... import control
from ...control.values import AllocationChange, Effects, JobKey, NodeChange
from ...structs import Allocation, Deployment, Evaluation, Job
from ...structs.errors import PermissionDenied
from ...structs.evaluation import EvalStatus
from ...structs.explanation import Explanation, Outlook
from ...structs.job import JobType
from ...structs.node import NodeStatus
from ...structs.waiting import OPEN_GATE, JobGate
from ..alloc import views as alloc_views
from ..deployment import views as deployment_views
from ..node import device_views
from . import terminal, words

_ALLOC_ROWS = 10
_OTHER_JOBS = 20
_NODE_LINES = 20


class Done(NamedTuple):
    """One thing that a command wrote, and the evaluation that it asked for."""

    text: str
    evaluation: Evaluation | None = None
    node_id: str = ""
    """The node whose status the text gives."""


def done_to(changes: Mapping[str, str], one: str, many: str) -> Iterator[Done]:
    """Say what was done to things of one kind, given by name, with a line for each such word."""
    for what in dict.fromkeys(changes.values()):
        names = [f'"{name}"' for name, own in changes.items() if own == what]
        yield Done(f"{many if names[1:] else one} {words.some(names)} {what}")


class Told(NamedTuple):
    """The index up to which a command has told, and which of its jobs are not wholly placed."""

    up_to: int
    unplaced: set[JobKey]


def tell(
    cluster: control.Cluster, effects: Effects, done: Sequence[Done], *, detached: bool
) -> Told:
    """Print what a command did: its own jobs in full, and then a line on each other thing."""
    settled = not (detached or cluster.missing_rules())
    asked = {e.evaluation.job_key: e.evaluation for e in done if e.evaluation and settled}
    deployments, unplaced = _deployments(cluster, effects, asked), set()
    others = [key for key in {**effects.allocations, **deployments} if key not in asked]

    def tell_of_deployments(key: JobKey, indent: str) -> None:
        for each in deployments[key]:
            is_new = each.create_index > effects.since
            state = deployment_views.state(cluster, each, new=is_new, name_job=not indent)
            terminal.say(indent + state.replace("\n", f"\n{indent}"))

    for text, evaluation, _ in done:
        terminal.say(text + (f" (evaluation {words.short(evaluation.id)})." if evaluation else "."))
        if evaluation and (last := asked.pop(key := evaluation.job_key, None)):
            gate = _gate(cluster, key)
            why = _why_unplaced(cluster, last) if gate.is_open else gate.waiting.detail
            if why and gate.state != "shut":
                unplaced.add(key)
            _show_job(cluster, key, effects.allocations.get(key, ()), why)
            tell_of_deployments(key, "  ")
    for key in others[:_OTHER_JOBS]:
        if changes := effects.allocations.get(key):
            parts = [*_moves(changes, name_nodes=True)]
            with suppress(PermissionDenied):  # it may be in another team's namespace
                parts += _to_come(cluster, key) if settled else ()
            terminal.say(f"Job {words.scoped(*key)}: {'; '.join(parts)}.")
        tell_of_deployments(key, "")
    if len(others) > _OTHER_JOBS:
        terminal.say(f"... and {words.count(len(others) - _OTHER_JOBS, 'more job')} changed.")
    _show_nodes(effects.nodes, {each.node_id for each in done})
    alloc_views.say_unreported(effects.unreported)
    if not settled and cluster.missing_rules():
        terminal.note("Scheduling is left for the program that has the store's rules.")
    elif not settled:
        terminal.note("Scheduling is left for `steppe eval process`, the next change or a server.")
    return Told(effects.index, unplaced)


def falls_short(cluster: control.Reader, job: Job, explanation: Explanation) -> bool:
    """Whether a job lacks anything. A system job that every node filters out queues nothing."""
    if job.stop or job.is_parent:
        return False
    if any(told.unplaced for told in explanation.groups):
        return True
    nowhere = {
        group.name
        for group, told in zip(job.groups, explanation.groups, strict=True)
        if group.count and told.outlook is not Outlook.FITS and not (told.live or told.placeable)
    }
    if nowhere and job.type is JobType.SYSBATCH:  # one that has ended where it could run is done
        for each in cluster.allocations(job.id, namespace=job.namespace):
            if each.desired_status == "run" and each.client_status in ("complete", "failed"):
                nowhere.discard(each.group)
    return job.type.on_every_node and bool(nowhere)


def _gate(cluster: control.Reader, key: JobKey) -> JobGate:
    job = cluster.find_job(key[1], namespace=key[0])
    return cluster.gate(job.id, namespace=job.namespace) if job and job.after else OPEN_GATE


def _why_unplaced(cluster: control.Cluster, asked: Evaluation) -> str:
    if (job := cluster.find_job(asked.job_id, namespace=asked.namespace)) is None:
        return ""
    evaluation = cluster.evaluation(asked.id)
    if evaluation.status in (EvalStatus.PENDING, EvalStatus.FAILED):
        return f"its evaluation is {evaluation.status}, and the scheduler will try again"
    if not (job.type.on_every_node or deployment_views.queued(cluster, job.key)):
        return ""
    explanation = cluster.explain(job.id, namespace=job.namespace)
    short = evaluation.failed or evaluation.waiting or falls_short(cluster, job, explanation)
    return str(explanation) if short else ""


def _show_job(
    cluster: control.Reader, key: JobKey, changes: Sequence[AllocationChange], why_unplaced: str
) -> None:
    if changes or not why_unplaced:
        parts = [*_moves(changes), *_to_come(cluster, key, is_explained=bool(why_unplaced))]
        terminal.say(f"  {'; '.join(parts) or 'no allocation changed'}")
    rows = [(each.what, alloc) for each in changes for alloc in each.first]
    rows.sort(key=lambda row: (row[0] != "placed", row[1].group, row[1].index))
    columns: terminal.Columns[tuple[str, Allocation]] = {
        "ID": lambda row: words.short(row[1].id),
        "Name": lambda row: row[1].name,
        "Node": lambda row: row[1].node_name,
        "Devices": lambda row: device_views.held(row[1]),
        "Change": lambda row: row[0] + (" (canary)" if row[1].canary else ""),
        "Status": lambda row: row[1].client_status,
    }
    more, total = words.job_command("allocs", *key), sum(len(c.node_names) for c in changes)
    terminal.table(rows, columns, _ALLOC_ROWS, more=f"see {more}", total=total, indent="  ")
    if why_unplaced:
        terminal.say("\n".join(f"  {line}" for line in why_unplaced.split("\n")), colour="yellow")


def _moves(changes: Sequence[AllocationChange], *, name_nodes: bool = False) -> Iterator[str]:
    for change in changes:
        if (nodes := len(set(names := change.node_names))) == 1:
            where = names[0]
        else:
            where = words.some(names) if name_nodes else words.count(nodes, "node")
        yield f"{len(names):,} {change.what} on {where}"


def _to_come(cluster: control.Reader, key: JobKey, *, is_explained: bool = False) -> Iterator[str]:
    """Say how much of a job waits for room, and when it is next evaluated."""
    if cluster.find_job(key[1], namespace=key[0]):
        if not is_explained and (waiting := deployment_views.queued(cluster, key)):
            yield f"{waiting:,} waiting, which {words.job_command('explain', *key)} explains"
        evaluations = cluster.open_evaluations(key[1], namespace=key[0])
        reasons = (each.waiting for each in evaluations if each.waiting)
        yield from (f"the rest is {each}" for each in reasons if each.is_withheld)
        delays = (each.wait_until for each in evaluations)
        if later := min(filter(None, delays), default=None):
            yield f"it is evaluated again {words.relative(later)}"


def _deployments(
    cluster: control.Reader, effects: Effects, asked: Collection[JobKey]
) -> defaultdict[JobKey, list[Deployment]]:
    """Gather those that were written, and those that still hold up a job that was asked about."""
    found, by_job = {each.id: each for each in effects.deployments}, defaultdict(list)
    for namespace, job_id in asked:
        latest = cluster.latest_deployment(job_id, namespace=namespace)
        if latest and latest.status != "successful":
            job = cluster.job(job_id, namespace=namespace)
            found |= {latest.id: latest} if latest.job_version == job.version else {}
    for each in sorted(found.values(), key=lambda each: each.create_index):
        by_job[each.job_key].append(each)
    return by_job


def _show_nodes(changes: Sequence[NodeChange], told: Collection[str]) -> None:
    """Tell of drains, and of the changes of status that have not been `told`."""
    lines = [f'Node "{c.after.name}" {text}.' for c in changes for text in _node_news(c, told)]
    for line in lines[:_NODE_LINES]:
        terminal.say(line)
    if len(lines) > _NODE_LINES:
        terminal.say("... and more nodes changed; see `steppe node status`.")


def _node_news(change: NodeChange, told: Collection[str]) -> Iterator[str]:
    node, last = change.after, change.after.last_drain
    is_drained = last and last.status == "complete" and not node.eligible
    if node.status is not change.before.status and node.id not in told:
        silent = node.status in (NodeStatus.DOWN, NodeStatus.DISCONNECTED)
        yield f"{'missed its heartbeat, and ' if silent else ''}is now {node.status}"
    if node.drain:
        left, ending = words.count(change.left, "allocation"), node.drain.force_at
        deadline = f"the deadline is {words.relative(ending)}" if ending else "there is no deadline"
        pace = ". It goes on as stopped work is reported ended, and its replacements healthy"
        yield f"is draining, with {left} left; {deadline}{'' if node.simulated else pace}"
    elif last != change.before.last_drain and is_drained and node.window and node.window.reopens:
        yield f"has finished draining, and opens again {words.relative(node.window.end)}"
    elif last != change.before.last_drain and is_drained:
        reopen = words.command("node", "eligibility", "--enable", node.name)
        yield f"has finished draining; {reopen} opens it again"
