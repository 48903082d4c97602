"""What an allocation that has found no node waits for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any

import attrs
import numpy as np

from ...state.columns.fleet import Fleet, Mask
from ...structs.alloc import Phase
from ...structs.job import DeviceRequest, Job
from ...structs.limits import WHOLE_DEVICE
from ...structs.volume import sticky_sources
from ...structs.waits import (
    ALLOCATIONS_CHANGED,
    CLOSED_BY_NEIGHBOURS,
    CLOSED_BY_VOLUMES,
    NODE_CHANGED,
    TOPOLOGY_CHANGED,
    Wait,
    job_changed,
    volume_changed,
)
from ..interface import passing
from ..plan.builder import PRIORITY_GAP, PlanBuilder
from ..resources.ask import shape_of
from ..state import State
from . import volumes
from .barriers import Barrier
from .distinct import property_codes
from .query import GroupQuery
from .result import FilterResult
from .stack import Stack
from .wait_rules import NOWHERE, barrier_rule, node_rules, pack_rules, room_rules

_MOST_NAMED = 32
"""A wait that more nodes could end does not list them."""
_MOST_INDEXES = 128
"""If more wait, each with volumes of its own, they wait for any change."""


def wait_of(
    filtered: FilterResult, numbers: Iterable[int] = (), *, frees_room: bool = False
) -> Wait:
    """Say what the allocation waits for, now that it has found no node.

    `numbers` has all the indexes that wait, if they are known. `frees_room` says that it would take
    over the room of one that it stops.
    """
    stack, ask = filtered.stack, filtered.stack.ask
    rules, keys = [*node_rules(ask)], [*_keys(stack, frees_room)]
    if not (nodes := filtered.large_enough()).any():
        packed = pack_rules([*rules, *room_rules(ask)])
        return Wait(**_amounts(stack), rules=packed, keys=keys, only_on=(), needs_node=True)
    if stack.reads_allocations:
        return Wait(keys=[ALLOCATIONS_CHANGED])
    if barriers := _barriers(stack):
        keys += {key: None for each in barriers for key in each.events()}
    queries = [GroupQuery(stack.builder, ask, each) for each in _indexes(filtered, numbers)]
    plugins = {name for each in queries for name in volumes.plugins_of(each)}
    if stack.builder.look_again or not (queries and _all_work(stack.builder.snapshot, plugins)):
        return Wait()  # a change on any node may decide
    if frees_room:
        return Wait(rules=pack_rules(rules), keys=keys)
    if all(map(volumes.awaits_csi_volume, queries)):
        return Wait(rules=NOWHERE, keys=keys, shape=_volumes_shape(stack))
    if not ask.differs_by_index:
        rules[:0] = [("declares", each) for each in volumes.unregistered(queries[0])]
    is_shared = not (stack.is_tied or stack.own or ask.job.type.on_every_node)
    may_narrow = not (is_shared or stack.own or _limit_volumes(stack.builder.fleet, plugins))
    return Wait(
        **_amounts(stack),
        members=int(bool(ask.job.gang)),  # it may use releasing room, even for a lone repair
        outranks=max(ask.job.priority - PRIORITY_GAP, 0) if stack.may_preempt else 0,
        rules=pack_rules([*map(barrier_rule, barriers), *rules, *room_rules(ask)]),
        shape=_shape(stack, barriers) if is_shared else _volumes_shape(stack),
        only_on=_only_on(stack, nodes, queries) if may_narrow else None,
        keys=keys,
    )


def wait_of_unit(
    filtered: FilterResult, members: int, *, frees_room: bool, could_ever_fit: bool
) -> Wait:
    """Say what a group of a gang or a topology waits for. `members` of it must fit together.

    Its reason is on record, and so it also waits for all that could change that.
    """
    stack, wait = filtered.stack, wait_of(filtered, frees_room=frees_room)
    if wait.rules == NOWHERE and not could_ever_fit:
        return Wait()
    keys = {*wait.keys, job_changed(stack.ask.job.key), NODE_CHANGED, TOPOLOGY_CHANGED}
    return attrs.evolve(
        wait,
        members=members if could_ever_fit and not frees_room else 1,
        shape="",
        only_on=None if could_ever_fit else (),
        keys=tuple(sorted(keys)),
        needs_node=False,
    )


def is_updating(builder: PlanBuilder) -> bool:
    """Say whether any of a job's allocations that hold room is of an earlier version."""
    job = builder.context.job
    return job is not None and any(
        v.job_modify_index != job.job_modify_index for v in _versions(builder)
    )


