"""The nodes that a pass can use, present and planned, and the claims that it makes on them."""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from itertools import chain
from itertools import count as counter
from typing import NamedTuple

import attrs
import numpy as np

from ..state.columns.fleet import Ints, Mask
from ..state.columns.table import how_many_on_each
from ..state.tables.capacity import ClaimKey
from ..state.tables.rows import AllocRow
from ..structs import ManagedNode
from ..structs.capacity import NodeState
from ..structs.resources import NOTHING, Footprint, free_on
from .buckets import Bucket, bucket_key, number_of
from .daemons import Scarce
from .demand import Want
from .rules import Apart, HostPlace, Mount, Separation
from .site import Site
from .slot import Requirement, fit

_READY, _BOOTING, _PLANNED = range(3)
_TIERS = {NodeState.READY: _READY, NodeState.BOOTING: _BOOTING, NodeState.PLANNED: _PLANNED}
_UNMANAGED = -1
_AFTER_ANY_NUMBER = 2**40
_MOST_BEHIND = 32
"""With more new hosts than this, sifting them all as columns is quicker than trying each."""

Rank = tuple[int, int, int]
"""Ready, booting or planned; then the array; then the number."""


@attrs.define(eq=False)
class Host:
    """A node that is there or on its way, with what this pass has put on it."""

    rank: Rank
    place: HostPlace
    held: Footprint
    bucket: Bucket | None
    id: str = ""
    """What its claims are stored under. One that this pass planned has none yet."""
    name: str = ""
    busy: bool = False
    claims: dict[ClaimKey, int] = attrs.Factory(dict)
    closed: bool = False
    """Whether an exclusive request has it."""
    shields: bool = False
    """Whether it is started to take a system job that would leave the next node too little."""

    @property
    def row(self) -> int:
        return self.place.row

    @property
    def is_ready(self) -> bool:
        return self.rank[0] == _READY


@attrs.frozen(eq=False)
class Area:
    """Where some slots must stay."""

    mask: Mask
    colocated: bool = False
    """If so, it starts nodes only in placement groups. If not, it never does."""


@attrs.define
class _Reach:
    """The hosts that may still have room for one kind of slot, as a heap."""

    rows: Mask
    heap: list[tuple[Rank, Host]]
    seen: int
    """How many of the new hosts it has been given."""
    seen_eased: int = 0


class _Room(NamedTuple):
    """The hosts that are on their way, as columns."""

    hosts: list[Host]
    rows: Ints
    free: Ints
    """No less than the cpu, memory and disk that each has left."""
    seen: int
    """How many of the new hosts it has."""


