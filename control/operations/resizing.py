"""Changing an allocation's cpu and memory in place."""

from collections.abc import Mapping

import attrs

from ...scheduler.queues.usage import QueueUsage
from ...state.tables.allocs import save_allocs
from ...state.tables.holdings import net_charges
from ...state.tables.queued import note_outside_event
from ...state.tables.rows import AllocRow
from ...state.tables.waiting import note_capacity_events
from ...state.transaction import Transaction
from ...structs import AllocatedResources, Allocation, Conflict, NodePool, Resources
from ...structs.faults import Faults, suggest
from ...structs.frozen import amended
from ...structs.resources import overages
from ...structs.validation.job import check_resources
from ...structs.validation.typecheck import check_bounds

_FIXED = ("cores", "networks", "devices", "named", "extra")


def resize(tx: Transaction, alloc: Allocation, sizes: Mapping[str, Resources]) -> None:
    """Store a live allocation with other amounts, if its node and its queue have room for them."""
    _check(alloc, sizes)
    if (resources := _with_sizes(tx, alloc, sizes)) == alloc.resources:
        return
    after = amended(alloc, resources=resources, resized=True)
    row = tx.rows_by_id([alloc.id])[alloc.id]
    if why := _shortage(tx, alloc, after) or _passed_bound(tx, row, after):
        raise Conflict(
            f'allocation "{alloc.id}" cannot be resized: {why}',
            "allocation",
            alloc.id,
            alloc.namespace,
        )
    save_allocs(tx, [after], {row.id: row})
    tx.tallies[alloc.job.key].planned = True
    if not after.charge.covers(alloc.charge):
        note_capacity_events(tx, [alloc.node_id])
        note_outside_event(tx)


def _check(alloc: Allocation, sizes: Mapping[str, Resources]) -> None:
    faults, group = Faults(), alloc.task_group
    asked = {task.name: task.resources for task in group.tasks} if group else {}
    for name, size in sizes.items():
        if name not in asked:
            faults.add(name, f"the allocation has no such task{suggest(name, asked)}")
            continue
        check_bounds(at := faults.at(name), size)
        check_resources(at, size)
        for field in _FIXED:
            given, own = getattr(size, field), getattr(asked[name], field)
            at.refuse(given and given != own, field, "cannot change in place")
        pinned = f"cannot be given, as the task has whole cores; give cores={asked[name].cores}"
        at.refuse(asked[name].cores and not size.cores, "cpu", pinned)
    faults.raise_any(f'the new size of allocation "{alloc.id}"')


def _with_sizes(
    tx: Transaction, alloc: Allocation, sizes: Mapping[str, Resources]
) -> AllocatedResources:
    config = tx.scheduler_config().for_pool(tx.find_setting(NodePool, alloc.job.node_pool))
    tasks = {**alloc.resources.tasks}
    for name, size in sizes.items():
        cpu = tasks[name].cpu if size.cores else size.cpu
        most = size.memory_max if config.memory_oversubscription else 0
        tasks[name] = attrs.evolve(tasks[name], cpu=cpu, memory=size.memory, memory_max=most)
    return attrs.evolve(alloc.resources, tasks=tasks)


def _shortage(tx: Transaction, before: Allocation, after: Allocation) -> str:
    """Room that is being released is not free yet. An amount that does not grow always fits."""
    if (node := tx.fleet.get(before.node_id)) is None or node.status == "down":
        return f'its node "{before.node_name}" is {"down" if node else "gone"}'
    old, new = before.resources.footprint, after.resources.footprint
    held = tx.usage_of([node.id])[node.id].held.minus(old).plus(new)
    for over in overages(node, held):
        if (more := new.amount(over.of) - old.amount(over.of)) > 0:
            return f'to grow on node "{node.name}", {over.shortage(more)}'
    return ""


def _passed_bound(tx: Transaction, before: AllocRow, after: Allocation) -> str:
    if not before.job.queue:
        return ""
    queues = QueueUsage(tx, before.job.node_pool)
    return str(queues.refusal(net_charges([after], [before])) or "")
