"""Running the scheduler's own search for a gang, on nodes that do not exist yet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..scheduler.feasibility.stack import Stack
from ..scheduler.generic import GenericScheduler
from ..scheduler.placement.placer import Part, Placer, largest_first
from ..scheduler.placement.trial import Trial
from ..scheduler.plan.builder import PlanBuilder
from ..scheduler.reconcile.changes import Slot
from ..state.caches import Caches
from ..state.columns.fleet import Fleet, Mask
from ..state.columns.table import NodeTable
from ..structs import Allocation, Job, Node, nodes_from_entries
from ..structs.capacity import node_entry
from ..structs.resources import Footprint, Usage
from .buckets import Bucket
from .company import is_welcome
from .demand import Demand, Want
from .hosts import Host, Hosts
from .site import Site


class Seat(NamedTuple):
    """Where the scheduler would put one member, and what that would take there."""

    want: Want
    host: Host
    footprint: Footprint


class Rehearsal:
    """Runs the placer on the real nodes, and on stand-ins that each gang uses in turn."""

    def __init__(self, site: Site, hosts: Hosts) -> None:
        self._site, self._hosts = site, hosts
        self._stand_ins: dict[Bucket, list[int]] = {}
        """The rows of each bucket's."""
        self._table: NodeTable | None = None

    def seats(self, demand: Demand, coming: Sequence[Host]) -> list[Seat]:
        """Place a gang's minimum on the ready nodes and these, or return nothing."""
        assert demand.job is not None
        table = self._with_stand_ins(Counter(host.bucket for host in coming if host.bucket))
        free = {bucket: iter(rows) for bucket, rows in self._stand_ins.items()}
        hosts = {next(free[host.bucket]): host for host in coming if host.bucket}
        slots, freed = {w.slots[0] for w in demand.wants}, (row.node_id for row in demand.leaving)
        roomy = np.any([self._site.fleet.mask(freed), *(each.has_room for each in slots)], axis=0)
        hosts |= {host.row: host for host in self._hosts.ready_among(roomy) if not host.closed}
        held = {r: Usage(h.held) for r, h in hosts.items() if h.held is not table.usage[r].booked}
        view = self._site.view.with_table(table.with_usage(held))
        builder = PlanBuilder(attrs.evolve(self._site.context_of(demand.job), snapshot=view))
        for row in demand.leaving:
            builder.release(row)
        for row, host in (each for each in hosts.items() if not each[1].is_ready):
            ids = self._site.fleet.nodes[host.row].id, table.fleet.nodes[row].id
            builder.claims.note(self._site.daemons.claims_on(*ids), 1)
        chosen = [*self._members(demand, hosts.values())]
        trial, wants = Trial(), {id(member): want for own in chosen for want, member in own}
        parts = largest_first(_part(builder, own) for own in chosen)
        if not Placer(builder, trial).attempt(parts, _among(demand, hosts, len(table.fleet))):
            return []
        fits = ((spot.slot, spot.fit) for spot in trial.spots)
        return [Seat(wants[id(m)], hosts[fit.row], fit.resources.footprint) for m, fit in fits]

    def may_evict(self, job: Job) -> bool:
        """Whether there is running work that the job's scheduler might evict."""
        view = self._site.view
        outranks = job.priority > (view.lowest_priority() or job.priority)
        if not job.queue:
            return outranks and view.scheduler_config().preempts(job.type)
        return outranks or any(own.held != own.non_preemptible for own in view.holdings().values())

    def seats_by_evicting(self, demand: Demand, coming: Sequence[Host]) -> list[Seat]:
        """Run the job's whole scheduler, on the cluster as it will be once these have come."""
        assert demand.job is not None
        site, first = self._site, self._site.first_template
        hosts = dict(enumerate(coming, first))
        added = (_stand_ins(h.bucket, range(r, r + 1))[0] for r, h in hosts.items() if h.bucket)
        table = self._table_of([*site.fleet.nodes[:first], *added])
        view = site.view.with_table(table.with_usage({r: Usage(h.held) for r, h in hosts.items()}))
        context = attrs.evolve(site.context_of(demand.job), snapshot=view, caches=Caches())
        hosts |= {host.row: host for host in self._hosts.ready_among(site.fleet.everywhere)}
        placed = GenericScheduler().schedule(context).placed
        own = (each for each in placed if each.job.key == demand.job.key and not each.create_index)
        seats = [
            Seat(want, host, each.resources.footprint)
            for each, want in _with_wants(own, demand)
            if (host := hosts.get(table.fleet.rows[each.node_id]))
        ]
        counts = Counter(seat.want.group for seat in seats)
        return seats if all(counts[p.wants[0].group] >= p.minimum for p in demand.parts) else []

    def _members(self, demand: Demand, hosts: Iterable[Host]) -> Iterator[list[tuple[Want, Slot]]]:
        """For each part, the members of its minimum: the lowest that some node could take."""
        rows = [host.row for host in hosts]
        for part in (each for each in demand.parts if each.minimum):
            closed = {want for want in part.wants if not want.slots[0].allowed[rows].any()}
            own = [(want, member) for want in part.wants for member in want.members[: want.count]]
            yield sorted(own, key=lambda each: (each[0] in closed, each[1].number))[: part.minimum]

    def _with_stand_ins(self, wanted: Counter[Bucket]) -> NodeTable:
        """The table, with at least so many stand-ins for each bucket. It grows by doubling."""
        site, known = self._site, self._stand_ins
        if self._table and all(len(known.get(b, ())) >= n for b, n in wanted.items()):
            return self._table
        nodes = [*(self._table.fleet if self._table else site.fleet).nodes]
        del nodes[len(nodes) if self._table else site.first_template :]
        for bucket, count in wanted.items():
            rows = known.setdefault(bucket, [])
            more = range(len(nodes), len(nodes) + max(count, 2 * len(rows)) - len(rows))
            if count > len(rows):
                nodes += _stand_ins(bucket, more)
                rows += more
        self._table = self._table_of(nodes)
        return self._table

    def _table_of(self, nodes: Sequence[Node]) -> NodeTable:
        """The table for the real nodes, and for empty ones after them."""
        site = self._site
        real = enumerate(site.table.usage[: site.first_template])
        unused = NodeTable.unused(Fleet(nodes, site.fleet.index), site.table.index)
        return unused.with_usage({row: use for row, use in real if use.booked.allocs})


