"""The reconciler for system and sysbatch jobs. It takes values, and has no store or clock."""

from datetime import datetime, timedelta
from itertools import chain

import attrs
import numpy as np

from ...state.columns.fleet import Fleet, Mask
from ...state.tables.rows import MIGRATE, OUT_OF_CONTACT, REPLACED, AllocRow
from ...structs import Job, Node
from ...structs.alloc import ClientStatus
from ...structs.evaluation import Trigger
from ...structs.node import NodeStatus
from . import changes as why
from .allocs import JobAllocs
from .changes import Changes, Wake, is_outdated, node_status, unknown_since
from .roles import FINISHED, FREE, KEPT, OUTDATED, ended_role
from .slot_table import SettledSlots
from .updates import UpdateKinds


@attrs.define
class Coverage:
    """Which nodes have an allocation of one name."""

    covered: Mask
    """The nodes that need no new allocation, unless an outdated one is replaced."""
    emptied: Mask
    """Those of them whose allocation this plan stops. A successor must wait for the next plan."""
    ended: dict[int, AllocRow] = attrs.Factory(dict)
    """By the node's row, its latest terminal allocation. Only of nodes that could want another."""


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
    wanted = fleet.ready & located
    for name, settled in allocs.sets.items():
        if name not in names:
            allocs.unsettle(settled, chain(settled.numbers(KEPT), settled.numbers(OUTDATED)))
    coverage = {
        name: _settled_coverage(changes, group, allocs, allocs.settled(name), fleet, wanted)
        for name, (group, _) in names.items()
    }
    seen: set[tuple[str, str]] = set()
    for row in allocs.rows:
        changes.lose_if_stranded(row, fleet)
        cover, at = coverage.get(row.name), fleet.rows.get(row.node_id)
        if row.terminal:
            if cover and at is not None and not row.flags & REPLACED:
                cover.ended[at] = row
        elif job is None or cover is None or (row.name, row.node_id) in seen:
            changes.stop(row, why.UNNEEDED)
        else:
            seen.add((row.name, row.node_id))
            _tend(changes, job, row, fleet, located, now)
            if at is not None:
                cover.covered[at] = True
                cover.emptied[at] = bool(changes.stops) and changes.stops[-1].row is row
    if job and job.type.finishes:
        kinds = UpdateKinds(job)
        for cover in coverage.values():
            _count_finished(changes, job, cover, wanted, kinds)
    return changes, coverage


def _settled_coverage(
    changes: Changes, group: str, allocs: JobAllocs, slots: SettledSlots, fleet: Fleet, wanted: Mask
) -> Coverage:
    """Count the settled slots of one name, once those are read that their nodes unsettle."""
    kept, outdated, finished, free = (
        slots.mask(role, len(fleet)) for role in (KEPT, OUTDATED, FINISHED, FREE)
    )
    unsettled = np.where(wanted, free, outdated | (kept & fleet.ready))
    allocs.unsettle(slots, np.flatnonzero(unsettled[: len(slots.seqs)]).tolist())
    ignored = (kept & ~unsettled) | (finished & wanted)
    if count := int(np.count_nonzero(ignored)):
        changes.counts[group]["ignore"] += count
    return Coverage(ignored | (outdated & wanted), np.zeros(len(fleet), bool))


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
    changes: Changes, job: Job, cover: Coverage, wanted: Mask, kinds: UpdateKinds
) -> None:
    """Cover the nodes on which a sysbatch job has run, or is to run again."""
    for at, row in cover.ended.items():
        if wanted[at] and not cover.covered[at] and (role := ended_role(row, job, kinds)) != FREE:
            cover.covered[at] = True
            if role is FINISHED:
                changes.ignore(row)
            else:
                changes.outdated.append(row)
