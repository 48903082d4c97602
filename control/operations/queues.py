"""The rules for applying and deleting queues and topologies, and for the jobs that name them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from ...scheduler.queues.usage import capacity_of
from ...state.snapshot import Snapshot
from ...state.tables import settings
from ...state.tables.holdings import drop_holding, holdings
from ...state.transaction import Transaction
from ...structs import (
    UNLIMITED,
    Conflict,
    Job,
    JobStatus,
    NodePool,
    Queue,
    SchedulerConfig,
    Topology,
    limits,
)
from ...structs.errors import Fault
from ...structs.queue_tree import QueueTree, lineage
from ...structs.queues import RESOURCES
from ...structs.settings import ALL_POOLS
from ...structs.validation.faults import Faults, brief, suggest
from ...structs.validation.queues import check_queue, check_topology
from ...structs.warning import warn
from ..registration.queue_rules import check_leaf, check_rule, rules_of


def _live_jobs(view: Snapshot) -> list[Job]:
    return [job for job in view.jobs(namespace="*") if job.status is not JobStatus.DEAD]


def _users(view: Snapshot, jobs: Sequence[Job]) -> Mapping[str, str]:
    """By leaf queue, words for what is live in it."""
    ids: defaultdict[str, list[str]] = defaultdict(list)
    for job in jobs:
        ids[job.queue].append(job.id)
    held = {name: "live allocations" for name, own in holdings(view).items() if any(own.held)}
    return held | {name: f"live jobs ({brief(', '.join(own))})" for name, own in ids.items()}


def apply(tx: Transaction, queues: Sequence[Queue], topologies: Sequence[Topology]) -> list[str]:
    """All or none. Returns warnings."""
    faults, before = Faults(), tx.queue_tree()
    after = {**before.queues, **{each.name: each for each in queues}}
    faults.distinct("", (each.name for each in queues), "queue")
    faults.distinct("", (each.name for each in topologies), "topology")
    if len(after) > limits.QUEUES:
        faults.add("", f"there would be {len(after):,} queues; the most is {limits.QUEUES:,}")
        faults.raise_any("the change")
    jobs = _live_jobs(tx)
    for queue in queues:
        check_queue(here := faults.at(f'queue "{brief(queue.name)}"'), queue)
        _check_place(here, tx, queue, after)
    _check_leaves(faults, tx, before, QueueTree(after), _users(tx, jobs))
    for topology in topologies:
        check_topology(here := faults.at(f'topology "{brief(topology.name)}"'), topology)
        _check_users(here, topology, jobs)
    faults.raise_any("the change")
    for value in (*queues, *topologies):
        _save_if_changed(tx, value)
    return list(_warnings(tx, {each.name for each in queues}))


def _save_if_changed(tx: Transaction, value: Queue | Topology) -> None:
    stored = tx.find_setting(type(value), value.name)  # pyright: ignore[reportArgumentType]
    blank = {"create_index": 0, "modify_index": 0}
    if stored is None or attrs.evolve(stored, **blank) != attrs.evolve(value, **blank):
        settings.save_setting(tx, value)  # pyright: ignore[reportArgumentType]


def _check_place(at: Faults, view: Snapshot, queue: Queue, queues: Mapping[str, Queue]) -> None:
    if queue.parent and queue.parent not in queues:
        hint = suggest(queue.parent, queues)
        at.add("parent", f'there is no queue "{brief(queue.parent)}"{hint}')
    elif (line := lineage(queues, queue))[-1].parent == queue.name:
        at.add("parent", f"makes a cycle: {brief(' > '.join(q.name for q in (*line, queue)))}")
    elif len(line) > limits.NESTING:
        at.add("parent", f"makes the tree deeper than {limits.NESTING}")
    if queue.node_pool and view.find_setting(NodePool, queue.node_pool) is None:
        hint = suggest(queue.node_pool, view.named(NodePool))
        at.add("node_pool", f'there is no node pool "{brief(queue.node_pool)}"{hint}')


def _check_leaves(
    faults: Faults, view: Snapshot, before: QueueTree, after: QueueTree, users: Mapping[str, str]
) -> None:
    default = view.scheduler_config().default_queue
    for name in filter(before.is_leaf, before.queues):
        at = faults.at(f'queue "{name}"')
        if (children := after.children.get(name)) and (name in users or name == default):
            why = f"it has {users[name]}" if name in users else "it is the default_queue"
            at.add("", f'cannot have the child "{brief(children[0].name)}", as {why}')
        if name in users and after.pools.get(name, before.pools[name]) != before.pools[name]:
            at.add("", f"cannot move to another node pool, as it has {users[name]}")


def _check_users(at: Faults, topology: Topology, jobs: Sequence[Job]) -> None:
    for job in jobs:
        for path, rule in rules_of(job):
            if rule.name == topology.name:
                check_rule(found := Faults(), rule, topology)
                for fault in found.found:
                    at.add("", f'job "{job.id}" would break: {path}.{fault}')


def _warnings(view: Snapshot, applied: set[str]) -> Iterator[str]:
    tree = view.queue_tree()
    families = {(tree.queues[name].parent, tree.pools[name]) for name in applied}
    families |= {(name, tree.pools[name]) for name in applied if not tree.is_leaf(name)}
    for parent, pool in sorted(families):
        if parent:
            children, whose = tree.children[parent], f'queue "{parent}"'
            amounts = [each.quota for each in tree.queues[parent].allotments]
        else:
            children, whose = tree.tops[pool], f'node pool "{pool}"'
            amounts = capacity_of(view, pool)
        for at, (resource, has) in enumerate(zip(RESOURCES, amounts, strict=True)):
            asked = sum(max(each.allotments[at].quota, 0) for each in children)
            if has != UNLIMITED and asked > has:
                yield (
                    f"the {resource} quotas in {whose} add up to {asked:,}, but its "
                    f"{'quota' if parent else 'capacity'} is {has:,}, so they cannot all hold"
                )


def delete_queue(tx: Transaction, queue: Queue) -> None:
    name, label = queue.name, f'the queue "{queue.name}"'
    if children := tx.queue_tree().children.get(name):
        raise Conflict(f"{label} has children ({brief(', '.join(q.name for q in children))})")
    if users := _users(tx, _live_jobs(tx)).get(name):
        raise Conflict(f"{label} has {users}")
    if name == tx.scheduler_config().default_queue:
        raise Conflict(f"{label} is the scheduler's default_queue")
    settings.delete_setting(tx, queue)
    drop_holding(tx, name)


def delete_topology(tx: Transaction, topology: Topology) -> None:
    name = topology.name
    if users := [j.id for j in _live_jobs(tx) if any(r.name == name for _, r in rules_of(j))]:
        raise Conflict(f'the topology "{name}" is in use by jobs ({brief(", ".join(users))})')
    settings.delete_setting(tx, topology)


def check_default(view: Snapshot, config: SchedulerConfig) -> None:
    """Refuse a default queue that takes no jobs, and warn of the live jobs that stay outside it."""
    if not (name := config.default_queue):
        return
    check_leaf(faults := Faults(), "default_queue", tree := view.queue_tree(), name)
    faults.raise_any("the configuration")
    if name == view.scheduler_config().default_queue:
        return
    jobs = (job for job in _live_jobs(view) if job.node_pool in (tree.pools[name], ALL_POOLS))
    if outside := [j.id for j in jobs if not (j.queue or j.type.on_every_node or j.is_parent)]:
        text = f"these jobs stay outside it until they next change: {brief(', '.join(outside))}"
        warn("the configuration", [Fault("default_queue", text)])