def _versions(builder: PlanBuilder) -> Iterator[Job]:
    return (each.job for each in builder.allocs.census if each.phase != Phase.GONE)


def _indexes(filtered: FilterResult, numbers: Iterable[int]) -> list[int]:
    """Those that stand for all that could be placed next, or none if that is not known."""
    if not filtered.stack.ask.differs_by_index:
        return [filtered.number]
    few = [*islice(numbers, _MOST_INDEXES + 1)]
    # An update chooses among all the indexes that it has yet to replace.
    return [] if len(few) > _MOST_INDEXES or is_updating(filtered.stack.builder) else few


def _amounts(stack: Stack) -> dict[str, Any]:
    ask = stack.ask
    return {
        "cpu": ask.cpu,
        "memory": ask.memory,
        "disk": ask.disk,
        "card_millicores": max([r.millicores or 0 for r in ask.devices if r.count], default=0),
        "card_memory": max([r.memory or 0 for r in ask.devices if r.count], default=0),
        "gpus": sum([each.count * _least_millicores(each) for each in ask.gpus]),
    }


def _least_millicores(request: DeviceRequest) -> int:
    return request.millicores or (1 if request.memory or request.tiles else WHOLE_DEVICE)


def _keys(stack: Stack, frees_room: bool) -> Iterator[str]:
    job = stack.ask.job
    yield from {volume_changed(each.source): None for each in stack.ask.group.volumes.values()}
    if frees_room or stack.is_tied or job.type.on_every_node:
        yield job_changed(job.key)
    if any(property_codes(stack.query)) or sticky_sources(job, stack.ask.group.name):
        yield NODE_CHANGED


def _barriers(stack: Stack) -> list[Barrier]:
    """The rules about other jobs, but for those that reach far and refuse no node at present.

    They name the job only if it has allocations to leave out, so that its equals share them.
    """
    judged = stack.neighbourhood.judged() if stack.neighbourhood else ()
    found = [each for each, verdict in judged if each.is_local or not verdict.fits.all()]
    if found and not stack.builder.counts(None, live=False).any():
        return [each._replace(job=None) for each in found]
    return found


def _all_work(state: State, plugins: Collection[str]) -> bool:
    known = state.csi_plugins() if plugins else {}
    return all(name in known and known[name].schedulable for name in plugins)


def _limit_volumes(fleet: Fleet, plugins: Collection[str]) -> bool:
    """Whether the end of any other claim may let a node attach one more."""
    offered = (each for name in plugins for each in volumes.plugin_column(fleet, name).values)
    return any(each and each.max_volumes for each in offered)


def _only_on(stack: Stack, nodes: Mask, queries: Sequence[GroupQuery]) -> list[str] | None:
    """The few nodes that only lack room. One that a check refuses needs an event in the keys."""
    nodes = nodes & np.logical_or.reduce([stack.open_to(e.number, evicting=True) for e in queries])
    rows, fleet = np.flatnonzero(nodes).tolist(), stack.builder.fleet
    return [fleet.nodes[row].id for row in rows] if len(rows) <= _MOST_NAMED else None


def _volumes_shape(stack: Stack) -> str:
    """If its volumes alone leave it no node, one for all jobs that want them and hold none."""
    builder, requests = stack.builder, [*stack.ask.group.volumes.values()]
    if not requests or stack.ask.differs_by_index or any(_versions(builder)):
        return ""
    verdicts = *volumes.csi_volumes(stack.query), *volumes.host_volumes(stack.query)
    if passing(builder.fleet.everywhere, verdicts).any():
        return ""
    digest = blake2b(repr((stack.ask.job.namespace, requests)).encode(), digest_size=12)
    return CLOSED_BY_VOLUMES + digest.hexdigest()


def _shape(stack: Stack, barriers: Sequence[Barrier]) -> str:
    """The group's shape, and for one that may preempt, what decides on its victims."""
    job, shape = stack.ask.job, shape_of(stack.ask.job, stack.ask.group)
    if latest := stack.closing.latest:  # one with a shorter time limit may fit where it does not
        shape += f" past {latest}"
    if barriers:
        digest = blake2b(repr((shape, barriers)).encode(), digest_size=12)
        shape = CLOSED_BY_NEIGHBOURS + digest.hexdigest()
    if not stack.may_preempt:
        return shape
    # A job cannot preempt itself, so it has a shape of its own if any of its allocations, from a
    # version of lower priority, could be another's victims.
    own_victims = any(each.priority < job.priority for each in _versions(stack.builder))
    return f"{shape} {job.priority} {bool(job.gang)} {job.key if own_victims else ''}"
