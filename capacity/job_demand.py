"""From blocked jobs to demand."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

import numpy as np

from ..scheduler.placement.topology import Scope
from ..scheduler.placement.units import comes_in_units
from ..scheduler.queues.pending import is_served
from ..scheduler.queues.reservations import Access, access
from ..scheduler.reconcile.changes import Slot
from ..scheduler.resources.ask import distinct_rules
from ..state.snapshot import Snapshot
from ..state.tables.capacity import Blocked
from ..structs import Job, TaskGroup, Topology, TopologyRule
from ..structs.neighbours import has_job_rules
from ..structs.queues import Reservation
from ..structs.volume import SOLE_WRITER, has_own_volumes, sticky_sources
from ..structs.waiting import Reason
from .company import keep_company
from .demand import Demand, DemandPart, Together, Want
from .lacking import lack_of, recorded, replaced_by
from .rules import Apart, Mount, apart_for, volume_claims
from .site import Site


def creates_demand(view: Snapshot, job: Job) -> bool:
    """Say whether nodes may be started for a job that waits."""
    return not (job.stop or job.type.on_every_node) and (not job.queue or is_served(view, job))


def of_jobs(site: Site, jobs: Sequence[Blocked], *, reservations: bool = True) -> list[Demand]:
    """The jobs' demand, in their order. Without `reservations`, reserved nodes are open to all."""
    demands = []
    for blocked in jobs:
        closed = _reserved_for_others(site, blocked) if reservations and blocked.job.queue else ()
        if blocked.has_history or _has_rules(blocked.job):
            demands += _Reconciled(site, blocked, closed).demands()
        else:
            demands += _as_recorded(site, blocked, closed)
    # Those whose volumes are in nobody's way can be packed as plain ones.
    for want in (want for each in demands for want in each.wants):
        if want.mount and not want.mount.is_contested:
            want.mount = None
    if site.view.has_binding_rules():
        keep_company(site.fleet, [want for each in demands for want in each.wants])
    return demands


def _has_rules(job: Job) -> bool:
    """Whether its slots depend on each other, or on its allocations."""
    if job.topology or (job.gang and job.groups[1:]) or has_job_rules(job):
        return True
    return any(g.volumes or g.topology or distinct_rules(job, g) for g in job.groups)


def _as_recorded(site: Site, blocked: Blocked, closed: Sequence[str]) -> Iterator[Demand]:
    """The demand of a plain job, for which its evaluation's counts say all."""
    job, counts = blocked.job, recorded(blocked)
    for group in (each for each in job.groups if each.name in counts):
        name, slot = group.name, site.slot(job, group, closed)
        want = Want((job.namespace, job.id, name), [slot], counts[name], job, name)
        minimum = min(blocked.needed.get(name, 0), want.count)
        yield Demand([DemandPart([want], minimum)], job.priority, job)


def _reserved_for_others(site: Site, blocked: Blocked) -> Sequence[str]:
    """The IDs of the nodes from which another job's reservation keeps it."""
    job, waiting = blocked.job, blocked.waiting
    held = site.view.find_setting(Reservation, job.node_pool)
    if held is None or held.job_key == job.key:
        return ()
    # Whether its queue stays within its quota depends on the unit, so that is left to its reason.
    is_barred = access(held, job, True, site.now) is Access.NONE
    return held.node_ids if is_barred or (waiting and waiting.reason is Reason.RESERVED) else ()


