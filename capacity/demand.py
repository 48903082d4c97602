"""Demand: what blocked jobs and requests want of nodes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..scheduler.distinct import OFF, limit_of
from ..scheduler.draft import Draft
from ..scheduler.targets import target_column
from ..state.capacity import Blocked, ClaimKey
from ..state.fleet import Ints
from ..structs import (
    CapacityRequest,
    Constraint,
    EphemeralDisk,
    Job,
    Reason,
    Reservation,
    Resources,
    Task,
    TaskGroup,
    Topology,
    TopologyRule,
    UnmetReason,
)
from ..structs.array_nodes import PLACEMENT_GROUP
from ..structs.settings import ALL_POOLS
from .site import Site, Slot

_BEFORE_ANY_JOB = 2**31
_NO_RESOURCES = Resources(cpu=0, memory=0)


class Refusal(NamedTuple):
    reason: UnmetReason
    detail: str


class Apart(NamedTuple):
    """A distinct rule: at most `limit` on each node or, with `codes`, for each value."""

    rule: Constraint
    limit: int
    codes: Ints | None
    used: Counter[Hashable]


class Together(NamedTuple):
    """A rule that keeps slots in one domain."""

    keys: tuple[str, ...]
    """The keys in a node's `meta` that make the domain's path."""
    rows: Sequence[int] = ()
    """Where allocations that it covers already run."""


@attrs.define(eq=False)
class Want:
    """One group of a job, or one request."""

    key: ClaimKey
    slots: Sequence[Slot]
    """Its alternatives, in order of preference."""
    count: int
    minimum: int = 0
    """So many are granted together with the minimum of the demand's other wants, or none is."""
    apart: Sequence[Apart] = ()
    together: Together | None = None
    exclusive: bool = False
    scatter: bool = False
    allow_existing: bool = True
    got: int = 0
    refusal: Refusal | None = None
    """Why it last fell short."""


@attrs.define(eq=False)
class Demand:
    """Wants that are served as one."""

    wants: Sequence[Want]
    priority: int
    job: Job | None = None
    together: Together | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it only packs, with no other option."""
        want = self.wants[0]
        if self.together or self.wants[1:] or want.slots[1:] or not want.allow_existing:
            return False
        return not (want.minimum or want.apart or want.together or want.exclusive or want.scatter)


def request_key(request_id: str) -> ClaimKey:
    return "", request_id, ""


def of_request(site: Site, request: CapacityRequest) -> Demand:
    count = request.slot_count or request.node_count or 0
    task = Task(name="slot", resources=request.slot or _NO_RESOURCES)
    group = TaskGroup(name="slot", tasks=[task], disk=EphemeralDisk(size=0))
    jobs = (
        Job(id=request.id, node_pool=ALL_POOLS, groups=[group], constraints=rules)
        for alternative in request.alternatives or [()]
        for rules in [(*request.constraints, *alternative)]
    )
    want = Want(
        request_key(request.id),
        [*map(site.driverless_slot, jobs)],
        count,
        minimum=count if request.all_or_nothing or request.colocated else 0,
        together=Together((PLACEMENT_GROUP,)) if request.colocated else None,
        exclusive=request.exclusive,
        scatter=request.node_count is not None,
        allow_existing=request.allow_existing,
    )
    return Demand([want], _BEFORE_ANY_JOB)


def creates_demand(blocked: Blocked) -> bool:
    job, unplaced, waiting = blocked
    if job.stop or job.type.on_every_node or (waiting and waiting.is_bound):
        return False
    return any(unplaced.values())


def of_job(site: Site, blocked: Blocked) -> list[Demand]:
    job, unplaced, waiting = blocked
    rules, closed = _Rules(site, job), _reserved_for_others(site, blocked)
    wants = []
    for group in job.groups:
        # The job may have shrunk since it was last evaluated.
        if count := min(unplaced.get(group.name, 0), group.count):
            slot = site.slot(job, group, closed)
            want = Want((job.namespace, job.id, group.name), [slot], count)
            if waiting and job.gang:
                want.minimum = min(waiting.needed.get(group.name, 0), count)
            if slot.ask.distinct:
                want.apart = rules.apart(group)
            if group.topology:
                want.together = rules.together(group.topology, group.name)
            wants.append(want)
    together = job.topology and rules.together(job.topology, None)
    if wants and (together or any(each.minimum for each in wants)):
        wants.sort(key=lambda each: each.slots[0].charge.size, reverse=True)
        return [Demand(wants, job.priority, job, together)]
    return [Demand([want], job.priority, job) for want in wants]


def _reserved_for_others(site: Site, blocked: Blocked) -> Sequence[str]:
    if not (blocked.waiting and blocked.waiting.reason is Reason.RESERVED):
        return ()
    held = site.view.find_setting(Reservation, blocked.job.node_pool)
    return held.node_ids if held and held.job_key != blocked.job.key else ()


class _Rules:
    """A job's rules that depend on where its allocations are. Few jobs have any."""

    def __init__(self, site: Site, job: Job) -> None:
        self._site, self._job = site, job
        self._draft: Draft | None = None
        self._of_job: list[Apart] | None = None

    def _live(self, group: str | None) -> Ints:
        self._draft = self._draft or self._site.draft(self._job, placed=True)
        return self._draft.counts(group, live=True)

    def apart(self, group: TaskGroup) -> list[Apart]:
        if self._of_job is None:
            self._of_job = [*self._apart(self._job.constraints, None)]
        return [*self._of_job, *self._apart(group.constraints, group.name)]

    def _apart(self, rules: Sequence[Constraint], group: str | None) -> Iterator[Apart]:
        for rule in rules:
            if rule.operator == "distinct_hosts" and rule.value not in OFF:
                limit, codes = 1, None
            elif rule.operator == "distinct_property":
                limit, codes = limit_of(rule), target_column(self._site.fleet, rule.attribute).codes
            else:
                continue
            live, used = self._live(group), Counter[Hashable]()
            for row in np.flatnonzero(live).tolist():
                used[row if codes is None else codes.item(row)] += live.item(row)
            yield Apart(rule, limit, codes, used)

    def together(self, rule: TopologyRule, group: str | None) -> Together | None:
        topology = self._site.view.find_setting(Topology, rule.name)
        if not (topology and (depth := topology.depth(rule.required))):
            return None
        keys = tuple(level.meta for level in topology.levels[:depth])
        return Together(keys, np.flatnonzero(self._live(group)).tolist())
