"""The nodes as columns: all that changes only when a node does. A node's position is its row.

A fleet never changes. `updated` makes the next one, which takes over what it can of the caches:

- `per_row` is for a column that is read from the nodes. Only the changed rows are read again;
- `per_hardware` lasts until a node joins or leaves, or has other resources;
- `per_fleet` lasts until any node changes.

So a loop over all nodes belongs in the first, and the others do only vector steps on its columns.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from itertools import chain, compress, count
from operator import attrgetter
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...structs import Node
from ...structs.caches import MIB, size_of
from ...structs.frozen import EMPTY
from ...structs.limits import WHOLE_DEVICE
from ...structs.node import DeviceGroup
from ...structs.resources import Footprint, Item
from ...structs.settings import is_for_gpus

P = ParamSpec("P")
T = TypeVar("T")
Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

CPU, MEMORY, DISK, ALLOCS, CORES, NETWORK, NAMED, GPU = range(8)
"""The columns of capacity and use.

The last three count what is in use: ports and links, names, and the millicores of healthy GPUs.
"""
CHARGED = [CPU, MEMORY, GPU]
NO_LIMIT = 2**62
_MEMO_SIZES, _MEMO_CELLS, _MEMO_KEY_BYTES = (256, 2048), 1 << 24, 4 * MIB
"""An entry may have something for each node, so a larger fleet keeps fewer."""
_hardware_of = attrgetter("usable", "cpu", "cores", "max_allocs", "devices")


class Column(NamedTuple, Generic[T]):
    """One property of every node: its distinct values, and which of them each node has.

    The values are in the order of the first node that has each.
    """

    values: Sequence[T]
    codes: Ints

    @classmethod
    def of(cls, values: Iterable[T]) -> "Column[T]":
        seen: dict[T, int] = {}
        codes = np.array([seen.setdefault(each, len(seen)) for each in values], dtype=np.int64)
        return cls(list(seen), codes)

    def at(self, row: int) -> T:
        return self.values[self.codes[row]]

    def where(self, test: Callable[[T], object]) -> Mask:
        """Judge each distinct value once, and spread the answers over the nodes."""
        return np.array([bool(test(each)) for each in self.values], dtype=bool)[self.codes]

    def marking(self, value: T) -> Mask:
        """Mark the nodes that have one value."""
        return self.codes == (self.values.index(value) if value in self.values else -1)

    def tally(self, rows: Mask) -> dict[T, int]:
        if len(self.values) == 1:
            return {self.values[0]: n} if (n := int(np.count_nonzero(rows))) else {}
        counts = np.bincount(self.codes[rows])
        return {self.values[code]: int(counts[code]) for code in np.flatnonzero(counts).tolist()}

    def spliced(self, rows: Ints, part: "Column[T]", size: int) -> "Column[T]":
        """Make a column of some size, in which these rows have the values of `part`."""
        same_size = size == len(self.codes)
        if same_size and all(self.at(row) == part.at(at) for at, row in enumerate(rows.tolist())):
            return self
        seen = dict(zip(self.values, count()))
        added = np.array([seen.setdefault(each, len(seen)) for each in part.values], np.int64)
        return _renumbered([*seen], _spliced(self.codes, rows, added[part.codes], size))


def _renumbered(values: Sequence[T], codes: Ints) -> Column[T]:
    """Make a column without the values that no node has, and with the others in their order."""
    first = np.full(len(values), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = first.argsort(kind="stable")
    used = order[: np.count_nonzero(first < len(codes))].tolist()
    return Column([*map(values.__getitem__, used)], order.argsort(kind="stable")[codes])


def _spliced(
    old: NDArray[Any], rows: Ints | Sequence[int], part: ArrayLike, size: int
) -> NDArray[Any]:
    new = np.empty((*old.shape[:-1], size), old.dtype)
    new[..., : old.shape[-1]] = old
    new[..., rows] = part
    return new


def _kept(old: "ByRow", stays: Mask) -> "ByRow":
    """Drop the rows of the nodes that have left. It may be short of those that joined last."""
    if isinstance(old, Column):
        return _renumbered(old.values, old.codes[stays[: len(old.codes)]])
    return old.compress(stays[: old.shape[-1]], axis=-1)


ByRow = Column[Any] | NDArray[Any]
"""Something of each node. An array has the rows as its last axis."""
R = TypeVar("R", bound=ByRow)
_MODEL = [
    name for name in attrs.fields_dict(DeviceGroup) if name not in ("instances", "used_memory")
]
_Layout = tuple[tuple[tuple[Any, ...], tuple[bool, ...]], ...]
"""For each of a node's device groups, the fields of its `_MODEL` and the health of its cards."""