class _Reconciled:
    """One job's demand, from what its reconciler would place and stop."""

    def __init__(self, site: Site, blocked: Blocked, closed: Sequence[str]) -> None:
        self._site, self._job, self._closed = site, blocked.job, closed
        self._lack = lack_of(site.context_of(blocked.job), blocked)
        self._builder = self._lack.builder
        self._aparts: dict[Hashable, Apart] = {}

    def demands(self) -> list[Demand]:
        job, lack = self._job, self._lack
        for row in lack.leaving:
            self._builder.release(row)
        names = [group.name for group in job.groups if lack.members.get(group.name)]
        parts = [part for name in names for part in self._parts(name)]
        together = self._together(job.topology, None)
        # A `Mount` reads the plan's claims later, and must not be barred by what it replaces.
        for row in (row for part in parts for want in part.wants for row in want.leaving):
            self._builder.release(row)
        if parts and (together or lack.needed):
            parts.sort(key=lambda part: part.wants[0].slots[0].charge.size, reverse=True)
            return [Demand(parts, job.priority, job, together, lack.leaving)]
        split = ([p] if p.together else [DemandPart([want]) for want in p.wants] for p in parts)
        alone = sorted(
            (part for own in split for part in own), key=lambda p: _choosiest(p.wants[0])
        )
        return [Demand([part], job.priority, job) for part in alone]

    def _parts(self, name: str) -> Iterator[DemandPart]:
        """Tell a group's members apart by their version, their volumes and what they replace."""
        by_version = defaultdict(lambda: defaultdict(list[Slot]))
        for member in self._lack.members[name]:
            by_version[(member.job or self._job).version][self._label(name, member)].append(member)
        for alike in by_version.values():
            wants = sorted((self._want(name, *each) for each in alike.items()), key=_choosiest)
            rule = _group(wants[0].members[0].job or self._job, name).topology
            together = self._together(rule, name) if comes_in_units(self._job) else None
            yield DemandPart(wants, self._lack.needed.get(name, 0), together)

    def _label(self, name: str, member: Slot) -> str:
        """What follows the group's name in a claim's key."""
        job, replaces = member.job or self._job, bool(replaced_by(member)) and not self._lack.needed
        label = f"\0v{job.version}" * bool(member.job) + "\0replacing" * replaces
        if _stands_alone(job, _group(job, name), replaces=replaces):
            return f"{label}\0{member.number}"
        return label

    def _want(self, name: str, label: str, members: Sequence[Slot]) -> Want:
        job, number, builder = members[0].job or self._job, members[0].number, self._builder
        group = _group(job, name)
        leaving = [] if self._lack.needed else [*filter(None, map(replaced_by, members))]
        with builder.setting_aside(leaving if group.volumes or job.exclusive_by else ()):
            slot = self._site.slot(job, group, self._closed, builder, number)
        want = Want((job.namespace, job.id, name + label), [slot], len(members), job, name)
        want.members, want.leaving, want.apart = members, leaving, self._apart(job, name)
        if group.volumes:
            want.mount = Mount(self._site.mounts, builder, volume_claims(job, group, number))
            self._site.mounts.expect(want.mount.claims, want.count)
        return want

    def _apart(self, job: Job, name: str) -> list[Apart]:
        """A group's distinct rules. Wants that have the same rule share its counts."""
        keys: list[Hashable] = []
        for rule, scope in distinct_rules(job, _group(job, name)):
            keys.append(key := (rule, scope))
            if key not in self._aparts:
                self._aparts[key] = apart_for(self._builder, rule, scope)
        if sticky_sources(job, name):
            keys.append(name)
            self._aparts.setdefault(name, Apart("a sticky volume of its own", 1, None, Counter()))
        return [self._aparts[key] for key in dict.fromkeys(keys)]

    def _together(self, rule: TopologyRule | None, group: str | None) -> Together | None:
        view = self._site.view
        topology = rule and view.find_setting(Topology, rule.name)
        if not (rule and topology and (depth := topology.depth(rule.required))):
            return None
        # What the next slot replaces is set aside before the domain is chosen.
        firsts = (
            own[0] for name, own in self._lack.members.items() if own and group in (name, None)
        )
        with self._builder.setting_aside(filter(None, map(replaced_by, islice(firsts, 1)))):
            live = self._builder.counts(group, live=True)
            home = Scope.of(view, rule).anchored(view.fleet.everywhere, live)
        keys = tuple(level.meta for level in topology.levels[:depth])
        return Together(keys, () if home is None else np.flatnonzero(home)[:1].tolist())


def _stands_alone(job: Job, group: TaskGroup, *, replaces: bool) -> bool:
    """Whether each member has nodes of its own to choose from, by its index or what it frees."""
    requests = group.volumes.values()
    if has_own_volumes(group):
        return True
    by_value = (rule.operator == "distinct_property" for rule, _ in distinct_rules(job, group))
    return replaces and (any(by_value) or any(r.access_mode == SOLE_WRITER for r in requests))


def _choosiest(want: Want) -> tuple[bool, int, int]:
    """Orders a job's wants, so that the smaller and less choosy can use the others' nodes."""
    slot = want.slots[0]
    return not slot.has_room.any(), len(slot.buckets), max(slot.buckets.values(), default=0)


def _group(job: Job, name: str) -> TaskGroup:
    group = job.group(name)
    assert group is not None
    return group
