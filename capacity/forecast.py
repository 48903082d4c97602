"""From the store's inventory to the one that a pass would leave.

Unless that counts against their bucket, each would be replaced at once by another like it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

import attrs

from ..scheduler.interface import Context
from ..state.tables.capacity import (
    Blocked,
    Inventory,
    blocked_jobs,
    busy_nodes,
    read_inventory,
    volume_nodes,
)
from ..structs import CapacityRequest, Granted, ManagedNode, NodeArray, Unmet
from ..structs.capacity import NodeState
from ..structs.frozen import EMPTY, amended
from . import lifecycle
from .allowance import Allowance
from .buckets import Bucket, bucket_key, buckets_of, number_of
from .daemons import anchors
from .demand import Demand, Want, of_request, request_key
from .hosts import Hosts
from .job_demand import creates_demand, of_jobs
from .lacking import store_of
from .site import Site
from .solver import Solver
from .starting import have_prices, held_back

IN_THE_WAY = "it was idle, and a limit leaves no room for the node that work needs in its place"


class Forecast:
    """One try at serving the demand and the minimums, on the inventory as it is observed."""

    def __init__(
        self, context: Context, gone: Mapping[str, ManagedNode] = EMPTY, first: Sequence[int] = ()
    ) -> None:
        """`gone` has, by ID, stopping nodes that are taken to have left, and are not charged.

        A node of each bucket in `first` is planned before any demand is served.
        """
        self._context, self._view, self._now = context, store_of(context), context.now
        self.before = read_inventory(self._view)
        self._busy, self._volumes = busy_nodes(self._view), volume_nodes(self._view)
        self._blocked = [b for b in blocked_jobs(self._view) if creates_demand(self._view, b.job)]
        self._seen = self._observe()
        self._gone, self._nodes = gone, {**self._seen.nodes, **gone}
        charged = {key: node for key, node in self._nodes.items() if key not in gone}
        self._buckets = buckets_of(self._seen._replace(nodes=charged), self._now)[0]
        self._claims: dict[str, dict] = {}
        self._shields: set[str] = set()
        self._free_names: dict[str, Iterator[str]] = {}
        self.for_demand: list[ManagedNode] = []
        """The nodes that it has planned for demand."""
        self.for_minimum: list[int] = []
        """The bucket of each that it has planned for a minimum."""
        for number in first:
            self._add_for_minimum(self._buckets[number])

    def _observe(self) -> Inventory:
        in_use = self._busy.union(self._volumes)
        observe = partial(lifecycle.observed, self.before, self._view, in_use, self._now)
        seen = observe()
        misfits = find_misfits(self._context, self.before, seen, self._busy, self._blocked)
        return observe(misfits) if misfits else seen

    def _begin(self, requests: Sequence[CapacityRequest]) -> tuple[Hosts, Solver, list[Demand]]:
        site = Site(self._context, self._seen, self._buckets)
        hosts = Hosts(site, self._nodes.values(), self._busy)
        demands = [of_request(site, each) for each in requests]
        demands += of_jobs(site, self._blocked)
        return hosts, Solver(site, hosts), sorted(demands, key=lambda each: -each.priority)

    def serve_everything(self) -> list[Unmet]:
        """Serve the demand, and then each array's minimum."""
        unmet = self._serve_all()
        self._drop_unneeded()
        for array in self.before.config.arrays:
            unmet += self._keep_minimum(array)
        return unmet

    def _serve_all(self) -> list[Unmet]:
        if not (self._blocked or self._seen.requests):
            return []
        hosts, solver, demands = self._begin([*self._seen.requests.values()])

        def serve(admitted: list[Demand]) -> None:
            solver.restore(admitted, self._seen.claims)
            solver.serve(admitted)

        Allowance(self._context).serve(demands, serve)
        self._keep(hosts)
        return _merged(_unmet(w) for demand in demands for w in demand.wants if w.got < w.count)

    def serve_one(self, request: CapacityRequest) -> tuple[Want, Granted]:
        """All other demand keeps its claims, and gets nothing more."""
        others = [each for each in self._seen.requests.values() if each.id != request.id]
        hosts, solver, demands = self._begin([request, *others])
        solver.restore(demands, self._seen.claims)
        solver.serve(demands[:1])
        new, want = self._keep(hosts), demands[0].wants[0]
        own = sorted(hosts.of_want.get(want.key, ()), key=lambda host: host.rank)
        slots = {host.name: host.claims[want.key] for host in own}
        unmet = _unmet(want) if want.got < want.count else None
        return want, Granted(slots=slots, new=new, unmet=unmet)

    def _keep(self, hosts: Hosts) -> list[ManagedNode]:
        """Names are given only now, so that what was refused uses up none."""
        new = []
        for host in hosts.new:
            assert host.bucket is not None
            new.append(node := self._add(host.bucket))
            host.id, host.name = node.id, node.name
        self.for_demand = new
        self._shields = {host.id for host in hosts.new if host.shields}
        self._claims = {h.id: h.claims for h in (*hosts.by_id.values(), *hosts.new) if h.claims}
        return new

    def _add(self, bucket: Bucket) -> ManagedNode:
        if (array := bucket.array.name) not in self._free_names:
            taken = {node.name for node in (*self._view.fleet.nodes, *self._nodes.values())}
            names = (f"{array}-{number}" for number in count(1))
            self._free_names[array] = (name for name in names if name not in taken)
        node = bucket.new_node(self._context.new_id(), next(self._free_names[array]), self._now)
        self._nodes[node.id] = node
        return node

    def _kept(self) -> Counter[str]:
        fleet = self._view.fleet
        return Counter(n.array for n in self._nodes.values() if lifecycle.counts_as_kept(n, fleet))

    def _drop_unneeded(self) -> None:
        """A node that no provider has been asked for can simply be forgotten."""
        planned = (n for n in self._nodes.values() if n.state is NodeState.PLANNED)
        needed = self._shields.union(self._claims)
        if spare := [n for n in planned if not (n.id in needed or n.keep_alive)]:
            kept, least = self._kept(), {a.name: a.min_count for a in self._seen.config.arrays}
            for node in sorted(spare, key=number_of, reverse=True):
                if kept[node.array] > least[node.array]:
                    kept[node.array] -= 1
                    del self._nodes[node.id]

    def _keep_minimum(self, array: NodeArray) -> list[Unmet]:
        if not array.min_count or (lacking := array.min_count - self._kept()[array.name]) <= 0:
            return []
        # A node started now would take the room that those are making.
        stopping = (n for n in self._nodes.values() if n.reason == IN_THE_WAY)
        if any(not (node.stop_error or node.id in self._gone) for node in stopping):
            return []
        buckets = [each for each in self._buckets if each.array is array and not each.group]
        for bucket in (
            sorted(buckets, key=lambda b: b.price or 0) if have_prices(buckets) else buckets
        ):
            while lacking and bucket.is_open:
                self._add_for_minimum(bucket)
                lacking -= 1
        if not lacking:
            return []
        reason, detail = held_back(buckets)
        return [Unmet(count=lacking, reason=reason, detail=detail, array=array.name)]

    def _add_for_minimum(self, bucket: Bucket) -> None:
        bucket.charge(1)
        self._add(bucket)
        self.for_minimum.append(bucket.number)

    def inventory(self) -> Inventory:
        after = self._seen._replace(nodes=self._nodes, claims=self._claims)
        nodes = lifecycle.with_idle_clocks(self._view, self.before, after, self._volumes, self._now)
        return after._replace(nodes=nodes)

    def scaled_down(self) -> Inventory:
        after = self.inventory()
        going = [*lifecycle.overdue(after, self._view.fleet, self._busy, self._now)]
        kept = anchors(self._context, {node.registered_id for node in going})
        changed = {
            n.id: amended(after.nodes[n.id], idle_since=self._now) if n.registered_id in kept else n
            for n in going
        }
        return after._replace(nodes={**after.nodes, **changed})