class Cards:
    """Every device instance in the fleet, end to end."""

    def __init__(self, fleet: "Fleet") -> None:
        layouts = _layouts(fleet)
        listed = [(group, ok) for each in layouts.values for group, own in each for ok in own]
        sizes = np.array([sum(len(own) for _, own in each) for each in layouts.values], np.int64)
        counts = sizes[layouts.codes]
        self.first = counts.cumsum() - counts
        """By row, the position of the node's first card."""
        self.row = np.arange(len(fleet)).repeat(counts)
        shift = (sizes.cumsum() - sizes)[layouts.codes] - self.first
        in_listed = np.arange(len(self.row)) + shift[self.row]
        self.healthy = np.array([ok for _, ok in listed], bool)[in_listed]
        models = Column.of(group for group, _ in listed)
        groups = [DeviceGroup(**dict(zip(_MODEL, each, strict=True))) for each in models.values]
        self.groups = Column(groups, models.codes[in_listed])
        """Each card's group, one standing for all that differ only in their instances."""
        self.offsets: Sequence[Mapping[Item, int]] = _offsets(fleet).tolist()
        """By row, how far each of the node's cards is from its first."""
        self.used_outside: Ints | None = None
        """Each card's `used_memory`, unless no card has any."""
        amounts = _used_outside(fleet)
        if len(own := np.flatnonzero(amounts)):
            self.used_outside = np.zeros(len(self.row), np.int64)
            self.used_outside[np.isin(self.row, own)] = [*chain.from_iterable(amounts[own])]
        self.limits_shares = any(group.shares for group in groups)
        vendors = {group.vendor for group in groups}
        self.by_vendor = [self.groups.where(lambda g, own=own: g.vendor == own) for own in vendors]

    def by_node(self, marked: Mask) -> Ints:
        """How many of these cards each node has."""
        return np.bincount(self.row.compress(marked), minlength=len(self.first))


