"""The reconciler for system and sysbatch jobs. It takes values, and has no store or clock."""

from datetime import datetime, timedelta

import attrs

from ...state.columns.fleet import Fleet, Mask
from ...state.tables.rows import INTERRUPTED, MIGRATE, OUT_OF_CONTACT, AllocRow
from ...structs import Job, Node
from ...structs.alloc import ClientStatus, DesiredStatus
from ...structs.evaluation import Trigger
from ...structs.node import NodeStatus
from . import changes as why
from .changes import Changes, Wake, is_outdated, node_status, unknown_since
from .unchanged import JobAllocs
from .updates import UpdateKinds


@attrs.define
class Coverage:
    """Which nodes have an allocation of one name, by node ID."""

    covered: set[str] = attrs.Factory(set)
    """The nodes that need no new allocation, unless an outdated one is replaced."""
    emptied: set[str] = attrs.Factory(set)
    """Those of them whose allocation this plan stops. A successor must wait for the next plan."""
    ended: dict[str, AllocRow] = attrs.Factory(dict)
    """The latest terminal allocation."""


def wanted_names(job: Job | None) -> dict[str, tuple[str, int]]:
    """List the names that each node should run, each with its group and index."""
    if job is None or job.stop:
        return {}
    return {f"{job.name}.{g.name}[{n}]": (g.name, n) for g in job.groups for n in range(g.count)}


def reconcile_system(
    job: Job | None, allocs: JobAllocs, fleet: Fleet, located: Mask, now: datetime
) -> tuple[Changes, dict[str, Coverage]]:
    """Say what must change, and which nodes have each of the job's names already.

    `located` marks the nodes in the job's pool and datacenters.
    """
    changes, names = Changes(), wanted_names(job)
    coverage = {name: Coverage() for name in names}
    for group, members in allocs.unchanged.items():
        changes.counts[group]["ignore"] += len(members.numbers)
        covered = {n: coverage[name].covered for name, (of, n) in names.items() if of == group}
        for number, at in zip(members.numbers, members.node_rows, strict=True):
            covered[number].add(fleet.nodes[at].id)
    for row in allocs.rows:
        changes.lose_if_stranded(row, fleet)
        cover = coverage.get(row.name)
        if row.terminal:
            if cover:
                cover.ended[row.node_id] = row
        elif job is None or cover is None or row.node_id in cover.covered:
            changes.stop(row, why.UNNEEDED)
        else:
            cover.covered.add(row.node_id)
            _tend(changes, job, row, fleet, located, now)
            if changes.stops and changes.stops[-1].row is row:
                cover.emptied.add(row.node_id)
    if job and job.type.finishes:
        kinds = UpdateKinds(job)
        for cover in coverage.values():
            _count_finished(changes, job, cover, fleet, located, kinds)
    return changes, coverage


def _tend(
    changes: Changes, job: Job, row: AllocRow, fleet: Fleet, located: Mask, now: datetime
) -> None:
    node = fleet.get(row.node_id)
    if row.flags & MIGRATE:
        changes.stop(row, why.TAINTED, kind="migrate")
    elif row.client_status is ClientStatus.UNKNOWN:
        _await_return(changes, job, row, node, now)
    elif node is None or node.drain or node.status in (NodeStatus.DOWN, NodeStatus.DISCONNECTED):
        _tend_tainted(changes, job, row, node_status(fleet, row), now)
    elif (
        row.flags & OUT_OF_CONTACT
        and row.client_status is ClientStatus.RUNNING
        and node.status is NodeStatus.READY
    ):
        changes.reconnect(row, now)
        _update_or_ignore(changes, job, row)
    elif node.ready and located[fleet.rows[node.id]]:
        _update_or_ignore(changes, job, row)
    elif node.ready or is_outdated(row, job):
        changes.stop(row, why.UNNEEDED)
    else:
        changes.ignore(row)


def _await_return(
    changes: Changes, job: Job, row: AllocRow, node: Node | None, now: datetime
) -> None:
    """Keep an `unknown` one for its `lost_after`, or with none, until its node is down."""
    patience = _lost_after(job, row)
    expiry = unknown_since(row, now) + patience
    if node is None or (expiry <= now if patience else node.status is NodeStatus.DOWN):
        changes.stop(row, why.LOST, lost=True)
        return
    changes.ignore(row)
    if patience:
        changes.wakes.append(Wake(expiry, Trigger.NODE_UPDATE, row))


def _lost_after(job: Job, row: AllocRow) -> timedelta:
    group = job.group(row.group)
    return group.disconnect.lost_after if group and group.disconnect else timedelta(0)


def _update_or_ignore(changes: Changes, job: Job, row: AllocRow) -> None:
    if is_outdated(row, job):
        changes.outdated.append(row)
    else:
        changes.ignore(row)


def _tend_tainted(
    changes: Changes, job: Job, row: AllocRow, status: NodeStatus, now: datetime
) -> None:
    states = row.full.task_states.values()
    succeeded = states and all(each.state == "dead" and not each.failed for each in states)
    if job.type.finishes and succeeded:
        changes.ignore(row)
    elif status is NodeStatus.DISCONNECTED and row.client_status is ClientStatus.RUNNING:
        changes.disconnect(row, now)
        if patience := _lost_after(job, row):
            changes.wakes.append(Wake(now + patience, Trigger.NODE_UPDATE, row))
    elif status is NodeStatus.DOWN:
        changes.stop(row, why.LOST, lost=True)
    else:
        changes.ignore(row)


def _count_finished(
    changes: Changes, job: Job, cover: Coverage, fleet: Fleet, located: Mask, kinds: UpdateKinds
) -> None:
    """A sysbatch job is done with a node, whatever the outcome, until its tasks change."""
    for node_id, row in cover.ended.items():
        node = fleet.get(node_id)
        if node_id in cover.covered or not (node and node.ready and located[fleet.rows[node_id]]):
            continue
        cut_short = row.flags & INTERRUPTED and is_outdated(row, job)
        if cut_short or row.job.create_index != job.create_index:
            continue
        changed = is_outdated(row, job) and kinds.destructive(row.job, row.group)
        if not changed:
            cover.covered.add(node_id)
            changes.ignore(row)
        elif row.desired_status is DesiredStatus.RUN:
            # Only once: if its successor has to wait, the node is simply not covered.
            cover.covered.add(node_id)
            changes.outdated.append(row)
