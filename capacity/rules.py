"""The rules under which one claim changes where the next may go.

The scheduler's checks cannot judge these in a pass, as all new nodes of a bucket share one row.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..scheduler.feasibility.distinct import limit_of
from ..scheduler.feasibility.volumes import plugin_column
from ..scheduler.plan.builder import PlanBuilder
from ..scheduler.resources.targets import target_column
from ..state.columns.fleet import Ints
from ..structs import Constraint, CSIVolume, Job, TaskGroup
from ..structs.alloc import allocation_from
from ..structs.volume import (
    SHARED,
    SOLE_WRITER,
    Claim,
    access_mode,
    claims_of,
    is_writable,
    rival_writers,
)
from .buckets import UNLIMITED

PER_NODE = "${node.unique."


class HostPlace(NamedTuple):
    """A node. Until it has registered, it has its template's row and a made-up ID."""

    row: int
    node_id: str


class Separation(Protocol):
    """A rule by which the slots on a node limit the next ones, there or in its domain."""

    @property
    def words(self) -> str: ...
    @property
    def limit(self) -> int: ...
    @property
    def codes(self) -> Ints | None:
        """Of each row's domain, if the rule reaches beyond a node."""
        ...

    def most(self, place: HostPlace) -> int: ...
    def shift(self, place: HostPlace, count: int) -> None: ...


class Apart(NamedTuple):
    """A distinct rule: at most `limit` on each node or, with `codes`, for each value."""

    words: str
    limit: int
    codes: Ints | None
    used: Counter[Hashable]

    def _key(self, place: HostPlace) -> Hashable:
        return place.node_id if self.codes is None else self.codes.item(place.row)

    def most(self, place: HostPlace) -> int:
        return self.limit - self.used[self._key(place)]

    def shift(self, place: HostPlace, count: int) -> None:
        self.used[self._key(place)] += count


def apart_for(builder: PlanBuilder, rule: Constraint, scope: str | None) -> Apart:
    """Make a distinct rule that counts the plan's live allocations."""
    by_value, fleet = rule.operator == "distinct_property", builder.fleet
    is_shared = by_value and not rule.attribute.startswith(PER_NODE)
    codes = target_column(fleet, rule.attribute).codes if is_shared else None
    apart = Apart(str(rule).strip(), limit_of(rule) if by_value else 1, codes, Counter())
    live = builder.counts(scope, live=True)
    for row in np.flatnonzero(live).tolist():
        apart.shift(HostPlace(row, fleet.nodes[row].id), live.item(row))
    return apart


def volume_claims(job: Job, group: TaskGroup, index: int = 0) -> list[Claim]:
    """List the claims that an allocation would make, with no node yet."""
    name = f"{job.id}.{group.name}[{index}]"
    fields = {"id": "", "name": name, "job": job, "group": group.name, "node_id": ""}
    return claims_of(allocation_from(fields))


class Mounts:
    """The volumes that the slots of a pass would claim."""

    def __init__(self) -> None:
        self.by_volume: defaultdict[Hashable, Counter[Claim]] = defaultdict(Counter)
        self.by_node: defaultdict[str, Counter[tuple[Claim, str]]] = defaultdict(Counter)
        """Each claim with its CSI plugin, or with none."""
        self.expected: defaultdict[Hashable, Counter[Claim]] = defaultdict(Counter)
        """By volume, all the claims that may come, whichever job's."""

    def expect(self, claims: Iterable[Claim], count: int) -> None:
        for claim in claims:
            self.expected[_volume_key(claim)][claim._replace(job_id="")] += count