class Hosts:
    """Whatever is claimed or planned after a `mark` can be taken back."""

    def __init__(self, site: Site, managed: Iterable[ManagedNode], busy: Collection[str]) -> None:
        self._site, self._busy = site, busy
        self._arrays = {name: n for n, name in enumerate({b.array.name: 0 for b in site.buckets})}
        self.by_id: dict[str, Host] = {}
        self.new: list[Host] = []
        self.of_want: dict[ClaimKey, dict[Host, None]] = {}
        self._ready: dict[int, Host] = {}
        self._coming: dict[int, list[Host]] = {bucket.row: [] for bucket in site.buckets}
        self._reaches: dict[Hashable, _Reach] = {}
        self._vacated: set[str] = set()
        self._eased: list[Host] = []
        """The host of each allocation that has been vacated."""
        self._undo: list[Callable[[], object]] = []
        self._room: _Room | None = None
        self._numbers = counter(_AFTER_ANY_NUMBER)
        self._add_all(managed)
        for host in (
            sorted(self.by_id.values(), key=lambda h: h.rank) if site.daemons.scarce else ()
        ):
            if not host.is_ready:
                self._land_scarce(host)

    def _add_all(self, managed: Iterable[ManagedNode]) -> None:
        site, buckets = self._site, {each.key: each for each in self._site.buckets}
        unmanaged = {n.id: n for n in site.fleet.nodes[: site.first_template] if n.ready}
        for node in managed:
            real = unmanaged.pop(node.registered_id or node.id, None)
            if (tier := _TIERS.get(node.state)) is None:
                continue
            bucket, rank = (
                buckets[bucket_key(node)],
                (tier, self._arrays[node.array], number_of(node)),
            )
            if tier != _READY:
                place = HostPlace(bucket.row, node.id)
                host = self.by_id[node.id] = Host(
                    rank, place, bucket.base, bucket, node.id, node.name
                )
                self._coming[bucket.row].append(host)
            elif real:
                self._add_ready(rank, real.id, bucket, node.id)
        # These go first, as they cost nothing more, and nodes of arrays can then fall idle.
        for number, (_, key) in enumerate(sorted((n.name, n.id) for n in unmanaged.values())):
            self._add_ready((_READY, _UNMANAGED, number), key, None, key)

    def _add_ready(self, rank: Rank, node_id: str, bucket: Bucket | None, key: str) -> None:
        site = self._site
        row = site.fleet.rows[node_id]
        held, name = site.table.usage[row].booked, site.fleet.nodes[row].name
        host = Host(rank, HostPlace(row, node_id), held, bucket, key, name, node_id in self._busy)
        self._ready[row] = self.by_id[key] = host

    def ready_among(self, mask: Mask) -> list[Host]:
        """The ready hosts that are marked, and those on which room has been vacated."""
        marked = (self._ready.get(row) for row in np.flatnonzero(mask).tolist())
        return [*filter(None, marked), *self._eased]

    def rows_in(self, bucket: Bucket) -> list[int]:
        return [bucket.row, *(row for row, host in self._ready.items() if host.bucket is bucket)]

    def occupied(self) -> set[Bucket | None]:
        coming = (hosts[0].bucket for hosts in self._coming.values() if hosts)
        return {*coming, *(host.bucket for host in self._ready.values())}

    # Changing

    def mark(self) -> int:
        return len(self._undo)

    def take_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()
            self._room = None

    def plan(self, bucket: Bucket) -> Host:
        rank = _PLANNED, self._arrays[bucket.array.name], next(self._numbers)
        self.new.append(
            host := Host(rank, HostPlace(bucket.row, f"\0{rank[2]}"), bucket.base, bucket)
        )
        self._coming[bucket.row].append(host)
        bucket.charge(1)
        self._undo.append(partial(self._unplan, bucket))
        self._land_scarce(host)
        return host

    def plan_again(self, host: Host) -> Host:
        """Plan an empty node like one that has been taken back."""
        assert host.bucket is not None
        (again := self.plan(host.bucket)).shields = host.shields
        return again

    def scarce_in(self, bucket: Bucket) -> list[Scarce]:
        """The system jobs that the bucket's next node would run, and later ones might not."""
        return [each for each in self._site.daemons.scarce if each.most(HostPlace(bucket.row, ""))]

    def _land_scarce(self, host: Host) -> None:
        for each in self._site.daemons.scarce:
            most = each.most(host.place)
            count, host.held = fit(each.ask, self._site.fleet, host.row, host.held, most)
            self._count(each.rules, host.place, count)

    def _count(self, rules: Iterable[Separation | Mount], place: HostPlace, count: int) -> None:
        for rule in rules:
            rule.shift(place, count)
            self._undo.append(partial(rule.shift, place, -count))

    def vacate(self, rows: Iterable[AllocRow], rules: Sequence[Separation] = ()) -> None:
        """Free the room of allocations that are replaced, and their places under these rules."""
        for each in (row for row in rows if row.id not in self._vacated):
            self._vacated.add(each.id)
            self._undo.append(partial(self._vacated.remove, each.id))
            if (row := self._site.fleet.rows.get(each.node_id)) is None:
                continue
            # Only a distinct rule counts what is stored.
            self._count(
                [r for r in rules if isinstance(r, Apart)], HostPlace(row, each.node_id), -1
            )
            if host := self._ready.get(row):
                self._eased.append(host)
                self._undo += self._eased.pop, partial(setattr, host, "held", host.held)
                host.held = host.held.minus(each.footprint)

    def _unplan(self, bucket: Bucket) -> None:
        self.new.pop()
        self._coming[bucket.row].pop()
        bucket.charge(-1)

    def claim(self, host: Host, want: Want, count: int, held: Footprint) -> None:
        """`held` is the host's use with these slots."""
        self._undo.append(partial(self._shift, host, want, -count, host.held, host.closed))
        self._shift(host, want, count, held, host.closed or want.exclusive)
        if want.leaving:
            self.vacate(want.leaving[want.got - count : want.got], want.apart)

    def _shift(self, host: Host, want: Want, count: int, held: Footprint, closed: bool) -> None:
        host.held, host.closed = held, closed
        want.got += count
        own = self.of_want.setdefault(want.key, {})
        if total := host.claims.get(want.key, 0) + count:
            host.claims[want.key], own[host] = total, None
        else:
            del host.claims[want.key], own[host]
        for apart in want.apart:
            apart.shift(host.place, count)
        if want.mount:
            want.mount.shift(host.place, count)

    def most_on(self, host: Host, want: Want, wanted: int) -> int:
        """By the want's own rules, whatever room the host has."""
        if want.scatter:
            wanted = min(wanted, 1 - host.claims.get(want.key, 0))
        for apart in want.apart:
            wanted = min(wanted, apart.most(host.place))
        if want.mount and wanted > 0:
            wanted = min(wanted, want.mount.most(host.place))
        return max(wanted, 0)

    def room_on(self, host: Host, slot: Requirement, most: int) -> tuple[int, Footprint]:
        """How many slots fit, up to `most`, and the host's use with them."""
        held = host.held
        if slot.bases and host.bucket and not (host.is_ready or host.claims):
            held = slot.bases.get(host.bucket, held)
        return fit(slot.ask, self._site.fleet, host.row, held, most)

    def fill(self, host: Host, want: Want, slot: Requirement, most: int) -> int:
        """Claim as many as fit, up to `most`."""
        count, held = self.room_on(host, slot, most)
        if count:
            self.claim(host, want, count, held)
        return count

    # Finding room

    def use_existing(self, want: Want, slot: Requirement, area: Area, goal: int) -> None:
        """Claim what is there already, until the want has `goal` slots."""
        if want.exclusive:
            for host in [*self.of_want.get(want.key, ())]:
                if slot.allowed[host.row] and area.mask[host.row]:
                    self.fill(host, want, slot, self.most_on(host, want, goal - want.got))
        if want.got >= goal:
            return
        alone = want.exclusive or want.scatter
        heap, passed = self._heap(want, slot, area), []
        while heap and want.got < goal:
            host = heap[0][1]
            if host.closed or (alone and (host.busy or host.claims)):
                heapq.heappop(heap)
            elif not (most := self.most_on(host, want, goal - want.got)):
                entry = heapq.heappop(heap)
                passed += [] if want.mount and want.mount.is_full(host.place) else [entry]
            elif self.fill(host, want, slot, most) < most:
                heapq.heappop(heap)
        for entry in passed:
            heapq.heappush(heap, entry)

    def _heap(self, want: Want, slot: Requirement, area: Area) -> list[tuple[Rank, Host]]:
        """A host that has left it stays out until room there is vacated or taken back."""
        started, volumes = want.allow_existing, want.mount and want.mount.kind
        key = slot, area, want.exclusive or want.scatter, started, volumes
        reach = self._reaches.get(key)
        if reach is None or len(self.new) - reach.seen > max(_MOST_BEHIND, reach.seen):
            mask = slot.has_room & area.mask
            ready = filter(None, map(self._ready.get, np.flatnonzero(mask).tolist()))
            hosts = (*ready, *self._coming_with_room(slot, mask))
            heap = sorted((h.rank, h) for h in hosts if started or h.rank[0] == _PLANNED)
            reach = self._reaches[key] = _Reach(mask, heap, len(self.new))
        for host in self.new[reach.seen :]:
            if reach.rows[host.row]:
                heapq.heappush(reach.heap, (host.rank, host))
        for host in self._eased[reach.seen_eased :] if started else ():
            if slot.allowed[host.row] and area.mask[host.row]:
                heapq.heappush(reach.heap, (host.rank, host))
        reach.seen, reach.seen_eased = len(self.new), len(self._eased)
        self._undo.append(partial(self._reaches.pop, key, None))
        return reach.heap

    def _coming_with_room(self, slot: Requirement, mask: Mask) -> list[Host]:
        """Those of the marked buckets, but for most that are too full."""
        if self._room is None or len(self.new) - self._room.seen > _MOST_BEHIND:
            hosts, nodes = [*chain.from_iterable(self._coming.values())], self._site.fleet.nodes
            # What a host holds can only grow once it has claims.
            free = [free_on(nodes[h.row], h.held if h.claims else NOTHING)[:3] for h in hosts]
            rows = np.array([host.row for host in hosts], np.int64)
            columns = np.array(free, np.int64).reshape(-1, 3).T
            self._room = _Room(hosts, rows, columns, len(self.new))
        (hosts, rows, columns, seen), ask = self._room, slot.ask
        fits = mask[rows] & (how_many_on_each(columns, (ask.cpu, ask.memory, ask.disk)) > 0)
        later = [host for host in self.new[seen:] if mask[host.row]]
        return [hosts[at] for at in np.flatnonzero(fits).tolist()] + later