class _Memo(dict[Hashable, Any]):
    """A cache that is emptied once it has too many entries, or too much in their keys."""

    key_bytes = 0

    def add(self, key: Hashable, value: T, nodes: int) -> T:
        least, most = _MEMO_SIZES
        self.key_bytes += (size := size_of(key))
        is_full = len(self) >= max(least, min(most, _MEMO_CELLS // (nodes or 1)))
        if is_full or self.key_bytes > _MEMO_KEY_BYTES:
            self.clear()
            self.key_bytes = size
        self[key] = value
        return value

    def copy(self) -> "_Memo":
        copy = _Memo(super().copy())  # in one step, as other threads may be adding to it
        copy.key_bytes = self.key_bytes
        return copy


@attrs.frozen
class Memos:
    """One fleet's caches, and what says which of their rows are out of date."""

    changed_in: Ints
    """By row, the version in which the node last changed."""
    version: int = 0
    per_row: _Memo = attrs.Factory(_Memo)
    """Each entry is the version that it is true of, and the value."""
    per_hardware: _Memo = attrs.Factory(_Memo)
    per_fleet: _Memo = attrs.Factory(_Memo)

    def without(self, stays: Mask) -> "Memos":
        """Make those of the fleet that has only some of the rows."""
        per_row = self.per_row.copy()
        per_row.update({key: (seen, _kept(old, stays)) for key, (seen, old) in per_row.items()})
        return Memos(self.changed_in[stays], self.version, per_row)

    def after(self, rows: Sequence[int], size: int, same_hardware: bool) -> "Memos":
        """Make those of the fleet in which some rows have changed or are new."""
        changed_in = _spliced(self.changed_in, rows, version := self.version + 1, size)
        per_hardware = self.per_hardware if same_hardware else _Memo()
        return Memos(changed_in, version, self.per_row.copy(), per_hardware)


class Fleet:
    """Nodes in the order in which they registered."""

    def __init__(
        self, nodes: Iterable[Node] = (), index: int = 0, memos: Memos | None = None
    ) -> None:
        self.nodes = tuple(nodes)
        self.index = index
        self.memos = memos or Memos(np.zeros(len(self.nodes), np.int64))

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def rows(self) -> Mapping[str, int]:
        """By node ID."""
        return dict(zip(map(attrgetter("id"), self.nodes), count()))

    def get(self, node_id: str) -> Node | None:
        row = self.rows.get(node_id)
        return None if row is None else self.nodes[row]

    def mask(self, node_ids: Iterable[str]) -> Mask:
        """Mark these nodes, passing over any that are gone."""
        mask = np.zeros(len(self), bool)
        mask[[self.rows[each] for each in node_ids if each in self.rows]] = True
        return mask

    def updated(self, changed: Iterable[Node], deleted: Iterable[str], index: int) -> "Fleet":
        """Make the fleet in which some nodes have left, and then others have changed or joined."""
        old = self._without(gone) if (gone := [k for k in deleted if k in self.rows]) else self
        nodes, rows, by_id = [*old.nodes], old.rows, {node.id: node for node in changed}
        if joined := [key for key in by_id if key not in rows]:
            rows = {**rows, **dict(zip(joined, count(len(nodes))))}
            nodes += map(by_id.__getitem__, joined)
        same_hardware = not joined
        for key, node in by_id.items():
            was, nodes[rows[key]] = nodes[rows[key]], node
            same_hardware = same_hardware and _hardware_of(was) == _hardware_of(node)
        memos = old.memos.after([rows[key] for key in by_id], len(nodes), same_hardware)
        fleet = Fleet(nodes, index, memos)
        fleet.rows = rows
        return fleet

    def _without(self, node_ids: Iterable[str]) -> "Fleet":
        stays = ~self.mask(node_ids)
        return Fleet(compress(self.nodes, stays.tolist()), self.index, self.memos.without(stays))

    @cached_property
    def capacity(self) -> Ints:
        """What each node can give, by column, then by row."""
        return _capacity(self)

    @cached_property
    def gpus(self) -> Mask:
        """Which of the cards are GPUs."""
        return _gpus(self)

    @cached_property
    def chargeable(self) -> Ints:
        """Each node's capacity for the parts of a `Charge`. Only healthy GPUs count."""
        return _chargeable(self)

    def gpus_in(self, row: int, footprint: Footprint) -> int:
        """The millicores that it has of a node's healthy GPUs."""
        own = self._gpu_items[row] if footprint.items else None
        return sum([n for item, n in footprint.items.items() if item in own]) if own else 0

    @cached_property
    def _gpu_items(self) -> NDArray[np.object_]:
        return _gpu_items(self)

    @cached_property
    def ready(self) -> Mask:
        return _flag(self, "ready")

    @cached_property
    def core_mhz(self) -> Ints:
        return _core_mhz(self)

    @cached_property
    def limits_allocs(self) -> bool:
        return bool((self.capacity[ALLOCS] < NO_LIMIT).any())

    @cached_property
    def everywhere(self) -> Mask:
        return np.ones(len(self), bool)

    @cached_property
    def cards(self) -> Cards:
        return _cards(self)

    def field(self, name: str) -> Column[Any]:
        """Return one attribute of every node."""
        return _field(self, name)

    def having(self, name: str) -> list[Node]:
        """List the nodes on which an attribute is true or set."""
        return [*map(self.nodes.__getitem__, np.flatnonzero(_flag(self, name)).tolist())]


_OfFleet = Callable[Concatenate[Fleet, P], T]


def _kept_in(memo_of: Callable[[Fleet], _Memo], compute: _OfFleet[P, T]) -> _OfFleet[P, T]:
    @wraps(compute, updated=())
    def recall(fleet: Fleet, /, *arguments: P.args, **options: P.kwargs) -> T:
        memo, key = memo_of(fleet), (compute, *arguments)
        if (known := memo.get(key)) is None:
            known = memo.add(key, compute(fleet, *arguments, **options), len(fleet))
        return known

    return recall


def per_fleet(compute: _OfFleet[P, T]) -> _OfFleet[P, T]:
    """Cache a function of a fleet and of hashable arguments, for as long as no node changes.

    Callers must not alter a result. It may refer to the nodes but not to the fleet, or an outdated
    fleet would stay in memory until the cycle collector came.
    """
    return _kept_in(attrgetter("memos.per_fleet"), compute)


def per_hardware(compute: _OfFleet[P, T]) -> _OfFleet[P, T]:
    """Cache likewise a function that reads only the nodes' IDs, amounts, cores and devices."""
    return _kept_in(attrgetter("memos.per_hardware"), compute)


def per_row(compute: _OfFleet[P, R]) -> _OfFleet[P, R]:
    """Cache a function whose answer for each row depends only on that node, and on the arguments.

    Once nodes have changed or joined, it is called on a fleet of just those, to mend its result.
    """

    @wraps(compute)
    def recall(fleet: Fleet, /, *arguments: P.args, **options: P.kwargs) -> Any:
        memo, version, key = fleet.memos.per_row, fleet.memos.version, (compute, *arguments)
        seen, known = memo.get(key) or (0, None)
        if known is None:
            known = compute(fleet, *arguments, **options)
            memo.add(key, (version, known), len(fleet))
        elif seen < version:
            rows, changed = _changed_after(fleet, seen)
            splice: Any = Column.spliced if isinstance(known, Column) else _spliced
            known = splice(known, rows, compute(changed, *arguments, **options), len(fleet))
            memo[key] = version, known
        return known

    return recall


@per_fleet
def _changed_after(fleet: Fleet, version: int) -> tuple[Ints, Fleet]:
    rows = np.flatnonzero(fleet.memos.changed_in > version)
    return rows, Fleet(map(fleet.nodes.__getitem__, rows.tolist()))


@per_row
def _field(fleet: Fleet, name: str) -> Column[Any]:
    return Column.of(map(attrgetter(name), fleet.nodes))


@per_row
def _flag(fleet: Fleet, name: str) -> Mask:
    return np.array([bool(getattr(node, name)) for node in fleet.nodes], bool)


@per_row
def _capacity(fleet: Fleet) -> Ints:
    rows = [(*node.usable, node.max_allocs or NO_LIMIT, node.cores) for node in fleet.nodes]
    return np.array(rows, np.int64).reshape(-1, 5).T.copy()


@per_row
def _core_mhz(fleet: Fleet) -> Ints:
    return np.array([node.core_mhz for node in fleet.nodes], np.int64)


@per_row
def _layouts(fleet: Fleet) -> Column[_Layout]:
    model = attrgetter(*_MODEL)

    def layout(group: DeviceGroup) -> Any:
        return model(group), tuple([each.healthy for each in group.instances])

    return Column.of(tuple(map(layout, node.devices)) for node in fleet.nodes)


@per_row
def _offsets(fleet: Fleet) -> NDArray[np.object_]:
    def offsets(node: Node) -> Mapping[Item, int]:
        items = [("device", g.key, each.id) for g in node.devices for each in g.instances]
        return dict(zip(items, count()))

    return np.fromiter((offsets(node) if node.devices else EMPTY for node in fleet.nodes), object)


@per_row
def _used_outside(fleet: Fleet) -> NDArray[np.object_]:
    def amounts(node: Node) -> list[int] | None:
        if not any(group.used_memory for group in node.devices):
            return None
        return [g.used_memory.get(each.id, 0) for g in node.devices for each in g.instances]

    return np.fromiter(map(amounts, fleet.nodes), object)


@per_row
def _gpu_items(fleet: Fleet) -> NDArray[np.object_]:
    def healthy(node: Node) -> frozenset[Item]:
        groups = (group for group in node.devices if is_for_gpus(group.key))
        return frozenset(("device", g.key, e.id) for g in groups for e in g.instances if e.healthy)

    return np.fromiter((healthy(node) if node.devices else () for node in fleet.nodes), object)


_cards = per_hardware(Cards)


@per_hardware
def _gpus(fleet: Fleet) -> Mask:
    return fleet.cards.groups.where(lambda group: is_for_gpus(group.key))


@per_hardware
def _chargeable(fleet: Fleet) -> Ints:
    millicores = fleet.cards.by_node(fleet.gpus & fleet.cards.healthy) * WHOLE_DEVICE
    return np.vstack([fleet.capacity[:2], millicores])