class Mount:
    """One slot's volumes. The stack has judged the stored claims, and this adds the pass's own."""

    def __init__(self, mounts: Mounts, builder: PlanBuilder, claims: Sequence[Claim]) -> None:
        self._mounts, self._builder, self.claims = mounts, builder, claims
        find = builder.snapshot.find_csi_volume
        self._csi = {
            claim: volume
            for claim in claims
            if claim.type == "csi"
            if (volume := builder.claims.once(find, claim.namespace, claim.source))
        }

    @cached_property
    def kind(self) -> Hashable:
        """What it shares with all others for which the same nodes are full."""
        return tuple(
            volume.plugin_id if self._has_one_writer(claim) else (volume.namespace, volume.id)
            for claim, volume in self._csi.items()
        )

    def is_full(self, place: HostPlace) -> bool:
        """Whether a plugin there has too many volumes to attach its own."""
        return not all(self._attaches(each.plugin_id, place) for each in self._csi.values())

    def shift(self, place: HostPlace, count: int) -> None:
        for claim in self.claims:
            plugin = self._csi[claim].plugin_id if claim in self._csi else ""
            self._mounts.by_volume[_volume_key(claim)][claim] += count
            self._mounts.by_node[place.node_id][claim, plugin] += count

    def most(self, place: HostPlace) -> int:
        return min((most for most, _ in self._bounds(place)), default=UNLIMITED)

    def obstacle(self, place: HostPlace) -> str:
        """What keeps any more from this node, if anything does."""
        return next((words for most, words in self._bounds(place) if most <= 0), "")

    def _bounds(self, place: HostPlace) -> Iterator[tuple[int, str]]:
        if self.is_full(place):
            yield 0, "a new node's CSI plugin could not attach all of its volumes"
        there = +self._mounts.by_node[place.node_id]
        for claim in self.claims:
            if volume := self._csi.get(claim):
                yield self._writers(claim, volume), f'CSI volume "{volume.id}" has its one writer'
            elif _is_sole_writer(claim):
                is_taken = any(c.write and _volume_key(c) == _volume_key(claim) for c, _ in there)
                yield int(not is_taken), f'host volume "{claim.source}" has its one writer'

    def _writers(self, claim: Claim, volume: CSIVolume) -> int:
        if not claim.write:
            return UNLIMITED
        claims = self._builder.claims.on("csi", volume.id, volume.namespace)
        claims += +self._mounts.by_volume[_volume_key(claim)]
        if (mode := access_mode(volume, claims, claim.access_mode)) == SHARED:
            return UNLIMITED
        return int(is_writable(mode) and not rival_writers(mode, claims, claim.job_id))

    def _attaches(self, plugin: str, place: HostPlace) -> bool:
        offered = self._builder.fleet.nodes[place.row].csi_plugins.get(plugin)
        if not (offered and offered.max_volumes):
            return True
        keys = {(v.namespace, v.id) for v in self._csi.values() if v.plugin_id == plugin}
        there = +self._mounts.by_node[place.node_id]
        keys.update((claim.namespace, claim.source) for claim, own in there if own == plugin)
        others = self._builder.claims.other_volumes(plugin, keys)[place.row]
        return others + len(keys) <= offered.max_volumes

    @property
    def has_one_writer(self) -> bool:
        """Whether it writes to a CSI volume that no other node could then write to."""
        return any(map(self._has_one_writer, self._csi))

    def _has_one_writer(self, claim: Claim) -> bool:
        return claim.write and access_mode(self._csi[claim], (), claim.access_mode) != SHARED

    @property
    def is_contested(self) -> bool:
        """Whether any of its claims could bar one that is expected, or be barred by it."""
        expected = self._mounts.expected
        return any(self._clash(self._csi.get(c), expected[_volume_key(c)]) for c in self.claims)

    def _clash(self, volume: CSIVolume | None, claims: Counter[Claim]) -> bool:
        if volume is None:
            return claims.total() > 1 and any(map(_is_sole_writer, claims))
        fleet, name = self._builder.fleet, volume.plugin_id
        plugins = plugin_column(fleet, name)
        if any(each and each.max_volumes for each in plugins.values):
            return True
        is_shared = all(access_mode(volume, (), each.access_mode) == SHARED for each in claims)
        return claims.total() > 1 and any(each.write for each in claims) and not is_shared


def _volume_key(claim: Claim) -> Hashable:
    """A host volume is claimed by its name on a node, in whatever namespace."""
    return claim.source if claim.type == "host" else (claim.namespace, claim.source)


def _is_sole_writer(claim: Claim) -> bool:
    return claim.type == "host" and claim.write and claim.access_mode == SOLE_WRITER
