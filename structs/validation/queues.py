"""Everything for which a queue, a topology or a job's use of them is refused on its own."""

import math
from datetime import timedelta

from .. import limits
from ..job import Job, TaskGroup, TopologyRule
from ..queues import RESOURCES, UNLIMITED, Allotment, Queue
from ..settings import ALL_POOLS, SchedulerConfig
from ..topology import Topology
from .faults import Faults, brief
from .policies import at_least
from .settings import check_short_name

_SECOND = timedelta(seconds=1)
_MOST = 2**53


def check_queue(at: Faults, queue: Queue) -> None:
    check_short_name(at, "name", queue.name)
    at.refuse(len(queue.description) > 256, "description", "must be at most 256 characters")
    at.refuse(queue.parent and queue.node_pool, "node_pool", "is only for a queue with no parent")
    at.refuse(queue.node_pool == ALL_POOLS, "node_pool", f'must be one pool, not "{ALL_POOLS}"')
    at.between("priority", queue.priority, 0)
    for name, terms in zip(RESOURCES, queue.allotments, strict=True):
        _check_allotment(at.at(name), terms)
    for field in ("reclaim_min_runtime", "preempt_min_runtime", "reserve_after"):
        if (span := getattr(queue, field)) is not None:
            at_least(at, field, span)


def _check_allotment(at: Faults, terms: Allotment) -> None:
    for field, amount in (("quota", terms.quota), ("limit", terms.limit)):
        if not UNLIMITED <= amount <= _MOST:
            at.add(field, f'must be from 0 to {_MOST:,}, or "unlimited", got {amount}')
    at.between("weight", terms.weight, 0)
    if 0 <= terms.limit < terms.quota:
        at.add("quota", f"must be at most the limit ({terms.limit:,}), got {terms.quota:,}")


def check_topology(at: Faults, topology: Topology) -> None:
    check_short_name(at, "name", topology.name)
    if not 0 < len(topology.levels) <= limits.LEVELS:
        at.add("levels", f"must be from 1 to {limits.LEVELS}, got {len(topology.levels):,}")
        return
    at.distinct("levels", (each.name for each in topology.levels), "level")
    at.distinct("levels", (each.meta for each in topology.levels if each.meta), "meta key")
    for here, level in at.each("levels", topology.levels):
        check_short_name(here, "name", level.name)
        here.name("meta", level.meta)


def check_sharing(at: Faults, config: SchedulerConfig) -> None:
    for field, value, least in (
        ("reclaim_margin", config.reclaim_margin, 1),
        ("usage.k", config.usage.k if config.usage else 0, 0),
    ):
        if not (math.isfinite(value) and value >= least):
            at.add(field, f"must be a number, {least} or more, got {value}")
    at.between("max_moves", config.max_moves, 0)
    at.between("search_budget", config.search_budget, 1)
    if config.usage:
        at_least(at, "usage.window", config.usage.window, _SECOND)
        if config.usage.half_life is not None:
            at_least(at, "usage.half_life", config.usage.half_life, _SECOND)


def check_job(at: Faults, job: Job) -> None:
    """It is apart from the checks of groups, whose results jobs share."""
    used = [f for f in ("preemptible", "max_runtime", "gang", "topology") if _has(job, f)]
    groups = [g for g in job.groups if g.min_count is not None or g.topology]
    if job.type.on_every_node:
        refusal = f"is only for service and batch jobs, and this is a {job.type} job"
        for field in ["queue"] * bool(job.queue) + used:
            at.add(field, refusal)
        for here, group in at.each("groups", job.groups if groups else ()):
            for field in ("min_count", "topology"):
                here.refuse(_has(group, field), field, refusal)
    elif used or groups:
        _check_own_fields(at, job)
        for here, group in at.each("groups", job.groups):
            _check_group(here, job, group)


def _has(part: Job | TaskGroup, field: str) -> bool:
    return getattr(part, field) is not None


def _check_own_fields(at: Faults, job: Job) -> None:
    if job.max_runtime is not None:
        at_least(at, "max_runtime", job.max_runtime, _SECOND)
    if job.topology:
        at.refuse(not job.gang, "topology", "needs a gang block; or put it inside a group")
        _check_rule(at.at("topology"), job.topology)
    if job.gang:
        at_least(at, "gang.grace", job.gang.grace)
        if job.groups and not any(group.minimum for group in job.groups):
            at.add("gang", "needs at least one member; every group's minimum is 0")


def _check_group(at: Faults, job: Job, group: TaskGroup) -> None:
    if group.topology:
        _check_rule(at.at("topology"), group.topology)
    if job.gang and (update := group.update or job.update) and update.canary:
        at.add("update.canary", "cannot be used in a gang, which is replaced whole")
    if group.min_count is None:
        return
    if not job.gang:
        at.add("min_count", "needs a gang block in the job")
    elif not 0 <= group.min_count <= max(group.count, 0):
        at.add("min_count", f"must be from 0 to count ({group.count:,}), got {group.min_count}")


def _check_rule(at: Faults, rule: TopologyRule) -> None:
    at.name("name", rule.name)
    if not (rule.required or rule.preferred):
        at.add("", f'must name a required or a preferred level of "{brief(rule.name)}"')
