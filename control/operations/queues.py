"""The operations that set up queues, topologies and the scheduler's configuration."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from ...scheduler.queues.usage import QueueUsage, capacity_of, cards_of
from ...state.snapshot import Snapshot
from ...state.tables import settings
from ...state.tables.holdings import drop_holding, holdings, recount_models
from ...state.transaction import Transaction
from ...structs import Queue, limits
from ...structs.errors import Conflict, Fault, brief, warn
from ...structs.faults import Faults, suggest
from ...structs.job import Job
from ...structs.limits import WHOLE_DEVICE
from ...structs.queues import RESOURCES, UNLIMITED, QueueTree, lineage
from ...structs.settings import ALL_POOLS, NodePool, SchedulerConfig, is_for_gpus
from ...structs.syntax.gpu_models import model_of
from ...structs.topology import Topology
from ...structs.validation.queues import check_queue, check_topology
from ...structs.validation.settings import validate_config
from ...structs.validation.typecheck import require_type
from ..registration.admission import check_leaf, check_rule, rules_of
from ..watchers import usage_history
from .core import CoreOperations


class QueueOperations(CoreOperations):
    """Setting up how the cluster is shared."""

    def apply_queues(
        self, queues: Iterable[Queue] = (), *, topologies: Iterable[Topology] = ()
    ) -> list[str]:
        """Add or replace all of these, or none. Returns warnings, of quotas that cannot hold."""
        require_type(queues := list(queues), Sequence[Queue], "the list of queues")
        require_type(topologies := list(topologies), Sequence[Topology], "the list of topologies")
        with self._writing("register") as (tx, _):
            _check_change(tx, queues, topologies)
            before = tx.queue_tree()
            for value in (*queues, *topologies):
                _save_if_changed(tx, value)
            _follow_models(tx, before)
            return [*_warnings(tx, {each.name for each in queues}), *_model_warnings(tx, queues)]

    def delete_queue(self, name: str) -> None:
        """Delete a queue that has no children and no live job, and is not the default."""
        with self._writing("deregister") as (tx, _):
            queue, label = tx.queue(name), f'the queue "{name}"'
            if children := ", ".join(each.name for each in tx.queue_tree().children.get(name, ())):
                raise Conflict(f"{label} has children ({brief(children)})", "queue", name)
            if users := _users(tx, [name]).get(name):
                raise Conflict(f"{label} has {users}", "queue", name)
            if name == tx.scheduler_config().default_queue:
                raise Conflict(f"{label} is the scheduler's default_queue", "queue", name)
            before = tx.queue_tree()
            settings.delete_setting(tx, queue)
            drop_holding(tx, name)
            _follow_models(tx, before)

    def delete_topology(self, name: str) -> None:
        """Delete a topology that no live job uses."""
        with self._writing("deregister") as (tx, _):
            topology = tx.topology(name)
            jobs = tx.live_jobs_naming([name])
            users = (j.id for j in jobs if any(r.name == name for _, r in rules_of(j)))
            if names := brief(", ".join(users)):
                raise Conflict(
                    f'the topology "{name}" is in use by jobs ({names})', "topology", name
                )
            settings.delete_setting(tx, topology)

    def set_scheduler_config(
        self, config: SchedulerConfig, *, check_index: int | None = None
    ) -> SchedulerConfig:
        """Replace the configuration. With `check_index`, only if that is its `modify_index`."""
        validate_config(config)
        with self._writing("configure") as (tx, _):
            if check_index not in (None, index := (before := tx.scheduler_config()).modify_index):
                raise Conflict(
                    f"the configuration is at index {index}, not {check_index}",
                    "scheduler_config",
                    index=index,
                )
            _check_default(tx, config)
            stored = settings.save_setting(tx, config)
            usage_history.follow_config(tx, before)
            return stored


def _check_change(view: Snapshot, queues: Sequence[Queue], topologies: Sequence[Topology]) -> None:
    faults, before = Faults(), view.queue_tree()
    after = {**before.queues, **{each.name: each for each in queues}}
    faults.distinct("", (each.name for each in queues), "queue")
    faults.distinct("", (each.name for each in topologies), "topology")
    if len(after) > limits.QUEUES:
        faults.add("", f"there would be {len(after):,} queues; the most is {limits.QUEUES:,}")
        faults.raise_any("the change")
    for queue in queues:
        check_queue(here := faults.at(f'queue "{brief(queue.name)}"'), queue)
        _check_place(here, view, queue, after)
    _check_leaves(faults, view, before, QueueTree(after))
    jobs = view.live_jobs_naming(
        [each.name for each in topologies if each.name in view.named(Topology)]
    )
    for topology in topologies:
        check_topology(here := faults.at(f'topology "{brief(topology.name)}"'), topology)
        _check_users(here, topology, jobs)
    faults.raise_any("the change")


def _users(view: Snapshot, names: Sequence[str]) -> Mapping[str, str]:
    """Say what is live in each of these leaf queues."""
    ids: defaultdict[str, list[str]] = defaultdict(list)
    for job in view.live_jobs_naming(names):
        ids[job.queue].append(job.id)
    held = {name: "live allocations" for name, own in holdings(view).items() if any(own.held)}
    return held | {name: f"live jobs ({brief(', '.join(own))})" for name, own in ids.items()}


def _save_if_changed(tx: Transaction, value: Queue | Topology) -> None:
    stored = tx.find_setting(type(value), value.name)  # pyright: ignore[reportArgumentType]
    blank = {"create_index": 0, "modify_index": 0}
    if stored is None or attrs.evolve(stored, **blank) != attrs.evolve(value, **blank):
        settings.save_setting(tx, value)  # pyright: ignore[reportArgumentType]


def _follow_models(tx: Transaction, before: QueueTree) -> None:
    """What is held of a GPU model is counted only while some queue governs that."""
    if (models := tx.queue_tree().models) != before.models:
        recount_models(tx, tx.live_rows(None), models)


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


def _check_leaves(faults: Faults, view: Snapshot, before: QueueTree, after: QueueTree) -> None:
    def is_changed(name: str) -> bool:
        moves = after.pools.get(name, before.pools[name]) != before.pools[name]
        return before.is_leaf(name) and (moves or bool(after.children.get(name)))

    changed, default = [*filter(is_changed, before.queues)], view.scheduler_config().default_queue
    users = _users(view, changed)
    for name in changed:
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


def _model_warnings(view: Snapshot, applied: Sequence[Queue]) -> Iterator[str]:
    tree, groups = view.queue_tree(), view.fleet.cards.groups.values
    known = sorted({each.name for each in groups if is_for_gpus(each.key)})
    for pool, model in sorted({(tree.pools[q.name], m) for q in applied for m in q.gpu_models}):
        if model not in {model_of(each, tree.models[pool]) for each in known}:
            listed = brief(", ".join(f'"{each}"' for each in known)) or "none"
            yield f'no GPU counts as the model "{brief(model)}"; the nodes have {listed}'
            continue
        queues, has = QueueUsage(view, pool), cards_of(view, pool, model)
        asked = sum(queues.of_model(each.name, model).guaranteed for each in queues.tops)
        if has < (asked := asked / WHOLE_DEVICE) < math.inf:
            yield (
                f'the {model} quotas in node pool "{pool}" add up to {asked:,.0f}, '
                f"but it has {has:,}, so they cannot all hold"
            )
    for queue in applied:
        asked = sum(max(each.quota, 0) for each in queue.gpu_models.values())
        if queue.gpu and 0 <= queue.gpu.quota < asked:
            yield (
                f'the quotas of queue "{queue.name}" for single models add up to {asked:,}, but '
                f"its gpu quota, which counts those cards too, is {queue.gpu.quota:,}"
            )


def _check_default(view: Snapshot, config: SchedulerConfig) -> None:
    """Refuse a default queue that takes no jobs, and warn of the live jobs that stay outside it."""
    if not (name := config.default_queue):
        return
    check_leaf(faults := Faults(), "default_queue", tree := view.queue_tree(), name)
    faults.raise_any("the configuration")
    if name == view.scheduler_config().default_queue:
        return
    jobs = (job for job in view.live_jobs() if job.node_pool in (tree.pools[name], ALL_POOLS))
    if outside := [j.id for j in jobs if not (j.queue or j.type.on_every_node or j.is_parent)]:
        text = f"these jobs stay outside it until they next change: {brief(', '.join(outside))}"
        warn("the configuration", [Fault("default_queue", text)])