def _with_wants(allocs: Iterable[Allocation], demand: Demand) -> Iterator[tuple[Allocation, Want]]:
    """Pair new allocations with the wants that they meet, as far as the counts of those go."""
    by_index = {(w.group, member.number): w for w in demand.wants for member in w.members}
    by_group, met = {want.group: want for want in demand.wants}, Counter[Want]()
    for each in allocs:
        want = by_index.get((each.group, each.index)) or by_group.get(each.group)
        if want and met[want] < want.count:
            met[want] += 1
            yield each, want


def _stand_ins(bucket: Bucket, rows: range) -> Sequence[Node]:
    array, names = bucket.array, (f"{bucket.array.name}-new-{row}" for row in rows)
    entries = [node_entry(array, bucket.shape, bucket.group, name, name) for name in names]
    return nodes_from_entries(entries)


def _part(builder: PlanBuilder, members: Sequence[tuple[Want, Slot]]) -> Part:
    want = members[0][0]
    assert want.job is not None
    group = want.job.group(want.group)
    assert group is not None
    return Part(Stack(builder, want.job, group), [member for _, member in members])


def _is_welcome(demand: Demand, host: Host) -> bool:
    return any(is_welcome(want, host.place) for want in demand.wants)


def _among(demand: Demand, hosts: dict[int, Host], size: int) -> Mask:
    """The rows of the hosts that the pass allows to any member."""
    allowed = np.any([slot.allowed for slot in {w.slots[0] for w in demand.wants}], axis=0)
    among = np.zeros(size, bool)
    among[[*hosts]] = allowed[[host.row for host in hosts.values()]]
    among[[row for row, host in hosts.items() if not _is_welcome(demand, host)]] = False
    return among
