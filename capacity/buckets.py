"""Buckets, and the limits that their nodes are charged to."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from fractions import Fraction
from functools import lru_cache

import attrs

from ..state.tables.capacity import BucketKey, Inventory
from ..structs import (
    CapacityConfig,
    Family,
    ManagedNode,
    Node,
    NodeArray,
    Region,
    Shape,
    nodes_from_entries,
)
from ..structs.capacity import LimitStatus, node_entry
from ..structs.resources import NOTHING

UNLIMITED = 2**62


@attrs.define(eq=False)
class Limit:
    """One bound on nodes or cores, and what is charged to it."""

    name: str
    unit: str
    most: int
    used: int = 0

    def weight(self, cores: int) -> int:
        return cores if self.unit == "cores" else 1

    def room(self, cores: int) -> int:
        return max(0, self.most - self.used) // self.weight(cores)

    @property
    def status(self) -> LimitStatus:
        return LimitStatus(name=self.name, unit=self.unit, used=self.used, most=self.most)


class BucketLimits:
    """All that are set, each with what is charged to it."""

    def __init__(self, config: CapacityConfig) -> None:
        self._config = config
        self._regions = {each.name: each for each in config.regions}
        self.all: dict[tuple[str, str], Limit] = {}

    def of(self, key: BucketKey, region: str, family: str, spot: bool) -> list[Limit]:
        """From the narrowest to the widest."""
        caps = [*self._of_array(*key), *self._of_region(region, family, spot)]
        if cluster := self._config.cluster:
            caps += [("cluster", "cores", cluster.max_cores, 0)]
            caps += [("cluster", "nodes", cluster.max_count, 0)]
        return [
            self.all.setdefault((name, unit), Limit(name, unit, most, used))
            for name, unit, most, used in caps
            if most is not None
        ]

    def _of_array(self, name: str, shape: str, group: str) -> Iterator[tuple]:
        """A start that ends late can bring back a node whose array or shape is gone."""
        array, title = self._config.array(name), f'array "{name}"'
        if array is None:
            return
        if group:
            size = array.max_placement_group_size
            yield f'placement group "{group}" of {title}', "nodes", size, 0
        most = next((each.max_count for each in array.shapes if each.name == shape), None)
        yield f'shape "{shape}" of {title}', "nodes", most, 0
        yield title, "nodes", array.max_count, 0
        yield title, "cores", array.max_cores, 0

    def _of_region(self, name: str, family: str, spot: bool) -> Iterator[tuple]:
        region, title = self._regions.get(name) or Region(name=name), f'region "{name}"'
        if spot:
            yield f"spot in {title}", "cores", region.max_spot_cores, region.used_spot_cores
            return
        own = next((f for f in region.families if f.name == family), Family(name=family))
        yield f'family "{family}" in {title}', "cores", own.max_cores, own.used_cores
        yield title, "cores", region.max_cores, region.used_cores

    def charge(self, nodes: Iterable[ManagedNode]) -> None:
        """Each as it was when it was planned, whatever has become of its shape since."""
        cores: dict[tuple[BucketKey, str, str, bool], list[int]] = {}
        for node in nodes:
            kind = bucket_key(node), node.region, node.family, node.spot
            cores.setdefault(kind, []).append(node.cores)
        for kind, each in cores.items():
            for limit in self.of(*kind):
                limit.used += sum(each) if limit.unit == "cores" else len(each)


class Bucket:
    """One array, one shape, and one placement group or none. It lasts for one pass."""

    row: int
    """That of its template, in the fleet of a `Site`."""
    base = NOTHING
    """What system jobs would take of a new node."""
    backoff_until: datetime | None = None
    backoff_reason = ""

    def __init__(
        self, number: int, array: NodeArray, shape: Shape, group: str, limits: BucketLimits
    ) -> None:
        self.number, self.array, self.shape, self.group = number, array, shape, group
        self.key: BucketKey = array.name, shape.name, group
        self.price = None if shape.price is None else _exact(shape.price)
        self.limits = limits.of(self.key, array.region, shape.family, array.spot)
        self._weights = [(each, each.weight(shape.cores)) for each in self.limits]

    def __str__(self) -> str:
        within = f' in placement group "{self.group}"' if self.group else ""
        return f'shape "{self.shape.name}" of array "{self.array.name}"{within}'

    @property
    def room(self) -> int:
        room = UNLIMITED
        for limit, weight in self._weights:
            if (own := (limit.most - limit.used) // weight) < room:
                room = own
        return max(room, 0)

    @property
    def is_open(self) -> bool:
        return self.backoff_until is None and self.room > 0

    def tightest_first(self) -> list[Limit]:
        return sorted(self.limits, key=lambda each: each.room(self.shape.cores))

    def charge(self, nodes: int) -> None:
        for limit, weight in self._weights:
            limit.used += weight * nodes

    def new_node(self, node_id: str, name: str, now: datetime) -> ManagedNode:
        array, shape = self.array, self.shape
        return ManagedNode(
            id=node_id,
            name=name,
            array=array.name,
            shape=shape.name,
            placement_group=self.group,
            region=array.region,
            family=shape.family,
            spot=array.spot,
            cores=shape.cores,
            price=shape.price,
            since=now,
        )


@lru_cache(maxsize=1024)
def _exact(price: float) -> Fraction:
    """As it was written: 0.1 is a tenth."""
    return Fraction(str(price))


@contextmanager
def unbounded(buckets: Collection[Bucket]) -> Iterator[None]:
    """Lift the limits and back-offs of these buckets for the block."""
    limits = {limit: limit.most for bucket in buckets for limit in bucket.limits}
    rests = {bucket: bucket.backoff_until for bucket in buckets}
    for limit in limits:
        limit.most = UNLIMITED
    for bucket in buckets:
        bucket.backoff_until = None
    try:
        yield
    finally:
        for limit, most in limits.items():
            limit.most = most
        for bucket, until in rests.items():
            bucket.backoff_until = until


def bucket_key(node: ManagedNode) -> BucketKey:
    """Name the bucket that a node was started from."""
    return node.array, node.shape, node.placement_group


def number_of(node: ManagedNode) -> int:
    """Read the number at the end of a node's name."""
    return int(node.name.rpartition("-")[2])