def _unmet(want: Want) -> Unmet:
    assert want.refusal is not None
    (namespace, name, _), group, (reason, detail) = want.key, want.group, want.refusal
    whose = {"namespace": namespace, "job_id": name, "group": group} if group else {"request": name}
    return Unmet(count=want.count - want.got, reason=reason, detail=detail, **whose)


def _merged(unmet: Iterable[Unmet]) -> list[Unmet]:
    """Add up the slots of a group that wait for the same cause."""
    found: dict[tuple, Unmet] = {}
    for each in unmet:
        key = each.namespace, each.job_id, each.group, each.request, each.detail
        known = found.get(key)
        found[key] = attrs.evolve(known, count=known.count + each.count) if known else each
    return [*found.values()]


def find_misfits(
    context: Context,
    before: Inventory,
    seen: Inventory,
    busy: Collection[str],
    blocked: Sequence[Blocked],
) -> dict[str, str]:
    """Find the nodes that have registered since `before`, and lack what they were started for."""
    arrived = [
        node
        for key, node in seen.nodes.items()
        if node.state is NodeState.READY and node.registered_id not in busy
        if before.nodes[key].state is NodeState.BOOTING
    ]
    fleet = context.snapshot.fleet
    closed = {
        node.id: "it registered as ineligible"
        for node in arrived
        if (real := fleet.get(node.registered_id))
        if not (real.eligible or real.drain or real.last_drain)
    }
    claimed = [node for node in arrived if node.id in before.claims]
    return _too_little(context, before, seen, claimed, blocked) | closed


def _too_little(
    context: Context,
    before: Inventory,
    seen: Inventory,
    arrived: Sequence[ManagedNode],
    blocked: Sequence[Blocked],
) -> dict[str, str]:
    """Those on which none of the work that claimed them fits."""
    owners = {key[:2] for node in arrived for key in before.claims[node.id]}
    jobs = [each for each in blocked if each.job.key in owners] if owners else []
    requests = [each for each in seen.requests.values() if request_key(each.id)[:2] in owners]
    if not (jobs or requests):
        return {}
    site = Site(context, seen, buckets_of(seen, context.now)[0])
    demands = [of_request(site, each) for each in requests]
    demands += of_jobs(site, jobs, reservations=False)
    wants = {want.key: want for demand in demands for want in demand.wants}
    buckets, found = {each.key: each for each in site.buckets}, {}
    for node in arrived:
        row, bucket = site.fleet.rows[node.registered_id], buckets[bucket_key(node)]
        if not site.fleet.ready[row]:
            continue
        claimed = (slot for k in before.claims[node.id] if k in wants for slot in wants[k].slots)
        slots = [each for each in claimed if bucket in each.buckets]
        if slots and not any(each.has_room[row] for each in slots):
            found[node.id] = f"it registered unlike its shape: the work {slots[0].lack_on(row)}"
    return found