def _declared(config: CapacityConfig) -> Iterator[tuple[NodeArray, Shape, str]]:
    for array in config.arrays:
        for shape in array.shapes:
            yield from ((array, shape, group) for group in ("", *array.placement_groups))


def bucket_keys(config: CapacityConfig) -> set[BucketKey]:
    """Name every bucket that is declared."""
    return {(array.name, shape.name, group) for array, shape, group in _declared(config)}


def buckets_of(inventory: Inventory, now: datetime) -> tuple[list[Bucket], BucketLimits]:
    """Make the buckets in the order of declaration, with every node charged to its limits."""
    limits = BucketLimits(inventory.config)
    buckets = [Bucket(n, *each, limits) for n, each in enumerate(_declared(inventory.config))]
    limits.charge(inventory.nodes.values())
    for bucket in buckets:
        if (backoff := inventory.backoffs.get(bucket.key)) and now < backoff.until:
            bucket.backoff_until, bucket.backoff_reason = backoff.until, backoff.reason
    return buckets, limits


@lru_cache(maxsize=4)
def templates(config: CapacityConfig) -> Sequence[Node]:
    """Make a node for each bucket, in the same order."""
    return [
        nodes_from_entries([node_entry(*each, f"{each[0].name}-new", f"template-{n}")])[0]
        for n, each in enumerate(_declared(config))
    ]


def templates_by_bucket(config: CapacityConfig) -> dict[BucketKey, Node]:
    """Give the same nodes by their buckets' keys."""
    keys = ((array.name, shape.name, group) for array, shape, group in _declared(config))
    return dict(zip(keys, templates(config), strict=True))
